import { xorshift } from '../random.ts';
import { type Sample, totalWeight } from './weighted.ts';

/** What each resample says of the change, in ascending order. */
export interface Resampled {
  /** Of P99, in seconds. */
  p99: Float64Array;
  /** Of the mean logarithm of the slowest tenth. It is steadier than P99, and moves with it. */
  tenth: Float64Array;
}

/** The test reads the outermost 1% of them, which is then 20 resamples. */
const RESAMPLES = 2000;
/** Fewer blocks give too few different resamples. */
const MIN_BLOCKS = 10;
/** Keeps the logarithm finite. */
const MIN_WAIT_SECONDS = 1e-4;

/**
 * A non-overlapping block bootstrap (https://metricgate.com/docs/block-bootstrap-time-series), of waits in time order.
 * Latencies are autocorrelated, so drawing single requests would take one burst for many independent events, and raise
 * false alarms. Each run is instead cut into blocks of neighbouring requests, and those are drawn with replacement.
 */
export function resampleChange(before: readonly Sample[], after: readonly Sample[]): Resampled {
  const random = xorshift();
  const [old, now] = [resample(before, random), resample(after, random)];
  const change = (name: keyof Resampled) =>
    now[name].map((value, index) => value - (old[name][index] as number)).sort();
  return { p99: change('p99'), tenth: change('tenth') };
}

function resample(waits: readonly Sample[], random: () => number): Resampled {
  // Both the blocks and their number grow with the run: 2,000 requests make 30 blocks of 67.
  const blocks = Math.min(waits.length, Math.max(MIN_BLOCKS, Math.round(Math.sqrt(waits.length) / 1.5)));
  // Blocks are of equal weight. Sampling keeps every slow request, so equal counts would cut a burst into several.
  const blockWeight = totalWeight(waits) / blocks;
  let before = 0;
  const blockWeights = new Float64Array(blocks);
  const order = waits
    .map(({ value, weight }) => {
      const block = Math.min(blocks - 1, Math.floor(before / blockWeight));
      before += weight;
      return { value, weight, block };
    })
    .sort((a, b) => b.value - a.value);
  for (const { block, weight } of order) blockWeights[block] = (blockWeights[block] as number) + weight;
  const values = Float64Array.from(order, ({ value }) => value);
  const logs = values.map((value) => Math.log(Math.max(value, MIN_WAIT_SECONDS)));
  const weights = Float64Array.from(order, ({ weight }) => weight);
  const blockOf = Uint32Array.from(order, ({ block }) => block);

  const result = { p99: new Float64Array(RESAMPLES), tenth: new Float64Array(RESAMPLES) };
  const drawn = new Uint32Array(blocks);
  for (let round = 0; round < RESAMPLES; round++) {
    drawn.fill(0);
    let total = 0;
    for (let draw = 0; draw < blocks; draw++) {
      const block = Math.floor(random() * blocks);
      drawn[block] = (drawn[block] as number) + 1;
      total += blockWeights[block] as number;
    }
    // A resample only reweights the requests, so one sort serves them all, and only the tail is walked.
    let [passed, logSum] = [0, 0];
    for (let index = 0; passed < total / 10; index++) {
      const weight = (weights[index] as number) * (drawn[blockOf[index] as number] as number);
      if (passed <= total / 100) result.p99[round] = values[index] as number;
      logSum += (logs[index] as number) * Math.min(weight, total / 10 - passed);
      passed += weight;
    }
    result.tenth[round] = logSum / (total / 10);
  }
  return result;
}
