import { formatCount } from '../numbers.ts';
import type { RequestRecord } from '../record.ts';
import { type CacheMiss, defineCause, moreKvCache } from './cause.ts';

/** Less than this is a partial block, or a phrase that prompts happen to share. */
const MIN_MISSED_TOKENS = 128;

export const MISS_REMEDIES = {
  changed: 'Move what changes, such as a time or an id, to the end of the prompt.',
  evicted: moreKvCache(),
  restarted:
    'It passes as the prefix cache fills again. Find why vLLM restarted, and send a new replica its shared prompts before its traffic.',
  other_replica: 'Route requests that share a prefix to the same replica, by session or by prefix.',
  other_rank:
    'Send requests that share a prefix to the same data-parallel rank, with X-data-parallel-rank. vLLM picks by load alone.',
};

export const cacheMiss = defineCause({
  name: 'cache_miss',
  label: 'cache miss',
  wait: {
    meaning: 'Its own prefill, of text that had been served before and was not in the prefix cache.',
    mark: { light: '#2b8a3e', dark: '#5fd07a', path: 'M-3-5 0-2 3-5 5-3 2 0 5 3 3 5 0 2-3 5-5 3-2 0-5-3z' },
    detect: ({ miss, segments }) =>
      miss && { rule: 'served_before', takes: { ownPrefill: segments.ownPrefill * miss.share } },
    evidence: ({ miss }, part) =>
      `Computing about ${formatCount(miss?.tokens ?? 0)} tokens again took ${part}: ${why(miss)}.`,
    remedy: 'Check that --enable-prefix-caching is on, and send requests that share a prefix to the same engine.',
    remedyFor: ({ miss, evidence }) => {
      const reason = miss?.reason && miss.otherRank ? 'other_rank' : miss?.reason;
      return reason === 'evicted' ? moreKvCache(evidence) : reason && MISS_REMEDIES[reason];
    },
  },
});

/** `tokens` and `cached` are counted or estimated. `cache` is absent unless we know what its own prefix cache had held. */
export function cacheMissOf(
  { prompt, cachedTokens }: RequestRecord,
  tokens: number,
  cached: number,
  cache: { restartedAt?: number } | undefined,
): CacheMiss | undefined {
  // Bytes do not say where in its tokens the text of a truncated prompt lies, nor that of one with media.
  if (!prompt?.reuse || prompt.opaque || prompt.bytes === 0 || tokens >= (prompt.maxTokens ?? Infinity))
    return undefined;
  const { prefixHere, prefixOnRank = prefixHere, prefixAnywhere, seen, partsAt, servedAt = Infinity } = prompt.reuse;
  // Text varies so much in its bytes to a token that a long history would seem to miss by the estimate's error alone. So
  // the earlier turn's count is used, where vLLM has also counted what was cached.
  const { tokensAnywhere } = prompt.reuse;
  const tokensPerByte =
    tokensAnywhere && cachedTokens !== undefined
      ? Math.min(tokens, tokensAnywhere) / prefixAnywhere
      : tokens / prompt.bytes;
  const missedOf = (bytes: number): number => Math.max(0, bytes * tokensPerByte - cached);
  // A prompt that goes on from the whole of an earlier one has not changed, even if what it adds was seen elsewhere.
  const missed = missedOf(tokensAnywhere ? prefixAnywhere : seen);
  const [here, anywhere] = [missedOf(prefixOnRank), missedOf(prefixAnywhere)];
  if (missed < MIN_MISSED_TOKENS) return undefined;

  const miss = { tokens: Math.round(missed), share: Math.min(1, missed / (tokens - cached)) };
  const most = Math.max(here, anywhere - here, missed - anywhere);
  if (most === here)
    return { ...miss, reason: cache && (servedAt < (cache.restartedAt ?? -Infinity) ? 'restarted' : 'evicted') };
  if (most !== anywhere - here) return { ...miss, reason: 'changed', at: partsAt };
  return { ...miss, reason: 'other_replica', otherRank: missedOf(prefixHere) - here > most / 2 };
}

function why(miss: CacheMiss | undefined): string {
  if (miss?.reason === 'evicted') return 'this replica had served them before, but no longer had them';
  if (miss?.reason === 'restarted') return 'this replica had served them, but vLLM has restarted since';
  if (miss?.otherRank) return 'another data-parallel rank had served them';
  if (miss?.reason === 'other_replica') return 'another replica had served them';
  if (!miss?.at) return 'they had been served before';
  const place = miss.at.message < 0 ? 'the tools and instructions' : `message ${miss.at.message}`;
  return `they had been served before, but the prompt changed near byte ${formatCount(miss.at.offset)} of ${place}`;
}
