// Decides whether the engine has slowed down. That verdict takes a replica out of rotation, so its evidence has to last.
import { clamp } from '../numbers.ts';
import type { DecodeStepTime } from './evidence.ts';
import { type Batch, MIN_SLOWDOWN_RATIO, mostGrowth, StepBaseline } from './step-baseline.ts';

export interface Measurement {
  /** The largest batch that its steps had, and the size of the smallest. */
  batch: Batch;
  fewestSequences: number;
  /** The batch of its first step, if that step took as long as the others. A batch that grew later then explains nothing. */
  firstBatch?: Batch;
  /** No prefill can have lengthened its steps. Otherwise it is only an upper bound, which proves no slowdown. */
  decodeOnly: boolean;
}

/** A reading further above the baseline than the jitter between steps may be the start of a fault, so it is not learned. */
const MAX_LEARNED_RATIO = 1.15;
/** Pauses for garbage collection, and the catching up after them, are over sooner. */
const MIN_SLOWDOWN_SECONDS = 2;
/** One reading can hold a pause, or have its batch miscounted. */
const MIN_PROVING_READINGS = 2;
/** A suspicion that so many readings have not proved is dropped, so that the baseline goes on learning. */
const MAX_SUSPECT_READINGS = 64;
/** A slowdown swells the batch to sizes never seen, where it passes for usual. It is found within this time, if at all. */
const MAX_UNNOTICED_SECONDS = 30;
/** A smaller one could not be borne out by prefills, whose cost is known less well than that of a step. */
const MIN_JUMP_RATIO = 2;
/** Twice as long as an API server on two cores took to catch up with 256 sequences. */
const MAX_BACKLOG_SECONDS = 5;

export class SlowdownWatch {
  readonly baseline = new StepBaseline();
  #ratio = 1;
  #confirmed = false;
  #learned: { seconds: number; batch: Batch; at: number } | undefined;
  #beforeJump: { seconds: number; at: number } | undefined;
  /** The slow readings since the last usual one, until they are confirmed. */
  #suspects: { reading: DecodeStepTime; ratio: number; proves: boolean }[] = [];

  /** Sets the `slowdown` of this reading and, once they have lasted, of the slow ones before it. */
  judge(reading: DecodeStepTime, { batch, fewestSequences, firstBatch = batch, decodeOnly }: Measurement): void {
    const smallest = { sequences: fewestSequences, contextTokens: batch.contextTokens };
    const most = this.baseline.atMost(decodeOnly ? firstBatch : batch) ?? Number.POSITIVE_INFINITY;
    // What steps that may hold prefills take beyond the slowdown so far is taken to be those prefills.
    if (!decodeOnly) reading.seconds = Math.min(reading.seconds, most * Math.max(this.#ratio, MAX_LEARNED_RATIO));
    const { seconds, at } = reading;
    const least = this.#ratio > 1 ? Math.min(most, this.baseline.atLeast(smallest) ?? 0) : 0;
    // For a batch size never seen, the past gives only a range. The slowdown then stays what it was, if that fits.
    const ratio = clamp(this.#ratio, seconds / most, seconds / least);
    if (ratio < MIN_SLOWDOWN_RATIO || this.#suspects.length >= MAX_SUSPECT_READINGS) {
      for (const suspect of this.#suspects) suspect.reading.suspectedSlowdown = undefined;
      [this.#ratio, this.#confirmed, this.#suspects] = [1, false, []];
      reading.jump = this.#jumpOf(reading, decodeOnly);
      if (ratio < MAX_LEARNED_RATIO) this.#learn(seconds, smallest, at, decodeOnly);
      return;
    }
    this.#ratio = ratio;
    if (this.#confirmed) reading.slowdown = ratio;
    else this.#suspect(reading, decodeOnly && seconds / most >= MIN_SLOWDOWN_RATIO);
  }

  /** The slowdown is certain: it has lasted, or prefills show it too. */
  confirm(reading: DecodeStepTime, ratio: number): void {
    const since = this.#suspects[0]?.reading.from ?? reading.from;
    for (const suspect of this.#suspects.splice(0))
      Object.assign(suspect.reading, { slowdown: suspect.ratio, suspectedSlowdown: undefined });
    [this.#ratio, this.#confirmed] = [ratio, true];
    this.baseline.forgetSlowerThan(reading.seconds / MIN_SLOWDOWN_RATIO, since - MAX_UNNOTICED_SECONDS);
  }

  #jumpOf({ seconds, at }: DecodeStepTime, decodeOnly: boolean): number | undefined {
    const before = this.#beforeJump ?? (decodeOnly ? this.#learned : undefined);
    const stands = before && seconds >= MIN_JUMP_RATIO * before.seconds && at - before.at < MAX_UNNOTICED_SECONDS;
    this.#beforeJump = stands ? before : undefined;
    return stands ? seconds / before.seconds : undefined;
  }

  /** An API server that works off a backlog delivers steps faster than the engine makes them, so a gain must last too. */
  #learn(seconds: number, batch: Batch, at: number, decodeOnly: boolean): void {
    const last = this.#learned;
    const sudden = last && seconds * mostGrowth(batch, last.batch, 1) * MIN_SLOWDOWN_RATIO < last.seconds;
    if (sudden && at - last.at < MAX_BACKLOG_SECONDS) return;
    this.#learned = { seconds, batch, at };
    this.baseline.learn(seconds, batch, at, decodeOnly);
  }

  #suspect(reading: DecodeStepTime, proves: boolean): void {
    const suspects = this.#suspects;
    suspects.push({ reading, ratio: this.#ratio, proves });
    const since = suspects[0]?.reading.from ?? reading.from;
    const proofs = suspects.filter((suspect) => suspect.proves).length;
    if (proofs > 0) reading.suspectedSlowdown = this.#ratio;
    if (proofs >= MIN_PROVING_READINGS && reading.at - since >= MIN_SLOWDOWN_SECONDS)
      this.confirm(reading, this.#ratio);
  }
}
