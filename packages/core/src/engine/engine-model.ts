// The model of one engine: one scheduler, with its queue, slots and KV cache. It hands each event to the parts in this
// folder, and puts their state together as `Evidence`. It reads no clock, and all of its memory is bounded.
import type { RequestRecord, RequestStart } from '../record.ts';
import type { GpuSample, SchedulerSample } from '../samples.ts';
import type { Series } from '../series.ts';
import type { Evidence, Interval, Step } from './evidence.ts';
import { type GaugeAlert, GaugeWatch } from './gauge-watch.ts';
import { Holdings } from './holdings.ts';
import { EngineProfile } from './learned.ts';
import { Occupancy } from './occupancy.ts';
import { EngineRequests, type TrackedRequest } from './requests.ts';
import { RouterWatch } from './router-watch.ts';
import { SAVE_MODEL_EVERY_SECONDS, type SavedEngineModel } from './saved-model.ts';
import { type StallLimits, StallWatch } from './stall-watch.ts';
import { MIN_SLOWDOWN_RATIO } from './step-baseline.ts';
import { StepModel } from './step-model.ts';
import { MAX_GAUGE_AGE_SECONDS } from './workload.ts';

export type EngineAlert =
  { kind: GaugeAlert } | { kind: 'stuck'; seconds: number; requests: number } | { kind: 'unstuck'; seconds: number };

/** Evidence reaches this far beyond a wait, to take in whole the prefills that overlap it. More makes verdicts slow. */
const MAX_MARGIN_SECONDS = 5;
const MAX_MARGIN_STEPS = 128;
/** In a shorter prompt, the tokens of the chat template skew the ratio of tokens to bytes. */
const MIN_CALIBRATION_BYTES = 256;
/** A prefill that shares its steps with a few others can take this many times its own cost. */
const MAX_SHARED_PREFILL_RATIO = 4;
/** A step can take this multiple of its usual time on an engine that is merely slow, as when it offloads weights. */
const MAX_SLOW_STEP_RATIO = 20;
/** Names of the model and of its LoRA adapters. Sharing any one of them makes two engines siblings. */
const MAX_MODELS = 16;
/**
 * A slow engine can begin so far behind that for many seconds it runs no step, and no prefill, that could be compared.
 * Its slow requests wait this long for the comparison, which is within the 30 s that any span may be held.
 */
const MAX_SECONDS_TO_COMPARE = 25;

export class EngineModel {
  readonly name: string;
  readonly requests = new EngineRequests((request) => this.longestPrefillSeconds(request));
  readonly gauges = new GaugeWatch();
  readonly router = new RouterWatch(this);
  readonly occupancy = new Occupancy(this);
  readonly holdings = new Holdings();
  /** Shared by the engines of a replica, because a reading does not say which rank its GPU serves. */
  readonly gpu: Series<GpuSample>;
  profile = new EngineProfile();
  /** Where this models MoE ranks that step together: the model of each, which has its gauges and its slots. */
  ranks: ReadonlyMap<number | undefined, { model: EngineModel }> | undefined;
  /** The time of the newest event. */
  now = 0;
  readonly #steps = new StepModel(this);
  #savedAt = Number.NEGATIVE_INFINITY;
  readonly #workload = this.#steps.workload;
  readonly #stall = new StallWatch();
  readonly #onAlert: (alert: EngineAlert) => void;
  #sibling: Evidence['sibling'];
  #uncompared = false;
  #firstSentAt: number | undefined;
  #restartedAt: number | undefined;
  #unresponsive = false;

  constructor(name: string, gpu: Series<GpuSample>, onAlert: (alert: EngineAlert) => void) {
    this.name = name;
    this.gpu = gpu;
    this.#onAlert = onAlert;
  }

  get steps(): Series<Step> {
    return this.#steps.steps;
  }

  get stalledSince(): number | undefined {
    return this.#stall.stalledSince;
  }

  get stuckSeconds(): number | undefined {
    return this.#stall.stuckSeconds;
  }

  /** An engine that has been slow from the start looks healthy until it has been compared with a sibling. */
  get awaitsComparison(): boolean {
    return this.#uncompared && this.now < (this.#firstSentAt ?? this.now) + MAX_SECONDS_TO_COMPARE;
  }

  sent(start: RequestStart, at: number): TrackedRequest {
    this.now = at;
    this.#firstSentAt ??= at;
    return this.requests.sent(start, at, this.profile.skips.unpreparedFor(start));
  }

  headers(request: TrackedRequest, at: number): void {
    // Until now the API server had it, and an engine with nothing else to do was rightly silent.
    this.now = at;
    if (!this.#hasRequests()) this.#progress();
    this.requests.headers(request, at, this.#steps.count);
  }

  output(request: TrackedRequest, at: number, lateBy?: number, textLength?: number): void {
    this.now = at;
    this.#progress();
    // Chunks that were held up by backpressure say nothing about when the engine made them.
    if (request.paused) return;
    if (request.lastStep === undefined) {
      this.#serves(request.model);
      this.profile.skips.served(request);
      this.router.firstToken(request, at, this.#steps.usualStepSeconds);
    }
    const stepAt = this.#steps.output(request, at, lateBy, textLength);
    this.requests.output(request, at, this.#steps.count, stepAt);
  }

  ended(request: TrackedRequest, at: number): void {
    this.now = at;
    this.requests.ended(request, at);
  }

  /** An ended request's record now has all that it will get: its usage, and vLLM's timings if they come. */
  completed(request: TrackedRequest, record: RequestRecord): void {
    const { inputTokens, prompt } = record;
    this.requests.completed(request, record);
    this.#serves(record.model);
    if (record.outcome === 'ok') this.profile.skips.served(request);
    this.router.completed(record);
    if (inputTokens && prompt && prompt.bytes >= MIN_CALIBRATION_BYTES && !prompt.opaque && !prompt.maxTokens)
      this.profile.addTokensPerByte(inputTokens / prompt.bytes);
    if (!request.streamed && record.outcome === 'ok') this.#progress();
    this.#steps.completed(request, record);
  }

  sample(scraped: SchedulerSample): void {
    const sample = this.profile.skips.withSkips(scraped, this.requests);
    const { at, generationTokensTotal, kvCacheUsage } = sample;
    const { last } = this.gauges.samples;
    this.now = at;
    this.#unresponsive = false;
    // A long prefill makes no token, but each of its steps takes more KV blocks.
    if (last && (generationTokensTotal !== last.generationTokensTotal || kvCacheUsage !== last.kvCacheUsage))
      this.#progress();
    this.#stall.sleepState(sample.asleep === true, last?.at ?? at, at);
    // vLLM sets its gauges at the end of each step.
    const lastStepAt = this.#steps.steps.last?.at ?? at;
    const gaugesSetAt = at - lastStepAt < MAX_GAUGE_AGE_SECONDS ? lastStepAt : (last?.at ?? at);
    const kind = this.gauges.add(
      sample,
      this.requests.counts(at, gaugesSetAt, this.profile.tokensPerByte),
      this.profile,
    );
    // The restart came at some time between the last scrape of the old process and this one, so we take the middle.
    if (kind === 'restarted') [this.profile, this.#restartedAt] = [new EngineProfile(), ((last?.at ?? at) + at) / 2];
    this.#steps.sample(last, sample);
    this.profile.acceptance.add(sample);
    if (!sample.fromSpans) this.occupancy.sample(sample);
    if (!sample.fromSpans && sample.waiting) this.holdings.add(sample, this.occupancy.running());
    if (kind) this.#onAlert({ kind });
  }

  /** A scrape has timed out, so not even the API server is running. */
  unresponsive(): void {
    this.#unresponsive = true;
  }

  tick(at: number, stuckAfterSeconds: number): void {
    const { streams, unstreamed } = this.requests;
    this.now = at;
    this.requests.tick(at);
    const hasWork = this.#workload.owesProgress() || (this.#unresponsive && unstreamed.size > 0);
    if (this.#stall.tick(at, hasWork, stuckAfterSeconds, () => this.#stallLimits(stuckAfterSeconds)))
      this.#onAlert({ kind: 'stuck', seconds: this.stuckSeconds ?? 0, requests: streams.size + unstreamed.size });
  }

  /** Finds the fastest of the other engines that serve the same model, if this one is clearly slower. */
  compareWith(engines: readonly EngineModel[]): void {
    [this.#sibling, this.#uncompared] = [undefined, false];
    for (const other of engines) {
      const sameModel = [...this.profile.models].some((model) => other.profile.models.has(model));
      if (other === this || !sameModel || other.gauges.severalEngines(this.now)) continue;
      // A slow engine can be so busy with prefills that it has no decode-only steps to compare.
      const slowdown =
        this.profile.slowdown.baseline.slowdownAgainst(other.profile.slowdown.baseline) ??
        this.profile.prefillCost.slowdownAgainst(other.profile.prefillCost);
      this.#uncompared ||= slowdown === undefined;
      if (slowdown && slowdown > (this.#sibling?.slowdown ?? MIN_SLOWDOWN_RATIO))
        this.#sibling = { name: other.name, slowdown };
    }
  }

  longestPrefillSeconds(request: TrackedRequest): number {
    const slowdown = this.#steps.stepTimes.last?.slowdown ?? 1;
    return MAX_SHARED_PREFILL_RATIO * this.profile.prefillSecondsOf(request) * slowdown;
  }

  /** Whether the history still reaches back to `time`. */
  remembers(time: number): boolean {
    return this.requests.waits.arrivals.reaches(time) && this.#steps.steps.reaches(time);
  }

  /** What has been learned, if it is time for a span to carry that again. */
  savedIfDue(at: number): SavedEngineModel | undefined {
    if (at < this.#savedAt + SAVE_MODEL_EVERY_SECONDS) return undefined;
    this.#savedAt = at;
    const { slots, prefillCost } = this.profile.learned;
    return { slots, stepSeconds: this.#steps.usualStepSeconds, prefillTokenSeconds: prefillCost?.perToken };
  }

  /** No more verdicts will be on requests that were sent before `time`. */
  forgetBefore(time: number): void {
    const { waits } = this.requests;
    waits.arrivals.forgetBefore(waits.oldestSentAt(time - 2 * MAX_MARGIN_SECONDS));
    this.#steps.steps.forgetBefore(time - 2 * MAX_MARGIN_SECONDS);
  }

  /** A cheap upper bound on the steps and neighbours in this range, and so on the work of a verdict about it. */
  sizeOf({ from, to }: Interval): number {
    const { waits } = this.requests;
    return this.#steps.steps.count(from, to) + waits.arrivals.count(waits.oldestSentAt(from), to);
  }

  /** The model that has the gauges of a request's queue. */
  queueOf(rank: number | undefined): EngineModel {
    return this.ranks?.get(rank)?.model ?? this;
  }

  /** `own` is always among the neighbours, if it waited in this range. */
  evidenceAround(range: Interval, own?: TrackedRequest, rank = own?.rank): Evidence {
    const [queue, { learned }] = [this.queueOf(rank), this.profile];
    if (queue !== this) [learned.slots, learned.mostRunning] = [queue.profile.slots, queue.profile.mostRunning];
    const steps = this.#steps.steps.count(range.from - MAX_MARGIN_SECONDS, range.from);
    const margin = Math.min(MAX_MARGIN_SECONDS * Math.min(1, MAX_MARGIN_STEPS / steps), 2 * (range.to - range.from));
    const [from, to] = [range.from - margin, Math.max(range.to, Math.min(this.now, range.to + margin))];
    return {
      from,
      to,
      neighbours: this.requests.waits.during({ from, to }, own),
      steps: this.#steps.steps.around(from, to),
      stepTimes: this.#steps.stepTimes.around(from, to),
      scheduler: queue.gauges.samples.around(from, to),
      gpu: this.gpu.around(from, to),
      stalls: this.#stall.stalls.filter((stall) => stall.to > from && stall.from < to),
      learned,
      sibling: this.#sibling,
      restartedAt: this.#restartedAt,
      unseenTraffic: this.gauges.unseenTraffic(from),
      severalEngines: this.gauges.severalEngines(from),
      lockstepRank: queue === this ? undefined : rank,
    };
  }

  #serves(model: string | undefined): void {
    if (model !== undefined && this.profile.models.size < MAX_MODELS) this.profile.models.add(model);
  }

  /** Whether the engine itself has a request, and not only its API server. */
  #hasRequests(): boolean {
    const { waitingStreams, decoding, unstreamed } = this.requests;
    const { running = 0, waiting = 0 } = this.#workload.freshSample ?? {};
    return waitingStreams.size + decoding.size + unstreamed.size + running + waiting > 0;
  }

  #stallLimits(stuckAfterSeconds: number): StallLimits {
    if (!this.#hasRequests() && !this.#unresponsive)
      return { longestStepSeconds: Infinity, stuckAfterSeconds: Infinity };
    const { waits, decoding } = this.requests;
    // A long prefill makes no token, so it shows only in the KV cache.
    const { generationTokensTotal, kvCacheUsage } = this.#workload.freshSample ?? {};
    const gauged = generationTokensTotal !== undefined && kvCacheUsage !== undefined;
    // Only gauges or streams that stand still show that the engine did not serve requests unknown to us meanwhile.
    const stallVisible = (gauged || this.#unresponsive || decoding.size > 0) && !this.gauges.unseenTraffic(this.now);
    // Without chunked prefill, one step can hold every prompt that waits. The cost of an image cannot be told from its bytes.
    let longestStepSeconds = stallVisible ? MAX_SLOW_STEP_RATIO * (this.#steps.usualStepSeconds ?? 0) : Infinity;
    for (const request of waits.open) {
      if (longestStepSeconds > stuckAfterSeconds) break;
      // With nothing else to do, the engine is rightly silent while a grammar compiles.
      const compiling = request.unprepared?.grammar && decoding.size === 0 && !this.#workload.freshSample?.running;
      const unknown = compiling || request.prompt?.opaque || !request.prompt;
      longestStepSeconds += unknown ? Infinity : this.longestPrefillSeconds(request);
    }
    // Without gauges, a long prefill looks like a stall for as long as it can last.
    const [oldest] = gauged ? [] : waits.open;
    return {
      longestStepSeconds,
      stuckAfterSeconds: Math.max(stuckAfterSeconds, oldest ? this.longestPrefillSeconds(oldest) : 0),
    };
  }

  #progress(): void {
    const seconds = this.#stall.progress(this.now);
    if (seconds !== undefined) this.#onAlert({ kind: 'unstuck', seconds });
  }
}
