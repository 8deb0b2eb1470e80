// Answers who was waiting for a first token during a time range, at a cost that does not grow with uptime.
import { partitionPoint, Series } from '../series.ts';
import type { Interval, Neighbour } from './evidence.ts';

/** Of those still waiting at the end of a range, only the front of the queue can have had any prefill in it. */
const MAX_STILL_WAITING = 64;
/** Likewise of a whole queue that gives up at once, or dies with the engine. This is vLLM's usual number of slots. */
const MAX_LEFT_WITHOUT_TOKEN = 256;
/** Some minutes of arrivals on a busy engine. */
const MAX_ARRIVALS = 16_384;

export class WaitIndex<Request extends Readonly<Neighbour>> {
  /** Whose first token may still be to come, in the order sent. */
  readonly open = new Set<Request>();
  /** `since` is when the oldest request that was then waiting had been sent. */
  readonly arrivals = new Series<{ at: number; since: number; request: Request }>(MAX_ARRIVALS);
  /** Unstreamed requests whose wait is presumed to be over, but is not yet known. In the order sent. */
  readonly #presumed: Request[] = [];
  /** The same between arrivals, as a queue drains after a burst. */
  readonly #drained = new Series<{ at: number; since: number }>(MAX_ARRIVALS);
  #oldest: Request | undefined;
  /** To vLLM, that is the lowest number. */
  #highestPriority = Number.POSITIVE_INFINITY;

  add(request: Request): void {
    this.open.add(request);
    this.#oldest ??= request;
    this.#highestPriority = Math.min(this.#highestPriority, request.priority ?? 0);
    this.arrivals.add({ at: request.sentAt, since: this.#oldest.sentAt, request });
  }

  close(request: Request): void {
    this.open.delete(request);
    if (request === this.#oldest) [this.#oldest] = this.open;
    const index = request.presumedFirstTokenBy === undefined ? -1 : this.#presumed.indexOf(request);
    if (index >= 0) this.#presumed.splice(index, 1);
  }

  tick(at: number): void {
    const since = this.#oldest?.sentAt;
    if (since !== undefined && since !== this.#drained.last?.since) this.#drained.add({ at, since });
  }

  presumeOver(request: Request): void {
    this.close(request);
    this.#presumed.splice(this.#presumedSentBy(request.sentAt), 0, request);
  }

  /** Whether a wait that overlaps this one is still to be judged. */
  pendingDuring({ from, to }: Interval): boolean {
    if (this.#oldest && this.#oldest.sentAt <= to) return true;
    return (this.#presumed[this.#presumedSentBy(to) - 1]?.presumedFirstTokenBy ?? from) > from;
  }

  /** Those whose wait reaches into the range. The two limits above never leave `own` out. */
  during({ from, to }: Interval, own?: Request): Request[] {
    const found: Request[] = [];
    let [stillWaiting, withoutToken] = [0, 0];
    for (const { request } of this.arrivals.between(this.oldestSentAt(from), to)) {
      const { firstTokenAt, presumedFirstTokenBy = Infinity, endedAt = Infinity } = request;
      const end = firstTokenAt ?? Math.min(presumedFirstTokenBy, endedAt);
      if (end <= from) continue;
      if (request !== own && end > to && stillWaiting++ >= MAX_STILL_WAITING) continue;
      const left = firstTokenAt === undefined && end === endedAt && end <= to;
      if (request !== own && left && withoutToken++ >= MAX_LEFT_WITHOUT_TOKEN) continue;
      found.push(request);
    }
    // A request that others passed has waited for longer than we presumed.
    if (own?.presumedFirstTokenBy !== undefined && !found.includes(own)) found.unshift(own);
    return found;
  }

  /** How many that were sent after `request`, and have a higher priority, had a token by `time`. */
  overtakersOf({ sentAt, priority = 0 }: Request, time: number): number {
    if (priority <= this.#highestPriority) return 0;
    return this.arrivals
      .between(sentAt, time)
      .filter(({ request }) => (request.priority ?? 0) < priority && (request.firstTokenAt ?? time) < time).length;
  }

  /** Just before the sending of the oldest request that can have been waiting at `time`. */
  oldestSentAt(time: number): number {
    const since = this.arrivals.latest(time)?.since ?? time;
    return Math.max(since, this.#drained.latest(time)?.since ?? since) - 1e-6;
  }

  #presumedSentBy(time: number): number {
    return partitionPoint(this.#presumed, ({ sentAt }) => sentAt <= time);
  }
}
