// Says which of an engine's requests are running, and which are still in its queue. A stream shows that with its first
// token. An unstreamed request shows nothing until it ends, but vLLM's gauge counts what runs, and its queue is first
// come, first served. So the running sequences that no stream accounts for are the oldest unstreamed requests.
import { type SchedulerSample, tokensBetween } from '../samples.ts';
import type { EngineModel } from './engine-model.ts';
import { promptTokens } from './prefill-cost.ts';
import { GAUGE_LAG_SECONDS, type TrackedRequest } from './requests.ts';
import { MAX_GAUGE_AGE_SECONDS } from './workload.ts';

export type Stage = 'waiting' | 'running';

/** A request that has a sequence slot. Its token counts are estimates, and are those of one of its sequences. */
export interface Running {
  request: TrackedRequest;
  promptTokens: number;
  outputTokens: number;
}

/** What the gauges show of an unstreamed request that has left the queue. */
interface Admission {
  /** It had no token before this. */
  queuedUntil: number;
  /** The value of `#steps` when it was first seen to run. */
  atStep: number;
}

export class Occupancy {
  readonly #engine: EngineModel;
  readonly #admissions = new WeakMap<TrackedRequest, Admission>();
  #sample: SchedulerSample | undefined;
  /** The tokens that a sequence would have had if it had run all the time. */
  #steps = 0;
  /** When the gauges last showed that some request was not being served. */
  #queueSeenAt = Number.NEGATIVE_INFINITY;

  constructor(engine: EngineModel) {
    this.#engine = engine;
  }

  sample(sample: SchedulerSample): void {
    const { requests, stalledSince } = this.#engine;
    const before = this.#sample;
    const generated = tokensBetween(before, sample);
    this.#sample = sample;
    this.#steps += Math.max(0, generated / Math.max(1, sample.running ?? 1)) || 0;
    // Only a step updates the gauges. Those of a hung engine still count requests that have left, and none that came since.
    const stepped = generated !== 0 || sample.kvCacheUsage !== before?.kvCacheUsage;
    if (stepped && requests.unstreamed.size > 0) this.#admit(sample.running ?? 0);
    if ((sample.waiting || stalledSince !== undefined) && this.#trustsGauges())
      this.#queueSeenAt = sample.at - GAUGE_LAG_SECONDS;
  }

  /** Absent where we cannot tell, and once it has ended. */
  stageOf(request: TrackedRequest): Stage | undefined {
    if (request.endedAt !== undefined) return undefined;
    if (request.firstTokenAt !== undefined) return 'running';
    // While we do not read a stream, its first token can pass unseen.
    if (request.streamed) return request.paused ? undefined : 'waiting';
    if (this.#waitsOnStall(request)) return 'waiting';
    if (!this.#trustsGauges()) return undefined;
    if (this.#admissions.has(request)) return 'running';
    return this.#queueSeenAt > this.#engine.now - MAX_GAUGE_AGE_SECONDS ? 'waiting' : undefined;
  }

  /** The latest time at which an unstreamed request is known to have had no token. It can be before its sending. */
  queuedUntil(request: TrackedRequest): number {
    if (this.#waitsOnStall(request)) return this.#engine.now;
    return this.#admissions.get(request)?.queuedUntil ?? this.#queueSeenAt;
  }

  /** Streams that are still in their prefill are left out, since we cannot tell them from those in the queue. */
  running(): Running[] {
    const { requests, gauges, profile, now } = this.#engine;
    const running: Running[] = [];
    const add = (request: TrackedRequest, outputTokens: number): void =>
      void running.push({ request, outputTokens, promptTokens: promptTokens(request, profile.tokensPerByte) ?? 0 });
    for (const request of requests.decoding)
      add(request, (request.chunks * (request.text.stepsPerChunk ?? 1)) / request.sequences);
    for (const request of requests.unstreamed) {
      const admission = this.#admissions.get(request);
      // With unseen traffic, the gauge may be counting that. Only a later request's first token then shows that it runs.
      if (admission && (request.presumedFirstTokenBy !== undefined || !gauges.unseenTraffic(now)))
        add(request, this.#steps - admission.atStep);
    }
    return running;
  }

  /** A request that has been seen to run never counts as queued again, so a gauge that dips raises no false alarm. */
  #admit(runningSequences: number): void {
    const { decoding, unstreamed, waitingStreams } = this.#engine.requests;
    const [firstStream] = waitingStreams;
    let unaccounted = runningSequences;
    for (const { sequences, paused } of decoding) if (!paused) unaccounted -= sequences;
    for (const request of unstreamed) {
      // A stream that is ahead of it may be in its prefill, which counts as running.
      const reserved = firstStream && firstStream.sentAt < request.sentAt ? 1 : 0;
      if (!this.#admissions.has(request)) {
        if (unaccounted <= reserved && request.presumedFirstTokenBy === undefined) break;
        this.#admissions.set(request, { queuedUntil: this.#queueSeenAt, atStep: this.#steps });
      }
      unaccounted -= request.sequences;
    }
  }

  /** A frozen process serves no gauges, but it has not begun what came after its last step, or was queued at that step. */
  #waitsOnStall(request: TrackedRequest): boolean {
    const { stalledSince } = this.#engine;
    if (stalledSince === undefined || this.#admissions.has(request)) return false;
    return request.sentAt > stalledSince || this.#queueSeenAt > stalledSince - MAX_GAUGE_AGE_SECONDS;
  }

  #trustsGauges(): boolean {
    const { gauges, now } = this.#engine;
    const sample = this.#sample;
    return sample?.running !== undefined && now - sample.at < MAX_GAUGE_AGE_SECONDS && !gauges.severalEngines(now);
  }
}
