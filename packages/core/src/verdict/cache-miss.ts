import type { RequestRecord } from '../record.ts';

export interface CacheMiss {
  /** Absent where the upstream's engines or settings hide it. */
  reason?: 'changed' | 'evicted' | 'other_replica';
  /** Served before, and computed again. */
  tokens: number;
  /** Of all the tokens computed for this request. */
  share: number;
  /** Where a changed prompt parts from the earlier one. */
  at?: { message: number; offset: number };
}

/** Less than this is a partial block, or a phrase that prompts happen to share. */
const LEAST_TOKENS = 128;

/** `tokens` and `cached` are the request's own, counted or estimated. */
export function cacheMissOf(
  { prompt }: RequestRecord,
  tokens: number,
  cached: number,
  oneEngine: boolean,
): CacheMiss | undefined {
  // Bytes do not say where in its tokens a truncated prompt's text lies, nor that of one with media.
  if (
    !prompt?.reuse ||
    prompt.opaque ||
    prompt.bytes === 0 ||
    tokens >= (prompt.maxTokens ?? Number.POSITIVE_INFINITY)
  ) {
    return undefined;
  }
  const missedOf = (bytes: number): number => Math.max(0, (bytes / prompt.bytes) * tokens - cached);
  const { prefixHere, prefixAnywhere, seen, partsAt } = prompt.reuse;
  const [here, anywhere, missed] = [missedOf(prefixHere), missedOf(prefixAnywhere), missedOf(seen)];
  if (missed < LEAST_TOKENS) return undefined;

  const miss = { tokens: Math.round(missed), share: Math.min(1, missed / (tokens - cached)) };
  const most = Math.max(here, anywhere - here, missed - anywhere);
  if (most === here) return { ...miss, reason: oneEngine ? 'evicted' : undefined };
  return most === anywhere - here ? { ...miss, reason: 'other_replica' } : { ...miss, reason: 'changed', at: partsAt };
}
