import { allLegsOf } from '../legs/pair.ts';
import { median } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { ascending, rankOf, totalWeight } from './weighted.ts';

/**
 * How many times as long one engine takes as another, or as it did before, for similar prompt sizes at a similar load.
 * That tells a slow engine from a busy one. A figure is absent where too few requests were similar.
 */
export interface Slowdown {
  prefill?: number;
  decode?: number;
}

interface Cost {
  /** Requests in one bucket should cost the same. */
  bucket: string;
  seconds: number;
}

/** The median cost in each bucket, and how many requests fell into it. */
export type Costs = Record<keyof Slowdown, Map<string, { seconds: number; count: number }>>;

/** One request alone may be an outlier. */
export const MIN_REQUESTS_IN_BUCKET = 2;
/** Over all buckets. A median of fewer moves with one or two requests. */
const MIN_MATCHED_REQUESTS = 8;
/** Attention over a shorter context costs little beside the rest of a step, so buckets do not tell those apart. */
const PREFILL_CONTEXT_UNIT_TOKENS = 2048;
const DECODE_CONTEXT_UNIT_TOKENS = 512;

/** Each bucket spans a factor of two. */
const log2Bucket = (value: number): number => Math.round(Math.log2(1 + value));

/** Seconds for each computed token, of a request that shared at most a tenth of its prefill with other prompts. */
function prefillCost({ model, ttft, phases: { prefill }, wait, inputTokens, cachedTokens = 0 }: RequestRow) {
  if (!prefill || !inputTokens || ttft === undefined || (wait.blocked_by_prefill ?? 0) > prefill / 10) return undefined;
  const tokens = Math.max(1, inputTokens - cachedTokens);
  // Squaring halves the width of a bucket, because the cost of a token depends much on the size of its prompt.
  const bucket = `${model} ${log2Bucket(tokens ** 2)} ${log2Bucket(cachedTokens / PREFILL_CONTEXT_UNIT_TOKENS)}`;
  return { bucket, seconds: prefill / tokens };
}

/** The inter-token latency of a request that nothing but the engine's own speed held back. */
function decodeCost({ model, itl, running, inputTokens = 0, decode }: RequestRow) {
  if (!itl || running === undefined || /stalled|preempted|client|acceptance/.test(decode?.cause ?? ''))
    return undefined;
  const bucket = `${model} ${log2Bucket(running)} ${log2Bucket(inputTokens / DECODE_CONTEXT_UNIT_TOKENS)}`;
  return { bucket, seconds: itl };
}

function byBucket(rows: readonly RequestRow[], costOf: (row: RequestRow) => Cost | undefined): Costs[keyof Slowdown] {
  // Bare numbers, since an object for each of a million requests would take a hundred megabytes.
  const buckets = new Map<string, number[]>();
  for (const row of rows) {
    const cost = costOf(row);
    if (!cost) continue;
    const seconds = buckets.get(cost.bucket);
    if (seconds) seconds.push(cost.seconds);
    else buckets.set(cost.bucket, [cost.seconds]);
  }
  return new Map([...buckets].map(([bucket, own]) => [bucket, { seconds: median(own) ?? 0, count: own.length }]));
}

export function costsOf(rows: readonly RequestRow[]): Costs {
  // A decode engine does not compute its prompts.
  const prefills = allLegsOf(rows).filter(({ leg }) => leg === undefined || leg === 'prefill');
  return { prefill: byBucket(prefills, prefillCost), decode: byBucket(rows, decodeCost) };
}

export function compareCosts(costs: Costs, reference: Costs): Slowdown {
  const ratio = (phase: keyof Slowdown): number | undefined => {
    const ratios = [...costs[phase]].flatMap(([bucket, own]) => {
      const other = reference[phase].get(bucket);
      const weight = Math.min(own.count, other?.count ?? 0);
      return other && weight >= MIN_REQUESTS_IN_BUCKET ? { value: own.seconds / other.seconds, weight } : [];
    });
    return totalWeight(ratios) >= MIN_MATCHED_REQUESTS ? rankOf(ascending(ratios), 0.5) : undefined;
  };
  return { prefill: ratio('prefill'), decode: ratio('decode') };
}
