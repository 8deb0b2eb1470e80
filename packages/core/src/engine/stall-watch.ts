// Notices an engine that has work and makes no step, while that lasts.
import type { Stall } from './evidence.ts';

/** A stall lasts seconds, so these cover any wait that is still to be judged. */
const MAX_STALLS = 64;
/** Ticks come several times a second. A longer gap is our own pause, in which we could not have heard the engine. */
const MAX_TICK_SECONDS = 1;
/** A pause for garbage collection, or for compiling a kernel, is shorter. So is the gap between two scrapes. */
const MIN_STALL_SECONDS = 2;

export interface StallLimits {
  /** A silence up to this long can be one step of a healthy engine. Infinite where we cannot say. */
  longestStepSeconds: number;
  /** From here on it is a stall whatever the engine has to do, and the operator is told that it is stuck. */
  stuckAfterSeconds: number;
}

export class StallWatch {
  readonly stalls: Stall[] = [];
  #current: Stall | undefined;
  #stuck = false;
  #progressAt = Number.NEGATIVE_INFINITY;
  #tickAt: number | undefined;
  /** Summed over requests that come and go, since the clients of a stuck engine give up and try again. */
  #silentSeconds = 0;

  get stuckSeconds(): number | undefined {
    return this.#stuck && this.#current ? this.#current.to - this.#current.from : undefined;
  }

  /** While a stall lasts: the last sign of a step before it. */
  get stalledSince(): number | undefined {
    return this.#current && this.#progressAt;
  }

  /** Returns for how long the engine was stuck, if it was. */
  progress(at: number): number | undefined {
    if (this.#current) this.#current.to = at;
    const seconds = this.stuckSeconds;
    this.#current = undefined;
    this.#stuck = false;
    this.#progressAt = at;
    this.#silentSeconds = 0;
    return seconds;
  }

  /** vLLM says whether it is in sleep mode, so a sleep is a stall however short. `since` is the sample before. */
  sleepState(asleep: boolean, since: number, at: number): void {
    if (asleep) Object.assign(this.#current ?? this.#begin(Math.max(since, this.#progressAt), at), { to: at, asleep });
    else if (this.#current?.asleep && !this.#stuck) this.progress(at);
  }

  /** Returns whether the engine has just been found stuck. `limits` is asked only in a silence. */
  tick(at: number, hasWork: boolean, stuckAfterSeconds: number, limits: () => StallLimits): boolean {
    if (hasWork) this.#silentSeconds += Math.min(MAX_TICK_SECONDS, at - Math.max(this.#tickAt ?? at, this.#progressAt));
    this.#tickAt = at;
    if (this.#current && (hasWork || this.#stuck)) this.#current.to = at;
    if (this.#stuck || !hasWork || this.#silentSeconds < Math.min(MIN_STALL_SECONDS, stuckAfterSeconds)) return false;
    const limit = limits();
    this.#stuck = this.#silentSeconds >= limit.stuckAfterSeconds;
    if (!this.#current && (this.#stuck || this.#silentSeconds >= Math.max(MIN_STALL_SECONDS, limit.longestStepSeconds)))
      this.#begin(at - this.#silentSeconds, at);
    return this.#stuck;
  }

  #begin(from: number, to: number): Stall {
    this.#current = { from, to };
    if (this.stalls.push(this.#current) > MAX_STALLS) this.stalls.shift();
    return this.#current;
  }
}
