import { ESTIMATED_SIZE_TOLERANCE } from '../engine/prefill-cost.ts';
import { formatCount } from '../numbers.ts';
import { defineCause, type Hold, heldBy, moreKvCache, occupancyClause } from './cause.ts';

/** Where the cache's size is unknown, as for hybrid models: above this, the running requests take the rest as they grow. */
export const NEARLY_FULL_USAGE = 0.95;

export const kvPressure = defineCause({
  name: 'kv_pressure',
  label: 'KV pressure',
  wait: {
    meaning: 'Too few KV blocks were free for the next prompt.',
    mark: { light: '#0c8599', dark: '#3bc9db', path: 'M0 5.4 5.4-4.2H-5.4z' },
    limit({ kvCacheUsage, neededTokens = 0, samples }) {
      if (kvCacheUsage === undefined)
        return samples.some(({ fromSpans }) => fromSpans?.queueHeld)
          ? { rule: 'held_at_no_fixed_count', proven: false }
          : undefined;
      const capacity = samples[0]?.kvCacheTokens;
      if (capacity === undefined && kvCacheUsage >= NEARLY_FULL_USAGE)
        return { rule: 'cache_nearly_full', proven: true };
      // The whole prompt must fit, so the cache can be the limit well below 100%.
      // See `scheduler_reserve_full_isl` in vllm/v1/core/sched/scheduler.py.
      const freeTokens = (1 - kvCacheUsage) * (capacity ?? Number.POSITIVE_INFINITY);
      if (freeTokens < neededTokens * ESTIMATED_SIZE_TOLERANCE) return { rule: 'prompt_does_not_fit', proven: true };
      // The head of the queue may be one that we cannot size: preempted, or not ours.
      return kvCacheUsage > 0.5 ? { rule: 'cache_mostly_full', proven: false } : undefined;
    },
    resource: { kind: 'kvCache', words: 'the KV cache in use' },
    detect: heldBy('kv_pressure'),
    evidence({ holds }, part) {
      const { queue } = holds.get('kv_pressure') as Hold;
      const held = `For ${part} the engine stepped without admitting it: it had ${occupancyClause(queue)}`;
      if (queue.kvCacheUsage === undefined)
        return `${held}. It ran up to ${queue.evidence.learned.mostRunning}, and no fixed number, which points to the KV cache, though vLLM's spans do not show the KV cache's use.`;
      return `${held}${queue.neededTokens ? `, and the next prompt needed about ${formatCount(queue.neededTokens)} tokens` : ''}.`;
    },
    remedy: moreKvCache(),
    remedyFor: ({ evidence }) => moreKvCache(evidence),
  },
});
