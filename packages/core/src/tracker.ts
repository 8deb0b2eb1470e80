// Folds events into one report for each request, by routing each event to its engine. Its only inputs are its settings
// and the events: it has no clock, and time passes with `tick` events.
import type { WaitingRequest } from './engine-tracker.ts';
import type { RequestEvent, TrackerEvent } from './events.ts';
import { highest } from './numbers.ts';
import type { OnSlow, RowQuery } from './provisional.ts';
import { RankPorts } from './ranks/ports.ts';
import { Replica, type ReplicaAlert } from './replica.ts';
import type { Report } from './report.ts';
import type { RequestRow } from './row.ts';
import type { SchedulerSample } from './samples.ts';
import { type TargetRules, type TargetSettings, type TargetSubject, targetFor, targetRulesOf } from './targets.ts';
import type { Targets } from './verdict/verdict.ts';

export interface TrackerSettings extends TargetSettings {
  /** Name no blocker or holder of another tenant. */
  isolateTenants?: boolean;
  /** Seconds without a step, while there is work, before an engine counts as stuck. */
  stuckAfter?: number;
  /** Whether vLLM's own spans can reach us at all. */
  receivesEngineSpans?: boolean;
  /** For each engine. When a deep queue drains, thousands of reports can come due at once. */
  reportsPerTick?: number;
}

export const DEFAULTS = { ttftTarget: 0.5, decodeTarget: 20, stuckAfter: 10 };

export type Notice = ReplicaAlert & { replica: string };

interface Listener {
  onReport(key: string, report: Report): void;
  onNotice(notice: Notice): void;
  onSlow?: OnSlow;
}

export class Tracker {
  readonly #settings: TrackerSettings;
  readonly #targetRules: TargetRules;
  readonly #listener: Listener;
  readonly #replicas = new Map<string, Replica>();
  /** Where each request is, from its sending to its report. */
  readonly #places = new Map<string, Replica>();
  readonly #ports = new RankPorts();
  #gapAt = Number.NEGATIVE_INFINITY;
  #ticks = 0;
  #behind = false;

  constructor(settings: TrackerSettings, listener: Listener) {
    this.#settings = settings;
    this.#targetRules = targetRulesOf(settings);
    this.#listener = listener;
  }

  apply(event: TrackerEvent): void {
    if (event.type === 'tick') this.#tick(event.at);
    else if (event.type === 'flush') for (const replica of this.#replicas.values()) replica.flush();
    else if (event.type === 'gap') this.#gap(event.at);
    else if (event.type === 'scheduler') this.#sample(event.replica, event.sample);
    else if (event.type === 'unresponsive') this.#replica(event.replica).unresponsive(event.at);
    else if (event.type === 'gpu') this.#replica(event.replica).gpu.add(event.sample);
    else if (event.type === 'sent') {
      const { key, request, at } = event;
      // If it was sent before, that attempt never reached its engine.
      this.#places.get(key)?.forget(key, at);
      const replica = this.#replica(request.replica);
      const rank = this.#ports.placeOf(request.replica).index;
      this.#places.set(key, replica);
      replica.sent(key, rank === undefined ? request : { ...request, rank }, at);
    } else if (event.type === 'lost') {
      const replica = this.#places.get(event.key);
      this.#places.delete(event.key);
      replica?.forget(event.key, event.at);
      if (replica) replica.gap(event.at);
      else this.#gap(event.at);
    } else this.#applyToRequest(event);
  }

  /** The requests that have waited longest for a first token, up to `limit` for each replica. */
  waiting(now: number, limit: number): WaitingRequest[] {
    const longestFirst = (a: WaitingRequest, b: WaitingRequest): number => b.seconds - a.seconds;
    return [...this.#replicas.values()]
      .flatMap((each) => each.waiting(now, limit).sort(longestFirst).slice(0, limit))
      .sort(longestFirst);
  }

  /** The requests that have no report yet, with provisional verdicts. */
  provisionalRows(query: RowQuery): RequestRow[] {
    return [...this.#replicas.values()].flatMap((replica) => replica.provisionalRows(query));
  }

  /** The last tick left reports that are ready, so another should follow soon. */
  get behind(): boolean {
    return this.#behind;
  }

  /** For each replica with a stuck engine, the seconds for which it has been so. */
  get stuck(): Record<string, number> {
    return Object.fromEntries(
      [...this.#replicas].flatMap(([name, { engines }]) => {
        const seconds = highest(engines.map(({ model }) => model.stuckSeconds));
        return seconds === undefined ? [] : [[name, seconds]];
      }),
    );
  }

  #applyToRequest(event: RequestEvent): void {
    const place = this.#places.get(event.key);
    if (event.type === 'engine_span')
      (place ?? this.#replicas.get(this.#ports.placeOf(event.replica).server))?.engineSpans.received(event.at);
    if (place) place.apply(event);
    else if (event.type === 'ended') this.#replica(event.record.replica).apply(event);
  }

  #sample(name: string, sample: SchedulerSample): void {
    for (const each of this.#ports.sample(name, sample)) this.#replica(name).sample(each);
    // The prefills of the ranks that we do not see delay this one's steps too.
    if (this.#ports.lacksRanks(name)) this.#replica(name).gap(sample.at);
  }

  #gap(at: number): void {
    this.#gapAt = at;
    for (const replica of this.#replicas.values()) replica.gap(at);
  }

  #tick(at: number): void {
    const { stuckAfter = DEFAULTS.stuckAfter, reportsPerTick = Number.POSITIVE_INFINITY } = this.#settings;
    const engines = [...this.#replicas.values()].flatMap((replica) => replica.engines);
    // One engine each time, so that a tick stays short with many of them.
    engines[this.#ticks++ % engines.length]?.model.compareWith(engines.map(({ model }) => model));
    this.#behind = false;
    for (const replica of this.#replicas.values())
      if (replica.tick(at, stuckAfter, reportsPerTick)) this.#behind = true;
  }

  /** Requests that reached no replica share the one with no name. */
  #replica(port?: string): Replica {
    const name = this.#ports.placeOf(port).server;
    const known = this.#replicas.get(name);
    if (known) return known;
    const replica = new Replica(name, {
      receivesEngineSpans: this.#settings.receivesEngineSpans === true,
      targetsOf: (request) => this.#targetsOf(request),
      onSlow: this.#listener.onSlow,
      onAlert: (alert) => this.#listener.onNotice({ ...alert, replica: name }),
      onReport: (key, report) => {
        this.#places.delete(key);
        this.#listener.onReport(key, report);
      },
    });
    replica.gap(this.#gapAt);
    this.#replicas.set(name, replica);
    return replica;
  }

  #targetsOf(request: TargetSubject): Targets {
    return {
      ttftSeconds: targetFor(this.#targetRules.ttft, request) ?? DEFAULTS.ttftTarget,
      tokensPerSecond: targetFor(this.#targetRules.decode, request) ?? DEFAULTS.decodeTarget,
      isolateTenants: this.#settings.isolateTenants === true,
    };
  }
}
