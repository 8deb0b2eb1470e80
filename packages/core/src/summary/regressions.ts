// The two ways in which a change can be worse with a better P99 TTFT: requests fail, or they decode more slowly.
import { sum } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { formatItl, precisePercent } from './format.ts';
import { failureShareOf } from './goodput.ts';
import { percentilesOf, type Sample, samplesOf, totalWeight } from './weighted.ts';

type Rows = readonly RequestRow[];

/** A rise of under 10% is nobody's concern, however certain it is. */
const MIN_RISE_RATIO = 1.1;
/** Of all requests. In a long run, a few dropped connections would otherwise fail the gate. */
const MIN_FAILURE_RISE_SHARE = 0.001;
/** The normal distribution's one-sided 1% point. */
const MIN_FAILURE_Z_SCORE = 2.33;
/** Less than this is within the jitter of reading a stream. */
const MIN_ITL_RISE_SECONDS = 0.0005;
/** Few enough that a block outlasts a burst, and enough for their spread to be known. A run needs as many requests. */
const ITL_BLOCKS = 10;
/** Student's one-sided 1% point at the fewest degrees of freedom that Welch's test can have here, `ITL_BLOCKS - 1`. */
const MIN_ITL_T_SCORE = 2.82;

/** A sentence, if clearly more of the requests failed. It is a z-test of two proportions. */
export function failureRise(before: Rows, after: Rows): string | undefined {
  const [from, to] = [failureShareOf(before), failureShareOf(after)];
  if (from === undefined || to === undefined) return undefined;
  if (to < from * MIN_RISE_RATIO || to - from < MIN_FAILURE_RISE_SHARE) return undefined;
  const [old, now] = [totalWeight(before), totalWeight(after)];
  const pooled = (from * old + to * now) / (old + now);
  const standardError = Math.sqrt(pooled * (1 - pooled) * (1 / old + 1 / now));
  if (to - from < MIN_FAILURE_Z_SCORE * standardError) return undefined;
  return `Failures rose from ${precisePercent(from)} to ${precisePercent(to)} of the requests.`;
}

/**
 * A sentence, if decoding clearly slowed. The rows are in time order. Requests that run together share their scheduler
 * steps, so they are no independent samples. Welch's t-test therefore compares blocks of neighbouring requests (the
 * method of batch means). It takes logarithms, so that one stalled stream cannot outweigh a run.
 */
export function itlRise(before: Rows, after: Rows): string | undefined {
  const [old, now] = [logItlOf(before), logItlOf(after)];
  if (!old || !now) return undefined;
  const [from, to] = [Math.exp(old.mean), Math.exp(now.mean)];
  if (to < from * MIN_RISE_RATIO || to - from < MIN_ITL_RISE_SECONDS) return undefined;
  if (now.mean - old.mean < MIN_ITL_T_SCORE * Math.sqrt(old.varianceOfMean + now.varianceOfMean)) return undefined;

  // People read percentiles. Where only some requests slowed, the median does not show it.
  const [was, is] = [percentilesOf(before, (row) => row.itl), percentilesOf(after, (row) => row.itl)];
  const moved = (['p50', 'p90', 'p99'] as const).find((name) => (is[name] ?? 0) >= MIN_RISE_RATIO * (was[name] ?? 0));
  const [name, low = from, high = to] = moved ? [moved.toUpperCase(), was[moved], is[moved]] : ['Geometric mean'];
  return `${name} ITL rose from ${formatItl(low)} to ${formatItl(high)}.`;
}

function logItlOf(rows: Rows): { mean: number; varianceOfMean: number } | undefined {
  const samples = samplesOf(rows, ({ itl }) => (itl ? Math.log(itl) : undefined));
  if (samples.length < ITL_BLOCKS) return undefined;
  const meanOfSamples = (some: Sample[]): number =>
    sum(some.map(({ value, weight }) => value * weight)) / totalWeight(some);
  const startOf = (block: number): number => Math.floor((block * samples.length) / ITL_BLOCKS);
  const blocks = Array.from({ length: ITL_BLOCKS }, (_, block) => samples.slice(startOf(block), startOf(block + 1)));
  // Under sampling, the blocks stand for different numbers of requests.
  const [mean, total] = [meanOfSamples(samples), totalWeight(samples)];
  const squares = blocks.map((block) => (((meanOfSamples(block) - mean) * totalWeight(block)) / total) ** 2);
  return { mean, varianceOfMean: (sum(squares) * ITL_BLOCKS) / (ITL_BLOCKS - 1) };
}
