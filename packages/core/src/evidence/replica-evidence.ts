import { secondsPerToken } from '../phases.ts';
import type { RequestRecord, RequestStart } from '../record.ts';
import type { GpuSample, SchedulerSample } from '../samples.ts';
import { Series } from '../series.ts';
import type { Evidence, Interval, Learned } from './evidence.ts';
import { type Finding, GaugeWatch } from './gauge-watch.ts';
import { type Followed, OpenRequests } from './open-requests.ts';
import { PrefillCostLearner, prefillSeconds } from './prefill-cost.ts';
import { Recent } from './recent.ts';
import { StallWatch } from './stall-watch.ts';
import { CLEARLY_SLOWER, type Load, StepBaseline } from './step-baseline.ts';
import { StepLog } from './step-log.ts';
import { DEFAULT_TOKENS_PER_BYTE, promptTokens } from './tokens.ts';

export type ReplicaNews =
  { kind: Finding } | { kind: 'stuck'; seconds: number; requests: number } | { kind: 'unstuck'; seconds: number };

/** Gauges older than this no longer describe the running step. */
const FRESH = 2;
/** A stream that misses this many steps was not just a token without text. */
const ABSENT_STEPS = 4;
const KEPT_ABSENCES = 32;
/** In a shorter prompt, the chat template skews the ratio of tokens to bytes. */
const CALIBRATING_BYTES = 256;

/** Folds one replica's events into evidence. All of its memory is bounded. */
export class ReplicaEvidence {
  readonly name: string;
  readonly scheduler = new Series<SchedulerSample>(4096);
  readonly gpu = new Series<GpuSample>(1024);
  prefillCost = new PrefillCostLearner();
  /** Requests whose first token is still to come, or to be learned. In the order sent. */
  readonly waits = new Set<Followed>();
  readonly #open = new OpenRequests();
  /** `since` is when the oldest request that was then waiting had been sent. */
  readonly #arrivals = new Series<{ at: number; since: number; request: Followed }>(16_384);
  readonly #gauges = new GaugeWatch();
  readonly #stall = new StallWatch();
  readonly #log = new StepLog({ mayHavePrefill: () => this.#mayHavePrefill(), load: () => this.#load() });
  readonly #ratios = new Recent(64);
  readonly #stepsToFirstToken = new Recent(64);
  readonly #onNews: (news: ReplicaNews) => void;
  #tokensPerByte = DEFAULT_TOKENS_PER_BYTE;
  #now = 0;

  constructor(name: string, onNews: (news: ReplicaNews) => void) {
    this.name = name;
    this.#onNews = onNews;
  }

  get stuckFor(): number | undefined {
    return this.#stall.stuckFor;
  }

  sent({ traceId, spanId, tenant, streamed, prompt, sequences = 1 }: RequestStart, at: number): Followed {
    const request: Followed = {
      traceId,
      spanId,
      tenant,
      streamed,
      prompt,
      sequences,
      sentAt: at,
      outputs: 0,
      beat: {},
      absences: [],
    };
    if (!streamed) request.arrivedAt = at;
    this.#now = at;
    this.#open.add(request);
    this.waits.add(request);
    const [oldest = request] = this.waits;
    this.#arrivals.add({ at, since: oldest.sentAt, request });
    return request;
  }

  headers(request: Followed, at: number): void {
    request.streamed = true;
    request.arrivedAt = at;
    if (this.#open.decoding.size > 0) request.arrivedInStep = this.#log.count;
    this.#open.unstreamed.delete(request);
    this.#open.waitingStreams.add(request);
  }

  output(request: Followed, at: number): void {
    const { step: lastStep, at: lastAt } = request.beat;
    this.#now = at;
    this.#progress(at);
    request.outputs++;
    // What a paused stream delivers is old news.
    if (request.paused) return;
    const step = this.#log.output(request.beat, at, request.sequences);
    if (request.firstTokenAt === undefined) {
      request.firstTokenAt = step.at;
      this.#open.waitingStreams.delete(request);
      this.#open.decoding.add(request);
      this.waits.delete(request);
      if (request.arrivedInStep !== undefined && step.from !== undefined) {
        this.#stepsToFirstToken.add(this.#log.count - request.arrivedInStep);
      }
    } else if (lastAt !== undefined && lastStep !== undefined && this.#log.count - lastStep > ABSENT_STEPS) {
      if (!request.everPaused && request.absences.length < KEPT_ABSENCES)
        request.absences.push({ from: lastAt, to: at });
    }
  }

  ended(request: Followed, at: number): void {
    this.#now = at;
    request.endedAt = at;
    this.#open.remove(request, at);
  }

  withdrawn(request: Followed, at: number): void {
    this.ended(request, at);
    this.waits.delete(request);
    request.arrivedAt = undefined;
  }

  /** Takes what the request's reply, or the engine's span, has told us. */
  resolved(request: Followed, record: RequestRecord): void {
    const { engine, firstTokenAt, inputTokens, prompt, outcome } = record;
    const single = request.sequences === 1;
    this.waits.delete(request);
    request.inputTokens = inputTokens;
    request.cachedTokens = record.cachedTokens;
    request.prefill = engine?.prefill;
    request.firstTokenAt = firstTokenAt === undefined ? undefined : (request.firstTokenAt ?? firstTokenAt);
    if (outcome === 'rejected') request.arrivedAt = undefined;
    if (inputTokens && prompt && prompt.bytes >= CALIBRATING_BYTES && !prompt.opaque && !prompt.maxTokens) {
      this.#ratios.add(inputTokens / prompt.bytes);
      this.#tokensPerByte = this.#ratios.quantile(0.5) ?? this.#tokensPerByte;
    }
    if (request.streamed || outcome !== 'ok') return;
    this.#progress(this.#now);
    if (!engine || firstTokenAt === undefined) return;
    request.arrivedAt = firstTokenAt - engine.prefill - engine.queue;
    const step = secondsPerToken(record);
    if (!step || !single || this.#log.steps.between(firstTokenAt, record.endedAt).length > 0) return;
    const load = this.#load();
    const alone = this.#arrivals.latest(record.endedAt)?.request === request && !this.#gauges.unseenTraffic(this.#now);
    const withIt = { sequences: load.sequences + 1, contextTokens: load.contextTokens + (inputTokens ?? 0) };
    this.#log.addPace({ from: firstTokenAt, at: record.endedAt }, step, withIt, alone);
  }

  sample(sample: SchedulerSample): void {
    const { at, generationTokensTotal, kvCacheUsage } = sample;
    const last = this.scheduler.last;
    this.#now = at;
    this.scheduler.add(sample);
    // A long prefill makes no token, but each of its steps takes more KV blocks.
    if (last && (generationTokensTotal !== last.generationTokensTotal || kvCacheUsage !== last.kvCacheUsage))
      this.#progress(at);
    const lastStepAt = this.#log.steps.last?.at ?? at;
    const gaugesSetAt = at - lastStepAt < FRESH ? lastStepAt : (last?.at ?? at);
    const kind = this.#gauges.add(sample, this.#open.ours(at, gaugesSetAt, this.#tokensPerByte));
    if (kind === 'restarted') {
      // It may now run another model, or other settings.
      this.#log.baseline = new StepBaseline();
      this.prefillCost = new PrefillCostLearner();
    }
    if (kind) this.#onNews({ kind });
  }

  tick(at: number, stuckAfter: number): void {
    const { waitingStreams, decoding, unstreamed } = this.#open;
    this.#now = at;
    // Without a stream, only the gauges can show progress.
    const watched = this.#freshSample()?.generationTokensTotal === undefined ? [decoding] : [decoding, unstreamed];
    const hasWork = waitingStreams.size > 0 || watched.some((requests) => someUnpaused(requests));
    if (!this.#stall.tick(at, hasWork, stuckAfter, () => this.#silenceOfOldestPrefill())) return;
    const requests = waitingStreams.size + decoding.size + unstreamed.size;
    this.#onNews({ kind: 'stuck', seconds: this.#stall.stuckFor ?? 0, requests });
  }

  /** Whether the history still reaches back to `time`. */
  remembers(time: number): boolean {
    return this.#arrivals.reaches(time) && this.#log.steps.reaches(time);
  }

  /** The work is that of the stretch asked for, whatever the uptime. */
  during({ from, to }: Interval, siblings: Iterable<ReplicaEvidence>): Evidence {
    const since = this.#arrivals.latest(from)?.since ?? from;
    const neighbours = this.#arrivals
      .between(since - 1e-6, to)
      .map(({ request }) => request)
      .filter(({ firstTokenAt, endedAt }) => (firstTokenAt ?? endedAt ?? to) > from);
    return {
      from,
      to,
      neighbours,
      steps: this.#log.steps.around(from, to),
      paces: this.#log.paces.around(from, to),
      scheduler: this.scheduler.around(from, to),
      gpu: this.gpu.around(from, to),
      stalls: this.#stall.stalls.filter((stall) => stall.to > from && stall.from < to),
      learned: this.#learned(siblings),
      unseenTraffic: this.#gauges.unseenTraffic(from),
      severalEngines: this.#gauges.severalEngines(from),
    };
  }

  #learned(siblings: Iterable<ReplicaEvidence>): Learned {
    let sibling: Learned['sibling'];
    for (const other of siblings) {
      if (other === this || other.#gauges.severalEngines(this.#now)) continue;
      const slowdown = this.#log.baseline.slowdownAgainst(other.#log.baseline) ?? 1;
      if (slowdown > (sibling?.slowdown ?? CLEARLY_SLOWER)) sibling = { name: other.name, slowdown };
    }
    return {
      tokensPerByte: this.#tokensPerByte,
      prefillCost: this.prefillCost.cost,
      fullStepWork: this.#log.fullStepWork,
      // The quickest a request can be is the step that it arrives in and its own. Any more were planned before it came.
      plannedAhead: (this.#stepsToFirstToken.quantile(0.25) ?? 2) > 2 ? 1 : 0,
      slots: this.#gauges.slots,
      mostRunning: this.#gauges.mostRunning,
      sibling,
    };
  }

  #mayHavePrefill(): boolean {
    const { waitingStreams, unstreamed } = this.#open;
    if (this.#freshSample() && this.#gauges.onlyDecoding && this.#gauges.slots !== undefined) {
      if (this.#open.decoding.size >= this.#gauges.slots) return false;
    }
    return waitingStreams.size > 0 || unstreamed.size > 0 || this.#gauges.unseenNow;
  }

  #load(): Load {
    const load = this.#open.load(this.#tokensPerByte);
    const sample = this.#gauges.unseenNow || this.#open.unstreamed.size > 0 ? this.#freshSample() : undefined;
    if (!sample?.running) return load;
    const held = (sample.kvCacheUsage ?? 0) * (sample.kvCacheTokens ?? 0);
    return { sequences: sample.running, contextTokens: held || load.contextTokens };
  }

  #silenceOfOldestPrefill(): number {
    const [[oldest], cost] = [this.#open.waitingStreams, this.prefillCost.cost];
    const tokens = oldest && promptTokens(oldest, this.#tokensPerByte);
    return tokens && cost && !this.#freshSample() ? 2 * prefillSeconds(cost, { tokens, cached: 0 }) : 0;
  }

  #freshSample(): SchedulerSample | undefined {
    const { last } = this.scheduler;
    return last && this.#now - last.at < FRESH ? last : undefined;
  }

  #progress(at: number): void {
    const seconds = this.#stall.progress(at);
    if (seconds !== undefined) this.#onNews({ kind: 'unstuck', seconds });
  }
}

function someUnpaused(requests: Set<Followed>): boolean {
  for (const request of requests) if (!request.paused) return true;
  return false;
}
