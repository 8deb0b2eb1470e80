import { defineCause, MORE_CPU_LORAS, SKIPPED, type WaitFacts } from './cause.ts';

/** As many as a sentence has room for. */
const MAX_NAMED_ADAPTERS = 4;

export const adapterWait = defineCause({
  name: 'adapter_wait',
  label: 'adapter wait',
  wait: {
    meaning: 'Every LoRA slot (`--max-loras`) was held by other adapters, or its adapter was being loaded.',
    mark: { light: '#c2255c', dark: '#faa2c1', path: 'M-5-5h3.4v5.4h3.2V-5H5V5H-5z' },
    resource: { kind: 'adapterSlots', words: 'the LoRA slots' },
    detect(facts) {
      const [held, { own }] = [heldSeconds(facts), facts.adapterLoads];
      if (held + own === 0) return undefined;
      const rule = held > own ? 'adapter_slots_full' : 'adapter_loading';
      return { rule, takes: { notAdmitted: held, unclaimed: own, stall: own } };
    },
    evidence(facts, part, rule) {
      if (rule === 'adapter_loading') return `Its LoRA adapter was not on the GPU, and loading it took ${part}.`;
      const { slots, names } = holdersOf(facts) ?? { slots: 0, names: [] };
      // An adapter's name can tell whose it is.
      const shown = facts.isolateTenants ? [] : names.slice(0, MAX_NAMED_ADAPTERS);
      const which =
        shown.length === 0 ? '' : `, ${shown.length < slots ? 'among them' : 'last'} ${shown.join(' and ')}`;
      const all = slots === 1 ? 'the one LoRA slot' : `all ${slots} LoRA slots`;
      return `For ${part} the scheduler skipped it, while other adapters held ${all}${which}.`;
    },
    remedy:
      'Raise --max-loras, which takes some GPU memory from the KV cache, or route each adapter to a replica of its own.',
    remedyFor: (facts) => (facts.adapterLoads.own > heldSeconds(facts) ? MORE_CPU_LORAS : undefined),
  },
});

function heldSeconds(facts: WaitFacts): number {
  return holdersOf(facts) ? (facts.holds.get(SKIPPED)?.seconds ?? 0) : 0;
}

/** Nothing, unless other adapters filled the slots when it was last seen to be skipped. */
function holdersOf({ record, holds, evidence }: WaitFacts): { slots: number; names: string[] } | undefined {
  const { adapters = [], adapterSlots: slots } = holds.get(SKIPPED)?.queue.samples.find(({ skipped }) => skipped) ?? {};
  if (record.adapter === undefined || !slots) return undefined;
  const others = adapters.filter(({ name }) => name !== record.adapter);
  const ownRuns = adapters.some(({ name, certain }) => certain && name === record.adapter);
  if (ownRuns || (others.length < slots && !evidence.unseenTraffic)) return undefined;
  // A name is a client's text until the engine has answered under it.
  const named = others.filter(({ certain, served }) => served && (certain || others.length === slots));
  return { slots, names: named.map(({ name }) => name) };
}
