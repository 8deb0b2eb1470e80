import { formatCount, sum } from '../numbers.ts';
import { ALL, defineCause, heldBy, SKIPPED, type WaitFacts } from './cause.ts';

const FEWER_BYTES = ' --kv-cache-dtype fp8 halves the bytes.';
const REMEDIES = {
  link: 'Check the link between the prefill and decode engines: that it uses RDMA or NVLink and has not fallen back to TCP, and that it is not full.',
  store:
    'Keep these blocks on a faster tier: give the KV cache more room, or host memory more with --kv-offloading-size.',
};

export const kvTransfer = defineCause({
  name: 'kv_transfer',
  label: 'KV transfer',
  wait: {
    meaning: 'Its KV blocks were on their way from a prefill engine, host memory or a remote store.',
    mark: { light: '#5c940d', dark: '#c0eb75', path: 'M-5.4-1.9H0v-3.5L5.6 0 0 5.4V1.9h-5.4z' },
    detect(facts) {
      const held = heldBy('kv_transfer')(facts);
      if (held || !wasLoadedForIt(facts)) return held;
      // A connector that loads inside a step makes that step longer. One that loads between steps, on an engine without
      // the gauge of loads, has the scheduler skip the request, or keeps it waiting for no limit that we can see.
      const gauged = facts.evidence.scheduler.at(-1)?.kvLoading !== undefined;
      const unknown = gauged ? ['unexplained'] : ['unexplained', SKIPPED];
      const notAdmitted = sum(unknown.map((name) => facts.holds.get(name)?.seconds ?? 0));
      return { rule: 'loaded_tokens_rose', takes: { notAdmitted, unclaimed: ALL } };
    },
    evidence({ record: { leg, inputTokens, cachedTokens } }, part) {
      const tokens = leg === 'decode' ? inputTokens : cachedTokens;
      const blocks = `the KV blocks of its ${tokens ? `${formatCount(tokens)} ${leg === 'decode' ? '' : 'cached '}tokens` : 'prompt'}`;
      return `Loading ${blocks} from ${leg === 'decode' ? 'the prefill engine' : 'outside the GPU'} took ${part}.`;
    },
    remedy: `Check the link or the store that the KV blocks come from: its bandwidth, and what else uses it.${FEWER_BYTES}`,
    remedyFor: ({ record, evidence }) =>
      (record.leg === 'decode' ? REMEDIES.link : REMEDIES.store) +
      (evidence.scheduler.at(-1)?.kvCacheQuantized ? '' : FEWER_BYTES),
  },
});

/**
 * Whether vLLM's count of loaded tokens rose during its wait by most of what it did not compute. A hit in the GPU's own
 * cache is also reported as cached, so the request's numbers alone do not show a load.
 */
function wasLoadedForIt({ record, evidence }: WaitFacts): boolean {
  const { leg, inputTokens, cachedTokens, sentAt = Infinity, firstTokenAt = record.endedAt } = record;
  const tokens = leg === 'decode' ? inputTokens : cachedTokens;
  if (!tokens || evidence.severalEngines || evidence.unseenTraffic) return false;
  const before = evidence.scheduler.findLast(({ at }) => at <= sentAt);
  const after = evidence.scheduler.find(({ at }) => at >= firstTokenAt) ?? evidence.scheduler.at(-1);
  return (after?.loadedTokensTotal ?? Number.NaN) - (before?.loadedTokensTotal ?? Number.NaN) >= tokens / 2;
}
