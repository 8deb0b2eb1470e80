import { clamp, highest, lowest, median } from '../numbers.ts';

/** What a step without prefill works on. Its time grows with each, and at most in proportion. */
export interface Load {
  sequences: number;
  contextTokens: number;
}

interface Entry extends Load {
  step: number;
  count: number;
}

/** Noise and a drift in load explain less than this. */
export const CLEARLY_SLOWER = 1.35;
const STILL_USUAL = 1.15;
/** After this many readings an entry only falls, so that a creeping fault does not become the baseline. */
const SETTLED = 32;

/** An engine's usual step time at each load, in half-octave buckets, and how far it is from that now. */
export class StepBaseline {
  readonly #entries = new Map<string, Entry>();
  /** The slowdown as last found. */
  ratio = 1;

  /** Takes the step time at a load, and returns the slowdown. */
  add(step: number, load: Load): number {
    const entries = [...this.#entries.values()];
    const lighter = entries.filter((entry) => covers(load, entry));
    const most = this.#atMost(load) ?? step;
    const least = Math.min(most, highest(lighter.map((entry) => entry.step)) ?? 0);
    // At a load never seen, the past gives only a range. The slowdown then stays what it was, if that fits.
    this.ratio = clamp(Math.max(1, this.ratio), step / most, step / least);
    if (this.ratio < STILL_USUAL) this.#learn(step, load);
    return this.ratio >= CLEARLY_SLOWER ? this.ratio : 1;
  }

  /** How many times as long our usual steps are as `other`'s, at loads that both have seen. */
  slowdownAgainst(other: StepBaseline): number | undefined {
    const theirs = [...other.#entries.values()];
    const shared = [...this.#entries.values()].filter((entry) => theirs.some((their) => covers(their, entry)));
    return median(shared.map((entry) => entry.step / (other.#atMost(entry) ?? entry.step)));
  }

  #atMost(load: Load): number | undefined {
    // One reading may be a hiccup.
    const entries = [...this.#entries.values()].filter((entry) => entry.count > 1);
    const scale = (entry: Entry): number =>
      Math.max(1, load.sequences / entry.sequences, load.contextTokens / entry.contextTokens);
    return lowest(entries.map((entry) => entry.step * scale(entry)));
  }

  #learn(step: number, load: Load): void {
    const key = `${bucketOf(load.sequences)} ${bucketOf(load.contextTokens)}`;
    const entry = this.#entries.get(key) ?? { ...load, step, count: 0 };
    this.#entries.set(key, entry);
    entry.count++;
    if (entry.count > SETTLED && step > entry.step / STILL_USUAL) return;
    const weight = 1 / Math.min(entry.count, SETTLED);
    entry.step += (step - entry.step) * weight;
    entry.sequences += (load.sequences - entry.sequences) * weight;
    entry.contextTokens += (load.contextTokens - entry.contextTokens) * weight;
  }
}

function bucketOf(value: number): number {
  return Math.round(2 * Math.log2(value));
}

function covers(heavier: Load, lighter: Load): boolean {
  return (
    bucketOf(heavier.sequences) >= bucketOf(lighter.sequences) &&
    bucketOf(heavier.contextTokens) >= bucketOf(lighter.contextTokens)
  );
}
