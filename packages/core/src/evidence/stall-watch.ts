import type { Interval } from './evidence.ts';

const KEPT_STALLS = 16;

/** Notices an engine that has work and does not step, while that lasts. */
export class StallWatch {
  readonly stalls: Interval[] = [];
  #current: Interval | undefined;
  #progressAt: number | undefined;
  #tickAt: number | undefined;
  /** Summed over requests that come and go, since clients of a stuck engine give up and try again. */
  #waited = 0;

  get stuckFor(): number | undefined {
    return this.#current && this.#current.to - this.#current.from;
  }

  /** Returns the length of the stall that this ends, if any. */
  progress(at: number): number | undefined {
    if (this.#current) this.#current.to = at;
    const seconds = this.stuckFor;
    this.#current = undefined;
    this.#progressAt = at;
    this.#waited = 0;
    return seconds;
  }

  /** Returns whether a stall has just been found. */
  tick(at: number, hasWork: boolean, patience: number): boolean {
    // A long gap between ticks is our own pause, in which we could not have heard the engine.
    const elapsed = Math.min(1, at - Math.max(this.#tickAt ?? at, this.#progressAt ?? Number.NEGATIVE_INFINITY));
    this.#tickAt = at;
    if (hasWork) this.#waited += elapsed;
    if (this.#current) this.#current.to = at;
    if (this.#current || this.#waited < patience) return false;
    this.#current = { from: at - this.#waited, to: at };
    if (this.stalls.push(this.#current) > KEPT_STALLS) this.stalls.shift();
    return true;
  }
}
