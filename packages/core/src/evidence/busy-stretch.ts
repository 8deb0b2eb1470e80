import type { Pace, Step } from './evidence.ts';

const [LEAST_PREFILLS, MOST_PREFILLS] = [3, 32];

/**
 * An engine that slows down under load may never again run a step without prefill, which is what shows its pace.
 * The work done since the last such step, against the time that it took, then shows the slowdown instead.
 */
export class BusyStretch {
  #steps = { from: 0, count: 0, seconds: 0, shortest: Number.POSITIVE_INFINITY };
  #prefills = { count: 0, seconds: 0 };

  reset(): void {
    this.#steps = { from: 0, count: 0, seconds: 0, shortest: Number.POSITIVE_INFINITY };
    this.#prefills = { count: 0, seconds: 0 };
  }

  /** `seconds` is the most that it takes a healthy engine. Infinite where we cannot say. */
  prefillEnded(seconds: number): void {
    this.#prefills.count++;
    this.#prefills.seconds += seconds;
  }

  /** Returns the new pace, if steps have become at least `bar` times as long. `begun` is unfinished prefill. */
  stepEnded({ from, at }: Required<Step>, pace: Pace, bar: number, begun: () => number): Pace | undefined {
    const [steps, prefills] = [this.#steps, this.#prefills];
    if (steps.count++ === 0) steps.from = from;
    steps.seconds += at - from;
    steps.shortest = Math.min(steps.shortest, at - from);
    if (prefills.count < LEAST_PREFILLS || steps.count < LEAST_PREFILLS) return undefined;

    const expected = steps.count * pace.step + (prefills.seconds + begun()) * pace.slowdown;
    // A slower engine lengthens every step. A hiccup lengthens one.
    const ratio = Math.min(steps.seconds / expected, steps.shortest / pace.step);
    if (ratio >= bar || prefills.count >= MOST_PREFILLS || prefills.seconds === Number.POSITIVE_INFINITY) this.reset();
    return ratio >= bar
      ? { from: steps.from, at, step: pace.step * ratio, slowdown: pace.slowdown * ratio }
      : undefined;
  }
}
