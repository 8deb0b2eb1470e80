// Revises a stored verdict, once a reader of several sidecars' spans has found that another replica had served the prefix.
import { MISS_REMEDIES } from '../causes/cache-miss.ts';
import { CAUSES, PART_NAMES, remedyFor } from '../causes/index.ts';
import { formatCount, formatSeconds, largest, lowest, sum } from '../numbers.ts';
import type { MissReason, RequestRow } from '../row.ts';
import { confidenceOf } from './confidence.ts';

export interface OtherReplicaMiss {
  replica: string;
  /** The tokens that the sidecar took for new: those that `replica` had served, and those that were new indeed. */
  tokens: number;
  newTokens: number;
}

/** What changes in the row. The missed tokens take their share of its prefill from `long_prompt` to `cache_miss`. */
export function revisionFor(row: RequestRow, { replica, tokens, newTokens }: OtherReplicaMiss): Partial<RequestRow> {
  const { recomputed: before, wait: stored } = row;
  const { long_prompt: prefill = 0, cache_miss: missed = 0 } = stored;
  const moved = (prefill * tokens) / (tokens + newTokens);
  const wait = { ...stored, long_prompt: prefill - moved, cache_miss: missed + moved };
  const recomputed = { ...before, other_replica: (before?.other_replica ?? 0) + tokens };
  const reason = largest(Object.entries(recomputed) as [MissReason, number][])[0]?.[0] ?? 'unknown';
  const counts = { wait, recomputed, missReason: reason === 'unknown' ? undefined : reason };

  const [first, second] = largest(CAUSES.map((each) => [each, wait[each] ?? 0]));
  if (!row.slow || moved === 0 || !first || (first[0] !== 'cache_miss' && row.cause !== 'long_prompt')) return counts;
  const [[cause, seconds], waited] = [first, sum(Object.values(wait))];
  const lead = (seconds - (second?.[1] ?? 0)) / waited;
  // The stored confidence already holds every other doubt.
  const byLead = confidenceOf({ lead, ttftEstimated: false, prefillCostKnown: true, partialView: false });
  return {
    ...counts,
    cause,
    confidence: lowest([row.confidence, byLead]),
    evidence: `${formatSeconds(seconds)} of its ${formatSeconds(waited)} wait: ${PART_NAMES[cause]}. Computing about ${formatCount(tokens)} tokens that ${replica} had served took ${formatSeconds(moved)}.`,
    remedy: cause === 'cache_miss' && reason !== 'unknown' ? MISS_REMEDIES[reason] : remedyFor(cause),
  };
}
