// Gathers the evidence for each verdict. In a deep queue, each second is worked out once for all who waited through it,
// so that the cost of a verdict does not grow with the depth of the queue.
import type { Cause, DecodeCause } from '../causes/index.ts';
import type { EngineModel } from '../engine/engine-model.ts';
import type { TrackedRequest } from '../engine/requests.ts';
import { waitEndOf } from '../phases.ts';
import type { RequestRecord } from '../record.ts';
import { plural } from '../summary/format.ts';
import { withHolder } from './holder.ts';
import { decodeVerdict, type Targets, type Verdict, type WaitVerdict, waitVerdict } from './verdict.ts';
import { type QueuedTime, queuedTimeOf } from './wait-time.ts';

/** With more steps and neighbours than this, working a wait out afresh costs more than adding up its seconds. */
const MAX_FRESH_EVIDENCE_ITEMS = 512;
/** This bounds memory. Few clients wait a quarter of an hour. */
const MAX_CACHED_SECONDS = 1024;

/** A request that waits for these keeps its turn, unless the queue is sorted by priority. */
const WAITS_IN_TURN: readonly (Cause | 'none')[] = ['queue_saturation', 'kv_pressure', 'blocked_by_prefill'];

export class Judge {
  readonly #engine: EngineModel;
  /** By rank, since ranks that step together each have a queue of their own. */
  readonly #seconds = new Map<number | undefined, Map<number, QueuedTime>>();

  constructor(engine: EngineModel) {
    this.#engine = engine;
  }

  /** Nothing, where the end of the wait is unknown. `queuedUntil` is for a request that has had no token so far. */
  wait(
    record: RequestRecord,
    request: TrackedRequest | undefined,
    targets: Targets,
    queuedUntil?: number,
  ): WaitVerdict | undefined {
    const to = waitEndOf(record);
    if (to === undefined) return undefined;
    const from = record.sentAt ?? to;
    const queued: QueuedTime[] = [];
    if (request?.arrivedAt !== undefined && this.#engine.sizeOf({ from, to }) > MAX_FRESH_EVIDENCE_ITEMS) {
      // The last whole second before its prefill can have begun is left to its own evidence.
      const stillQueued = to - (record.timing?.prefill ?? this.#engine.longestPrefillSeconds(request));
      for (let second = Math.floor(request.arrivedAt); second + 2 < stillQueued; second++)
        queued.push(this.#second(second, request.rank));
    }
    const evidence = this.#engine.evidenceAround({ from: queued.at(-1)?.to ?? from, to }, request);
    if (queuedUntil)
      evidence.neighbours = evidence.neighbours.map((each) => (each === request ? { ...each, queuedUntil } : each));
    const verdict = waitVerdict(this.#engine.router.withLeg(record), to, evidence, queued, targets);
    if (request && WAITS_IN_TURN.includes(verdict.cause)) {
      const admittedAt = to - ((record.timing ?? verdict.estimate)?.prefill ?? 0);
      const count = this.#engine.requests.waits.overtakersOf(request, admittedAt);
      if (count > 0) verdict.evidence += ` It was overtaken by ${plural(count, 'later request')} of higher priority.`;
    }
    return withHolder(verdict, record, this.#engine.holdings, targets);
  }

  decode(
    record: RequestRecord,
    request: TrackedRequest | undefined,
    targets: Targets,
  ): Verdict<DecodeCause> | undefined {
    return decodeVerdict(
      record,
      request?.absences ?? [],
      (decode) => this.#engine.evidenceAround(decode, undefined, record.rank),
      targets,
    );
  }

  #second(from: number, rank: number | undefined): QueuedTime {
    const range = { from, to: from + 1 };
    const seconds = this.#seconds.get(rank) ?? new Map<number, QueuedTime>();
    const time = seconds.get(from) ?? queuedTimeOf(range, this.#engine.evidenceAround(range, undefined, rank));
    this.#seconds.set(rank, seconds.set(from, time));
    if (seconds.size > MAX_CACHED_SECONDS) seconds.delete(Math.min(...seconds.keys()));
    return time;
  }
}
