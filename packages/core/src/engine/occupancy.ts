// Says which of an engine's requests are running, and which are still in its queue. A stream shows that with its first
// token. An unstreamed request shows nothing until it ends, but vLLM's gauge counts what runs, and its queue is served by
// priority and then in order. So the running sequences that no stream accounts for are the first unstreamed requests.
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
  /** When they last showed that no stream was in its prefill. */
  #streamsQueuedAt = Number.NEGATIVE_INFINITY;

  constructor(engine: EngineModel) {
    this.#engine = engine;
  }

  sample(sample: SchedulerSample): void {
    const { stalledSince } = this.#engine;
    const before = this.#sample;
    const generated = tokensBetween(before, sample);
    this.#sample = sample;
    this.#steps += Math.max(0, generated / Math.max(1, sample.running ?? 1)) || 0;
    // Only a step updates the gauges. Those of a hung engine still count requests that have left, and none that came since.
    const stepped = generated !== 0 || sample.kvCacheUsage !== before?.kvCacheUsage;
    const allAccountedFor = stepped && this.#admit(sample.running ?? 0) <= 0;
    // While the scheduler skips some requests, as for their adapters, the order of the queue does not say which ones run.
    if (!(sample.waiting || stalledSince !== undefined) || sample.skipped || !this.#trustsGauges()) return;
    this.#queueSeenAt = sample.at - GAUGE_LAG_SECONDS;
    if (allAccountedFor) this.#streamsQueuedAt = this.#queueSeenAt;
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

  /** The latest time at which a request is known to have been in the queue. That of a stream is asked before its token. */
  queuedUntil(request: TrackedRequest): number | undefined {
    const unstreamedUntil = this.#waitsOnStall(request) ? this.#engine.now : this.#queueSeenAt;
    const until = request.streamed
      ? this.#streamsQueuedAt
      : (this.#admissions.get(request)?.queuedUntil ?? unstreamedUntil);
    return until > request.sentAt ? until : undefined;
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

  /**
   * Returns how many running sequences are left over. A request that has been seen to run never counts as queued again,
   * so a gauge that dips raises no false alarm.
   */
  #admit(runningSequences: number): number {
    const { decoding, unstreamed, waitingStreams } = this.#engine.requests;
    const [firstStream] = waitingStreams;
    let unaccounted = runningSequences;
    for (const { sequences, paused } of decoding) if (!paused) unaccounted -= sequences;
    const queue: TrackedRequest[] = [];
    for (const request of unstreamed)
      if (this.#admissions.has(request)) unaccounted -= request.sequences;
      else queue.push(request);
    for (const request of queue.sort((a, b) => (a.priority ?? 0) - (b.priority ?? 0))) {
      // A stream that is ahead of it may be in its prefill, which counts as running.
      const isBehindStream = firstStream && firstStream.sentAt < request.sentAt && !request.priority;
      if (unaccounted <= (isBehindStream ? 1 : 0) && request.presumedFirstTokenBy === undefined) break;
      this.#admissions.set(request, { queuedUntil: this.#queueSeenAt, atStep: this.#steps });
      unaccounted -= request.sequences;
    }
    return unaccounted;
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
