import { partitionPoint, Series } from '../series.ts';
import type { Interval, Neighbour } from './evidence.ts';

const FRONT_OF_QUEUE = 64;
/** A whole queue can give up at once, or die with the engine. Only those near its front can have had any prefill. */
const MOST_WITHOUT_TOKEN = 256;

/**
 * Who waited for a first token, and when. An unstreamed request shows its first token only when it ends, maybe minutes
 * later. But the queue is served in order, so its wait is presumed over soon after that of one sent later.
 */
export class Waits<Request extends Neighbour> {
  /** Whose first token may still be to come, in the order sent. */
  readonly open = new Set<Request>();
  /** `since` is when the oldest request that was then waiting had been sent. */
  readonly #arrivals = new Series<{ at: number; since: number; request: Request }>(16_384);
  readonly #notOvertaken = new Set<Request>();
  readonly #overtaken = new Set<Request>();
  /** Presumed over, but not yet known. In the order sent. */
  readonly #presumed: Request[] = [];
  #oldest: Request | undefined;

  add(request: Request): void {
    this.open.add(request);
    this.#oldest ??= request;
    if (!request.streamed) this.#notOvertaken.add(request);
    this.#arrivals.add({ at: request.sentAt, since: this.#oldest.sentAt, request });
  }

  /** Its wait is now known. `grace` is how long another's prefill can go on after it has been overtaken. */
  close(request: Request, grace: (overtaken: Request) => number): void {
    this.#remove(request);
    const index = request.waitedUntil === undefined ? -1 : this.#presumed.indexOf(request);
    if (index >= 0) this.#presumed.splice(index, 1);
    if (request.firstTokenAt === undefined) return;
    for (const earlier of this.#notOvertaken) {
      if (earlier.sentAt >= request.sentAt) break;
      earlier.waitedUntil = request.firstTokenAt + grace(earlier);
      this.#notOvertaken.delete(earlier);
      this.#overtaken.add(earlier);
    }
  }

  tick(at: number): void {
    for (const request of this.#overtaken) {
      if ((request.waitedUntil ?? at) > at) continue;
      this.#remove(request);
      this.#presumed.splice(this.#presumedBefore(request.sentAt), 0, request);
    }
  }

  /** Whether a wait that overlaps this one is still to be judged. */
  pendingDuring({ from, to }: Interval): boolean {
    if (this.#oldest && this.#oldest.sentAt <= to) return true;
    return (this.#presumed[this.#presumedBefore(to) - 1]?.waitedUntil ?? from) > from;
  }

  /** Those whose wait reaches into the interval. Of those that outlast it or leave with no token, only `own` and the first. */
  during({ from, to }: Interval, own?: Request): Request[] {
    const found: Request[] = [];
    let [beyond, withoutToken] = [0, 0];
    for (const { request } of this.#arrivals.between(this.#since(from), to)) {
      const { firstTokenAt, waitedUntil = Number.POSITIVE_INFINITY, endedAt = Number.POSITIVE_INFINITY } = request;
      const end = firstTokenAt ?? Math.min(waitedUntil, endedAt);
      if (end <= from) continue;
      if (request !== own && end > to && beyond++ >= FRONT_OF_QUEUE) continue;
      const left = firstTokenAt === undefined && end === endedAt && end <= to;
      if (request !== own && left && withoutToken++ >= MOST_WITHOUT_TOKEN) continue;
      found.push(request);
    }
    return found;
  }

  /** At least as many as waited during the interval. */
  count({ from, to }: Interval): number {
    return this.#arrivals.count(this.#since(from), to);
  }

  lastSentBy(time: number): Request | undefined {
    return this.#arrivals.latest(time)?.request;
  }

  reaches(time: number): boolean {
    return this.#arrivals.reaches(time);
  }

  forgetBefore(time: number): void {
    this.#arrivals.forgetBefore(this.#since(time));
  }

  #since(time: number): number {
    return (this.#arrivals.latest(time)?.since ?? time) - 1e-6;
  }

  #presumedBefore(time: number): number {
    return partitionPoint(this.#presumed, ({ sentAt }) => sentAt <= time);
  }

  #remove(request: Request): void {
    for (const set of [this.open, this.#notOvertaken, this.#overtaken]) set.delete(request);
    if (request === this.#oldest) [this.#oldest] = this.open;
  }
}
