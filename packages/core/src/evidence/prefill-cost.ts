import { sum } from '../numbers.ts';
import type { PrefillCost } from './evidence.ts';

export interface PrefillSize {
  /** Computed, so not counting the cached ones. */
  tokens: number;
  cached: number;
}

/** Prefills that shared their steps with no others, and the time that they added to those steps. */
export interface PrefillSample {
  sizes: PrefillSize[];
  seconds: number;
  /** How far `seconds` can be off, for not knowing a step's other costs. */
  noise: number;
}

export function prefillSeconds({ perToken, doublesAt }: PrefillCost, { tokens, cached }: PrefillSize): number {
  return perToken * tokens * (1 + (cached + tokens / 2) / doublesAt);
}

const SAMPLES_PER_OCTAVE = 8;
/** Candidates for the context at which attention costs as much as the rest of the model, flattest first. */
const DOUBLES_AT = [Number.MAX_SAFE_INTEGER, ...[9, 8, 7, 6, 5.5, 5, 4.5, 4, 3, 2].map((power) => 1000 * 2 ** power)];
/** A steeper curve must fit this much better, so that noise among short prompts does not bend it. */
const BETTER = 0.9;

/** Fits the cost of a prefill by medians, so that a sample with someone else's work in it does no harm. */
export class PrefillCostLearner {
  /** By size, so that a flood of short prompts does not push out the few long ones. */
  readonly #samples = new Map<number, PrefillSample[]>();
  #fit: PrefillCost | undefined;
  #unfitted = 0;
  #mostTokens = 0;

  add(sample: PrefillSample): void {
    const tokens = sum(sample.sizes.map((size) => size.tokens));
    if (tokens <= 0 || sample.seconds <= 0) return;
    this.#mostTokens = Math.max(this.#mostTokens, tokens);
    const octave = Math.round(Math.log2(tokens));
    const kept = this.#samples.get(octave) ?? [];
    this.#samples.set(octave, [...kept.slice(1 - SAMPLES_PER_OCTAVE), sample]);
    // A size that is still rare is news. More of a common one can wait.
    this.#unfitted += kept.length < SAMPLES_PER_OCTAVE ? SAMPLES_PER_OCTAVE : 1;
  }

  /** The seconds for an uncached prompt, unless it is so much larger than any sample that they would be a guess. */
  withinReach(tokens: number): number | undefined {
    const { cost } = this;
    return cost && tokens <= 4 * this.#mostTokens ? prefillSeconds(cost, { tokens, cached: 0 }) : undefined;
  }

  get cost(): PrefillCost | undefined {
    if (this.#unfitted < SAMPLES_PER_OCTAVE) return this.#fit;
    this.#unfitted = 0;
    let least = Number.POSITIVE_INFINITY;
    const samples = [...this.#samples.values()].flat();
    for (const doublesAt of DOUBLES_AT) {
      const { perToken, error } = fit(samples, doublesAt);
      if (error < least * BETTER) [least, this.#fit] = [error, { perToken, doublesAt }];
    }
    return this.#fit;
  }
}

function fit(samples: PrefillSample[], doublesAt: number): { perToken: number; error: number } {
  const points = samples
    .map(({ sizes, seconds, noise }) => ({
      rate: seconds / sum(sizes.map((size) => prefillSeconds({ perToken: 1, doublesAt }, size))),
      weight: (seconds / (seconds + 4 * noise)) ** 2,
    }))
    .sort((a, b) => a.rate - b.rate);
  let half = sum(points.map(({ weight }) => weight)) / 2;
  let perToken = 0;
  for (const { rate, weight } of points) {
    if (half > 0) perToken = rate;
    half -= weight;
  }
  return {
    perToken,
    error: sum(points.map(({ rate, weight }) => weight * Math.min(0.5, Math.abs(Math.log(rate / perToken))))),
  };
}
