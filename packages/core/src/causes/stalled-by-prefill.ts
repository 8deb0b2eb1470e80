import { blockerClause, defineCause, otherPrefills } from './cause.ts';

export const stalledByPrefill = defineCause({
  name: 'stalled_by_prefill',
  label: 'stalled by prefill',
  decode: {
    meaning: "Chunks of other requests' prefills lengthened its steps.",
    detect: otherPrefills,
    evidence: (decode, part) => `: other requests' prefills took ${part}${blockerClause(decode)}.`,
    remedy:
      'Lower --max-num-batched-tokens, so that each step holds less prefill. First tokens then come later. Keep it at or over --max-num-seqs: where that is unset, vLLM silently cuts its slots to match.',
  },
});
