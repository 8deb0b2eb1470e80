import type { RequestRecord } from '@tokenwait/core';

type Lags = NonNullable<RequestRecord['lags']>;

export const BEAT_MS = 25;
/** Seconds. A busy loop is often a little late, and that is no finding. */
const LEAST_LAG = 0.05;
const KEPT_LAGS = 256;

/** Notices when our own event loop does not turn. What arrives meanwhile is read late, through no fault of the engine. */
export class LagWatch {
  readonly #lags: Lags = [];
  #dueAt: number;
  /** The last beat was late, and sockets may have their turn only after it. */
  #lateSince: number | undefined;

  constructor(at: number) {
    this.#dueAt = at + BEAT_MS / 1000;
  }

  /** Call it from a timer, every `BEAT_MS`. */
  beat(at: number): void {
    this.#lateSince = this.#overdue(at) ? this.#dueAt : undefined;
    if (this.#overdue(at) && this.#lags.push({ from: this.#dueAt, to: at }) > KEPT_LAGS) this.#lags.shift();
    this.#dueAt = at + BEAT_MS / 1000;
  }

  /** For how long what is read now may have lain unread. */
  lateBy(at: number): number | undefined {
    if (this.#overdue(at)) return at - this.#dueAt;
    return this.#lateSince === undefined ? undefined : at - this.#lateSince;
  }

  since(from: number, at: number): Lags | undefined {
    const lags = this.#lags.slice(this.#lags.findLastIndex(({ to }) => to <= from) + 1);
    if (this.#overdue(at)) lags.push({ from: this.#dueAt, to: at });
    return lags.length > 0 ? lags : undefined;
  }

  #overdue(at: number): boolean {
    return at - this.#dueAt >= LEAST_LAG;
  }
}
