// The engines behind one upstream. Mostly that is one. With data parallelism, `Ranks` has the engines of the ranks, and
// this one is fed the sum of their gauges, from which it knows that it is several.
import { type EngineAlert, EngineModel } from './engine/engine-model.ts';
import { type EngineSpanAlert, EngineSpanWatch } from './engine-spans.ts';
import { type EngineContext, EngineTracker, type WaitingRequest } from './engine-tracker.ts';
import type { RequestEvent, TrackerEvent } from './events.ts';
import type { RowQuery } from './provisional.ts';
import { Ranks } from './ranks/ranks.ts';
import { keyOf, type RequestStart } from './record.ts';
import type { RequestRow } from './row.ts';
import { type GpuSample, type SchedulerSample, sumOverEngines } from './samples.ts';
import { Series } from './series.ts';

export type ReplicaAlert = EngineAlert | EngineSpanAlert;

type EarlyEvent = RequestEvent | Extract<TrackerEvent, { type: 'sent' }>;

interface ReplicaContext extends Omit<EngineContext, 'engineSpans'> {
  receivesEngineSpans: boolean;
  onAlert(alert: ReplicaAlert): void;
}

/** A quarter of an hour, at one reading a second. */
const MAX_GPU_SAMPLES = 1024;
/** The first scrape comes within a second or so, unless none ever does. */
const MAX_EARLY_EVENTS = 1024;

export class Replica {
  readonly gpu = new Series<GpuSample>(MAX_GPU_SAMPLES);
  readonly engineSpans: EngineSpanWatch;
  readonly #name: string;
  readonly #context: ReplicaContext;
  readonly #server: EngineTracker;
  #ranks: Ranks | undefined;
  /** The samples so far of the newest scrape, which has one for each engine. */
  #scrape: SchedulerSample[] = [];
  /** Until the first scrape, which may show that these requests are on several ranks. */
  #early: EarlyEvent[] | undefined = [];
  #gapAt = Number.NEGATIVE_INFINITY;
  /** When a request was last sent before any rank was known, which no rank's engine has therefore seen. */
  #unrankedAt = Number.NEGATIVE_INFINITY;

  constructor(name: string, context: ReplicaContext) {
    this.#name = name;
    this.#context = context;
    this.engineSpans = new EngineSpanWatch(context.onAlert);
    this.#server = this.#newEngine(name);
  }

  get engines(): EngineTracker[] {
    return [this.#server, ...(this.#ranks?.engines ?? [])];
  }

  sent(key: string, start: RequestStart, at: number): void {
    // Until a scrape shows otherwise, a request that names a rank is believed.
    if (start.rank !== undefined && this.#scrape.length === 0) this.#ranks ??= this.#newRanks();
    if (!this.#ranks) this.#unrankedAt = at;
    this.#keepEarly({ type: 'sent', key, request: start, at });
    (this.#ranks ?? this.#server).sent(key, start, at);
  }

  apply(event: RequestEvent): void {
    this.#keepEarly(event);
    (this.#ranks ?? this.#server).apply(event);
  }

  /** Drops a request without a report. */
  forget(key: string, at: number): void {
    this.#early = this.#early?.filter((event) => event.key !== key);
    (this.#ranks ?? this.#server).forget(key, at);
  }

  sample(sample: SchedulerSample): void {
    const { at, engines = 1 } = sample;
    if (this.#scrape[0]?.at !== at || this.#scrape.length >= engines) this.#scrape = [];
    if (this.#scrape.push(sample) < engines) return;
    const early = engines > 1 && !this.#ranks ? this.#early : undefined;
    this.#early = undefined;
    if (early) this.#unrankedAt = Number.NEGATIVE_INFINITY;
    if (engines > 1) this.#ranks ??= this.#newRanks();
    this.#server.model.sample(sumOverEngines(this.#scrape));
    this.#ranks?.scraped(this.#scrape);
    const ended = new Set(early?.flatMap((event) => (event.type === 'ended' ? event.key : [])));
    for (const event of early?.filter(({ key }) => !ended.has(key)) ?? []) {
      if (event.type !== 'sent') this.apply(event);
      else {
        this.#server.forget(event.key, at);
        this.sent(event.key, event.request, event.at);
      }
    }
  }

  gap(at: number): void {
    this.#gapAt = at;
    this.#forEach(at, ({ model }) => model.gauges.gap(at));
  }

  unresponsive(at: number): void {
    this.#forEach(at, ({ model }) => model.unresponsive());
  }

  /** Returns whether more reports are ready than `budget`. */
  tick(at: number, stuckAfterSeconds: number, budget: number): boolean {
    let behind = false;
    this.#forEach(at, (engine) => {
      engine.model.tick(at, stuckAfterSeconds);
      if (engine.tick(at, budget)) behind = true;
    });
    return behind;
  }

  flush(): void {
    this.#server.flush();
    this.#ranks?.flush();
  }

  waiting(now: number, limit: number): WaitingRequest[] {
    return this.engines.flatMap((engine) =>
      engine.waiting(now, limit).filter((request) => this.#ranks?.speaksFor(engine, keyOf(request), true) ?? true),
    );
  }

  provisionalRows(query: RowQuery): RequestRow[] {
    return this.engines.flatMap((engine) =>
      engine
        .provisionalRows(query)
        .filter((row) => this.#ranks?.speaksFor(engine, keyOf(row), row.stage === 'waiting') ?? true),
    );
  }

  #keepEarly(event: EarlyEvent): void {
    if (this.#early && this.#early.push(event) > MAX_EARLY_EVENTS) this.#early = undefined;
  }

  #forEach(at: number, work: (engine: EngineTracker) => void): void {
    work(this.#server);
    this.#ranks?.forEach(at, work);
  }

  #newRanks(): Ranks {
    return new Ranks({
      server: this.#server,
      newEngine: (rank) => this.#newEngine(rank === undefined ? this.#name : `${this.#name}, rank ${rank}`),
      onReport: (key, report) => {
        const { rank, generates, outcome, startedAt } = report.record;
        const unranked = rank === undefined && generates && outcome === 'ok';
        if (unranked && this.#scrape.length > 1 && startedAt > this.#unrankedAt)
          this.#context.onAlert({ kind: 'several_engines' });
        this.#context.onReport(key, report);
      },
    });
  }

  #newEngine(name: string): EngineTracker {
    const { receivesEngineSpans, targetsOf, onReport, onSlow, onAlert } = this.#context;
    const model = new EngineModel(name, this.gpu, (alert) => {
      // Several engines are no obstacle while the ranks of their requests can be found.
      if (alert.kind !== 'several_engines' && this.engines.includes(engine)) onAlert(alert);
    });
    model.gauges.gap(Math.max(this.#gapAt, this.#unrankedAt));
    const engine: EngineTracker = new EngineTracker(model, {
      engineSpans: receivesEngineSpans ? this.engineSpans : undefined,
      targetsOf,
      onReport: (key, report) => (this.#ranks ? this.#ranks.reported(engine, key, report) : onReport(key, report)),
      onSlow: onSlow && ((key, ...rest) => (this.#ranks?.callsSlow(engine, key) ?? true) && onSlow(key, ...rest)),
    });
    return engine;
  }
}
