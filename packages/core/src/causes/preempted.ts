import { ALL, defineCause, moreKvCache } from './cause.ts';

const FEWER_SLOTS = 'A lower --max-num-seqs also prevents preemption, but lengthens the queue.';

export const preempted = defineCause({
  name: 'preempted',
  label: 'preempted',
  decode: {
    meaning: 'It stood still while others flowed, and vLLM counted preemptions or its spans show a full KV cache.',
    detect({ preemptions, outrun, segments }) {
      if (outrun) return { rule: 'outrun_by_others', takes: { absent: ALL } };
      // Without a chunk for each step, a preemption shows only as time that nothing else accounts for.
      const rule = segments.absent >= segments.remainder ? 'absent_from_steps' : 'unaccounted_time';
      return preemptions ? { rule, takes: { absent: ALL, remainder: ALL } } : undefined;
    },
    evidence: ({ outrun }, part) =>
      outrun
        ? `: it lost about ${part} to the requests beside it, while the queue was held as by a full KV cache.`
        : `: it got none for ${part}, while the engine served others and counted preemptions.`,
    remedy: `${moreKvCache()} ${FEWER_SLOTS}`,
    remedyFor: ({ evidence }) => `${moreKvCache(evidence)} ${FEWER_SLOTS}`,
  },
});
