import { channel } from 'node:diagnostics_channel';
import {
  EVENTS_VERSION,
  type OnSlow,
  type RequestRow,
  type RowQuery,
  Tracker,
  type TrackerSettings,
  type WaitingRequest,
} from '@tokenwait/core';
import type { SourceStatus } from '@tokenwait/signals';
import { Guard, type WireMessage } from '@tokenwait/wire';
import { PrefixIndex } from './decode/prefix-index.ts';
import { PromptKey } from './decode/prompt-key.ts';
import { type DecodeContext, RequestDecoder } from './decode/request-decoder.ts';
import type { PipelineEvent } from './events.ts';
import type { Counts, PipelineOptions } from './options.ts';
import { Replicas } from './replicas.ts';
import { ExportQueue, type Group } from './sinks/export-queue.ts';
import type { SpanData } from './sinks/span-data.ts';
import { SpanSink, type SpanSource } from './sinks/span-sink.ts';

/** What differs between the proxy's worker thread and an application's own thread. */
export interface Host extends Pick<DecodeContext, 'afterSending'> {
  /** The wire's clock, in seconds. */
  now(): number;
  /** When a deep queue drains, thousands of verdicts come due at once. Other work gets a turn after this many. */
  reportsPerTick: number;
  spanOf: SpanSource;
  /** Its log counts a failure that repeats, so `onStatus` is told of each one. */
  countsRepeats?: boolean;
  onEvent?(event: PipelineEvent): void;
  onSlow?: OnSlow;
}

/** A subscriber gets the settings and then every event, which is all that a replay needs. See docs/accuracy.md. */
const recorder = channel('tokenwait:inputs');

/**
 * Everything after the wire: decode, then the tracker with its engine models and causes, then the sinks. Time passes
 * only with the wire's messages, so a pipeline that has fallen behind reaches the same verdicts, only later.
 */
export class Pipeline {
  readonly guard = new Guard((message) => this.status('tokenwait', { ok: false, message }));
  readonly replicas: Replicas;
  readonly #options: PipelineOptions;
  readonly #host: Host;
  readonly #decodeContext: DecodeContext;
  readonly #decoders = new Map<number, RequestDecoder>();
  readonly #tracker: Tracker;
  readonly #spans: SpanSink;
  readonly #queues = new Map<string, ExportQueue>();
  readonly #statuses = new Map<string, string>();
  readonly #counts = { requestsStarted: 0, requestsEnded: 0, scrapeFailures: 0 };
  /** The time of the newest message. */
  #at = 0;
  #catchingUp: NodeJS.Immediate | undefined;

  constructor(options: PipelineOptions, host: Host) {
    const { guard } = this;
    const { exporters, onRequest, onNotice, onStatus: _, fingerprints = true, fleetKey, ...given } = options;
    const key = new PromptKey(fleetKey || process.env.TOKENWAIT_FLEET_KEY?.trim() || undefined);
    const settings: TrackerSettings = { ...given, reportsPerTick: host.reportsPerTick };
    this.#options = options;
    this.#host = host;
    this.replicas = new Replicas(host.now, guard, (subject, status) => {
      if (!status.ok) this.#counts.scrapeFailures++;
      this.status(subject, status);
    });
    this.#decodeContext = {
      emit: (event) => this.apply(event),
      replicaNamed: (name) => this.replicas.all.find((replica) => replica.name === name),
      afterSending: (work) => host.afterSending(() => guard.run(work)),
      prefixes: new PrefixIndex(key),
      fingerprintKey: fingerprints ? key : undefined,
    };
    this.#tracker = new Tracker(settings, {
      onReport: (key, report) => guard.run(() => this.#spans.reported(key, report)),
      onNotice: (notice) => guard.run(() => options.onNotice?.(notice)),
      onSlow: host.onSlow,
    });
    this.#spans = new SpanSink(options, host.spanOf, {
      enqueue: (group) => this.export(group),
      onRequest: (finished) => guard.run(() => options.onRequest?.(finished)),
    });
    for (const [name, exporter] of Object.entries(exporters))
      this.#queues.set(name, new ExportQueue(exporter, options, (status) => this.status(name, status)));
    const ttftTargetByModel = [...(settings.ttftTargetByModel ?? [])];
    recorder.publish({ type: 'settings', version: EVENTS_VERSION, settings: { ...settings, ttftTargetByModel } });
  }

  /** Takes the wire's next message. It never throws. */
  read(message: WireMessage): void {
    const { at } = message;
    const decoder = 'id' in message ? this.#decoders.get(message.id) : undefined;
    try {
      this.#advanceTo(at);
      if (message.type === 'tick') this.#tick();
      else if (message.type === 'gap') this.apply(message);
      else if (message.type === 'start') {
        const started = new RequestDecoder(this.#decodeContext, message.request, at);
        this.#decoders.set(message.id, started);
        this.apply({ type: 'started', key: started.key, at, epochMs: message.epochMs, parent: message.request.parent });
      } else if (decoder) {
        if (message.type === 'end' || message.type === 'lost') this.#decoders.delete(message.id);
        if (message.type === 'lost') this.apply({ type: 'lost', key: decoder.key, at });
        else decoder.read(message);
      }
    } catch (error) {
      this.guard.caught(error);
      if (decoder && message.type === 'end') this.apply({ type: 'lost', key: decoder.key, at });
      else decoder?.giveUp();
    }
  }

  /** Takes one event, from decoding or from a recording. It never throws. */
  apply(event: PipelineEvent): void {
    try {
      if (recorder.hasSubscribers) recorder.publish(event);
      if (event.type === 'started') this.#counts.requestsStarted++;
      if (event.type === 'ended') this.#counts.requestsEnded++;
      this.#host.onEvent?.(event);
      this.#spans.before(event);
      if (event.type !== 'started' && event.type !== 'first_token') this.#tracker.apply(event);
      this.#spans.after(event);
    } catch (error) {
      this.guard.caught(error);
    }
  }

  /** Takes the timings from one of vLLM's own spans, and exports it. */
  receiveEngineSpan(span: SpanData): void {
    this.guard.run(() => {
      const found = this.#spans.engineSpan(span);
      if (found) this.apply({ type: 'engine_span', at: this.#at, ...found });
    });
  }

  export(group: Group): void {
    for (const queue of this.#queues.values()) queue.add(group);
  }

  /** Whether a request with this key is being followed, or was lately. */
  knows(key: string): boolean {
    return this.#spans.knows(key);
  }

  get counts(): Counts {
    return {
      ...this.#counts,
      requestsSampledOut: this.#spans.sampledOut,
      internalErrors: this.guard.errors,
      exporters: Object.fromEntries([...this.#queues].map(([name, queue]) => [name, { ...queue.counts }])),
    };
  }

  /** The requests whose spans have been given to the exporters' queues. */
  get keptRequests(): number {
    return this.#spans.kept;
  }

  /** The requests that have waited longest for a first token, up to `limit` for each replica. */
  waiting(at: number, limit = 100): WaitingRequest[] {
    return this.#tracker.waiting(at, limit);
  }

  /** The requests that have no span yet, with provisional verdicts. */
  provisionalRows(query: RowQuery): RequestRow[] {
    return this.#tracker.provisionalRows(query);
  }

  /** For how many seconds each stuck replica has been so. */
  get stuck(): Record<string, number> {
    return this.#tracker.stuck;
  }

  /** Tells the user of a change in the state of `subject`. */
  status(subject: string, status: SourceStatus): void {
    if (this.#statuses.get(subject) === status.message && (status.ok || !this.#host.countsRepeats)) return;
    this.#statuses.set(subject, status.message);
    this.guard.run(() => this.#options.onStatus?.(subject, status));
  }

  /** Exports what has ended, without waiting for evidence that is still to come. */
  async flush(): Promise<void> {
    this.apply({ type: 'flush' });
    await Promise.allSettled([...this.#queues.values()].map((queue) => queue.flush()));
  }

  /** Call it once every request has ended. */
  async shutdown(): Promise<void> {
    clearImmediate(this.#catchingUp);
    this.replicas.stop();
    this.apply({ type: 'flush' });
    this.guard.run(() => this.#spans.close());
    await Promise.allSettled([...this.#queues.values()].map((queue) => queue.shutdown()));
  }

  /** The wire's messages come in batches, and so later than a scrape of the same moment. This merges the two in order. */
  #advanceTo(at: number): void {
    this.#at = at;
    const { samples } = this.replicas;
    for (let next = samples[0]; next && ('sample' in next ? next.sample : next).at <= at; next = samples[0]) {
      samples.shift();
      this.apply(next);
    }
  }

  #tick(): void {
    clearImmediate(this.#catchingUp);
    const { errors } = this.guard;
    this.apply({ type: 'tick', at: this.#at });
    // A tick that fails would fail again, without end.
    if (this.#tracker.behind && this.guard.errors === errors)
      this.#catchingUp = setImmediate(() => this.#tick()).unref();
  }
}
