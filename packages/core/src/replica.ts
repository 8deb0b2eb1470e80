// The engines behind one upstream. With data parallelism there is one for each rank that requests name. Requests that
// name no rank share one more model, which is fed the sum of all ranks' gauges and so knows that it is several engines.
import { type EngineAlert, EngineModel } from './engine/engine-model.ts';
import { type EngineSpanAlert, EngineSpanWatch } from './engine-spans.ts';
import { type EngineContext, EngineTracker } from './engine-tracker.ts';
import { type GpuSample, type SchedulerSample, sumOverEngines } from './samples.ts';
import { Series } from './series.ts';

export type ReplicaAlert = EngineAlert | EngineSpanAlert;

interface ReplicaContext extends Omit<EngineContext, 'engineSpans'> {
  receivesEngineSpans: boolean;
  onAlert(alert: ReplicaAlert): void;
}

/** A client chooses the rank that it names, so the number of models needs a bound. Higher ranks count as unknown. */
const MAX_RANKS = 256;
/** A quarter of an hour, at one reading a second. */
const MAX_GPU_SAMPLES = 1024;

export class Replica {
  readonly gpu = new Series<GpuSample>(MAX_GPU_SAMPLES);
  readonly engineSpans: EngineSpanWatch;
  readonly #name: string;
  readonly #context: ReplicaContext;
  readonly #unranked: EngineTracker;
  readonly #byRank = new Map<number, EngineTracker>();
  /** The samples so far of the newest scrape, which has one for each engine. */
  #scrape: SchedulerSample[] = [];
  #gapAt = Number.NEGATIVE_INFINITY;

  constructor(name: string, context: ReplicaContext) {
    this.#name = name;
    this.#context = context;
    this.engineSpans = new EngineSpanWatch(context.onAlert);
    this.#unranked = this.#newEngine(name);
  }

  get engines(): EngineTracker[] {
    return [this.#unranked, ...this.#byRank.values()];
  }

  /** The engine for a request that is sent `at`. */
  engineFor(rank: number | undefined, at: number): EngineTracker {
    const oneEngine = this.#scrape[0] && (this.#scrape[0].engines ?? 1) === 1;
    if (rank === undefined || oneEngine || !Number.isInteger(rank) || rank < 0 || rank >= MAX_RANKS) {
      // It may go to any rank, and that rank's model will not see it.
      this.#gapAt = at;
      for (const { model } of this.#byRank.values()) model.gauges.gap(at);
      return this.#unranked;
    }
    const engine = this.#byRank.get(rank) ?? this.#newEngine(`${this.#name}, rank ${rank}`);
    this.#byRank.set(rank, engine);
    return engine;
  }

  /** For a request that was never sent. */
  get anyEngine(): EngineTracker {
    return this.#unranked;
  }

  gap(at: number): void {
    this.#gapAt = at;
    for (const { model } of this.engines) model.gauges.gap(at);
  }

  sample(sample: SchedulerSample): void {
    const { at, rank, engines = 1 } = sample;
    if (this.#scrape[0]?.at !== at || this.#scrape.length >= engines) this.#scrape = [];
    if (rank !== undefined) this.#byRank.get(rank)?.model.sample(sample);
    if (this.#scrape.push(sample) === engines) this.#unranked.model.sample(sumOverEngines(this.#scrape));
  }

  #newEngine(name: string): EngineTracker {
    const { receivesEngineSpans, targetsOf, onReport, onSlow, onAlert } = this.#context;
    const model: EngineModel = new EngineModel(name, this.gpu, (alert) => {
      // Several engines are no obstacle while every request names its rank.
      const { streams, unstreamed } = model.requests;
      if (alert.kind !== 'several_engines' || streams.size + unstreamed.size > 0) onAlert(alert);
    });
    model.gauges.gap(this.#gapAt);
    return new EngineTracker(model, {
      engineSpans: receivesEngineSpans ? this.engineSpans : undefined,
      targetsOf,
      onReport,
      onSlow,
    });
  }
}
