// The requests of one engine, and the stage that each has reached. Only this file changes a `TrackedRequest`.
import { highest } from '../numbers.ts';
import { headersCameLate } from '../phases.ts';
import type { Prompt, RequestRecord, RequestStart } from '../record.ts';
import { Series } from '../series.ts';
import { ApiQueue, type QueuedRequest } from './api-queue.ts';
import type { Interval, Neighbour } from './evidence.ts';
import { prefillSizesOf, promptTokens } from './prefill-cost.ts';
import type { Batch } from './step-baseline.ts';
import type { StreamPosition } from './step-detector.ts';
import { StreamChunks } from './stream-interval.ts';
import { WaitIndex } from './wait-index.ts';

interface State extends QueuedRequest, StreamPosition {
  model?: string;
  sequences: number;
  chunks: number;
  /** The steps after its first in which it had a chunk. */
  decodeSteps: number;
  /** The step model keeps this. */
  text: StreamChunks;
  /** The number of the step in which it arrived, where other streams showed the steps. */
  arrivedInStep?: number;
  /**
   * True while backpressure from its client keeps us from reading it, and false afterwards. Only while it is absent
   * has the stream never been paused, so that the times of its chunks are the engine's.
   */
  paused?: boolean;
  /** In which other streams had tokens and it had none. */
  absences: readonly Absence[];
}

export interface Absence extends Interval {
  /** What the stream had in its context when it resumed, and the sum of that over all that resumed in the same step. */
  own: Context;
  together: Context;
}

export interface Context {
  promptBytes: number;
  chunks: number;
}

export type TrackedRequest = Readonly<State>;

/** What we have on the engine when its gauges are read, in sequences. */
export interface OurCounts {
  /** Open, or ended so lately that the gauges may still count them. */
  atMost: number;
  /** Streams that were flowing well before the gauges were set, and still are. */
  atLeast: number;
  decoding: number;
  /** Requests that may have no token yet, and the largest prompt of those that can be first in the queue. */
  waiting: number;
  nextPromptTokens?: number;
  /** Running totals: the requests that have ended, and the prompt tokens that they cannot have had cached. */
  ended: { requests: number; promptTokens: number };
}

/** Beyond the running step, the API server can take this long to pass a request's end on to its gauges. */
export const GAUGE_LAG_SECONDS = 0.15;
/** A character can take four byte tokens, of which only the last has text. A longer silence is a real absence. */
const MAX_SILENT_STEPS = 4;
/** These bound memory. Few requests are preempted so often, and few engines end so many requests in one step. */
const MAX_ABSENCES = 32;
const MAX_ENDINGS = 1024;
/** This bounds the time that a sample takes, where no request is streamed. */
const MAX_POSSIBLE_HEADS = 1024;
/** Requests can reach the engine this far out of order, because a longer prompt takes longer to tokenize. */
const MAX_REORDERING_SECONDS = 1;

export class EngineRequests {
  readonly waits = new WaitIndex<TrackedRequest>();
  readonly streams = new Set<TrackedRequest>();
  /** Streams that the engine has, and that have no token yet. In order of arrival. */
  readonly waitingStreams = new Set<TrackedRequest>();
  readonly decoding = new Set<TrackedRequest>();
  readonly unstreamed = new Set<TrackedRequest>();
  /** Unstreamed requests that may still be waiting: before and after a later request has had its first token. */
  readonly #notOvertaken = new Set<State>();
  readonly #overtaken = new Set<State>();
  readonly #apiQueue = new ApiQueue();
  readonly #endings = new Series<{ at: number; sequences: number }>(MAX_ENDINGS);
  readonly #longestPrefillSeconds: (request: TrackedRequest) => number;
  #sequences = 0;
  /** The streams that resumed in the latest step in which any did. */
  #resumed = { step: -1, promptBytes: 0, chunks: 0 };
  #ended: OurCounts['ended'] = { requests: 0, promptTokens: 0 };
  /** When a request last came or left. */
  changedAt = 0;

  constructor(longestPrefillSeconds: (request: TrackedRequest) => number) {
    this.#longestPrefillSeconds = longestPrefillSeconds;
  }

  sent(start: RequestStart, at: number, unprepared?: Neighbour['unprepared']): TrackedRequest {
    const { traceId, spanId, model, tenant, leg, streamed, prompt, adapter, grammar, priority, sequences = 1 } = start;
    const request: State = {
      traceId,
      spanId,
      model,
      tenant,
      rank: start.rank,
      leg,
      streamed,
      prompt,
      sequences,
      adapter,
      grammar,
      priority,
      unprepared,
      sentAt: at,
      chunks: 0,
      decodeSteps: 0,
      text: new StreamChunks(),
      absences: [],
    };
    this.#apiQueue.sent(request);
    if (!streamed) this.#notOvertaken.add(request);
    (streamed ? this.streams : this.unstreamed).add(request);
    this.waits.add(request);
    this.#sequences += sequences;
    this.changedAt = at;
    return request;
  }

  setPrompt(request: State, prompt: Prompt): void {
    request.prompt = prompt;
  }

  setRank(request: State, rank: number): void {
    request.rank = rank;
  }

  setPaused(request: State, paused: boolean): void {
    request.paused = paused;
  }

  /** vLLM sends a stream's headers once it has passed the request to the engine. */
  headers(request: State, at: number, stepNumber: number): void {
    request.streamed = true;
    request.arrivedAt = this.changedAt = at;
    if (this.decoding.size > 0) request.arrivedInStep = stepNumber;
    this.#apiQueue.streamArrived(request, at);
    this.unstreamed.delete(request);
    this.streams.add(request);
    this.waitingStreams.add(request);
  }

  output(request: State, at: number, stepNumber: number, stepAt: number): void {
    const { lastStep, lastOutputAt = at, absences } = request;
    request.chunks++;
    if (stepNumber > (lastStep ?? stepNumber)) request.decodeSteps++;
    request.moreInStep = lastStep === undefined || request.sequences > 1;
    request.lastStep = stepNumber;
    request.lastOutputAt = at;
    if (lastStep === undefined) {
      request.firstTokenAt = stepAt;
      if (headersCameLate(request.arrivedAt, at)) request.arrivedAt = request.sentAt;
      this.waitingStreams.delete(request);
      this.decoding.add(request);
      this.#closeWait(request);
    } else if (
      stepNumber - lastStep >= MAX_SILENT_STEPS + (request.text.stepsPerChunk ?? Infinity) &&
      request.paused === undefined &&
      absences.length < MAX_ABSENCES
    ) {
      if (this.#resumed.step !== stepNumber) this.#resumed = { step: stepNumber, promptBytes: 0, chunks: 0 };
      const own = { promptBytes: request.prompt?.bytes ?? 0, chunks: request.chunks / request.sequences };
      this.#resumed.promptBytes += own.promptBytes;
      this.#resumed.chunks += own.chunks;
      request.absences = [...absences, { from: lastOutputAt, to: at, own, together: this.#resumed }];
    }
  }

  ended(request: State, at: number): void {
    request.endedAt = this.changedAt = at;
    this.#sequences -= request.sequences;
    this.#endings.add({ at, sequences: request.sequences });
    this.#apiQueue.ended(request, at);
    for (const set of [this.streams, this.waitingStreams, this.decoding, this.unstreamed]) set.delete(request);
  }

  /** Takes a request out of the evidence, so that no time is put down to it. */
  withdraw(request: State, at: number): void {
    if (request.endedAt === undefined) this.ended(request, at);
    request.arrivedAt = undefined;
    this.#closeWait(request);
  }

  /** An unstreamed request turns out to have reached the engine out of turn. */
  arrivedWith(request: State, stream: TrackedRequest): void {
    request.arrivedAt = stream.arrivedAt;
  }

  /** Takes the usage at the end of a reply. */
  counted(request: State, { inputTokens, cachedTokens, outputTokens }: RequestRecord): void {
    request.inputTokens = inputTokens;
    request.cachedTokens = cachedTokens;
    request.outputTokens = outputTokens;
    const computed = inputTokens === undefined ? undefined : prefillSizesOf(request, 0)?.[0].tokens;
    if (computed)
      this.#ended = { requests: this.#ended.requests + 1, promptTokens: this.#ended.promptTokens + computed };
  }

  /** Takes what vLLM's timings, or our estimate, have told us of its first token. */
  completed(request: State, { timing, firstTokenAt, outcome }: RequestRecord): void {
    request.prefillSeconds = timing?.prefill;
    request.firstTokenAt = firstTokenAt === undefined ? undefined : (request.firstTokenAt ?? firstTokenAt);
    this.#closeWait(request);
    if (outcome === 'rejected') request.arrivedAt = undefined;
    if (outcome === 'ok' && !request.streamed && timing && firstTokenAt !== undefined)
      request.arrivedAt = firstTokenAt - timing.prefill - timing.queue;
  }

  tick(at: number): void {
    for (const request of this.#overtaken) {
      if ((request.presumedFirstTokenBy ?? at) > at) continue;
      this.#overtaken.delete(request);
      this.waits.presumeOver(request);
    }
    this.waits.tick(at);
  }

  batch(tokensPerByte: number): Batch {
    let [sequences, contextTokens] = [0, 0];
    for (const request of [...this.decoding, ...this.unstreamed]) {
      sequences += request.sequences;
      contextTokens +=
        request.sequences *
        ((promptTokens(request, tokensPerByte) ?? 0) + request.chunks * (request.text.stepsPerChunk ?? 1));
    }
    return { sequences: Math.max(1, sequences), contextTokens: Math.max(1, contextTokens) };
  }

  /** `gaugesSetAt` is the earliest that the gauges of a sample taken `at` can have been set. */
  counts(at: number, gaugesSetAt: number, tokensPerByte: number): OurCounts {
    let [atMost, atLeast, decoding] = [this.#sequences, 0, 0];
    for (const { sequences } of this.#endings.between(gaugesSetAt - GAUGE_LAG_SECONDS, at)) atMost += sequences;
    for (const { sequences, firstTokenAt = at, lastOutputAt = 0, paused } of this.decoding) {
      decoding += sequences;
      // A second's margin rules out that the gauges are older than the stream. One is certain, whatever its `n`.
      if (firstTokenAt < gaugesSetAt - 1 && lastOutputAt >= gaugesSetAt && paused === undefined) atLeast++;
    }
    const heads: TrackedRequest[] = [];
    for (const request of this.#notOvertaken) if (heads.push(request) === MAX_POSSIBLE_HEADS) break;
    const [firstStream] = this.waitingStreams;
    const ahead = firstStream ? [firstStream, ...heads.filter(({ sentAt }) => sentAt < firstStream.sentAt)] : heads;
    const nextPromptTokens = highest(ahead.map((request) => promptTokens(request, tokensPerByte)));
    const waiting = this.waitingStreams.size + this.#notOvertaken.size;
    return { atMost, atLeast, decoding, waiting, nextPromptTokens, ended: this.#ended };
  }

  /**
   * An unstreamed request shows its first token only when it ends, maybe minutes later. But the queue is served in order,
   * so its wait is presumed to be over soon after that of any request that was sent later.
   */
  #closeWait(request: State): void {
    this.waits.close(request);
    this.#notOvertaken.delete(request);
    this.#overtaken.delete(request);
    if (request.firstTokenAt === undefined) return;
    for (const earlier of this.#notOvertaken) {
      if (earlier.sentAt >= request.sentAt) break;
      earlier.presumedFirstTokenBy =
        request.firstTokenAt + MAX_REORDERING_SECONDS + this.#longestPrefillSeconds(earlier);
      this.#notOvertaken.delete(earlier);
      this.#overtaken.add(earlier);
    }
  }
}
