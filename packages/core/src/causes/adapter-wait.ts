import type { SchedulerSample } from '../samples.ts';
import { defineCause, MORE_CPU_LORAS, SKIPPED, skipsDuring, type WaitFacts } from './cause.ts';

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
      const samples = skipsDuring(facts);
      const slots = samples[0]?.adapterSlots;
      const all = slots === 1 ? 'the one LoRA slot' : `all ${slots} LoRA slots`;
      const names = [...new Set(samples.flatMap((sample) => holdersIn(sample, facts) ?? []))];
      // An adapter's name can tell whose it is.
      const which =
        facts.isolateTenants || names.length === 0 ? '' : `: ${names.slice(0, MAX_NAMED_ADAPTERS).join(', ')}`;
      return `For ${part} the scheduler skipped it, while other adapters held ${all}${which}.`;
    },
    remedy:
      'Raise --max-loras, which takes some GPU memory from the KV cache, or route each adapter to a replica of its own.',
    remedyFor: (facts) => (facts.adapterLoads.own > heldSeconds(facts) ? MORE_CPU_LORAS : undefined),
  },
});

/** One that has a new grammar too lacked a slot only while we saw them all taken. */
function heldSeconds(facts: WaitFacts): number {
  if (facts.record.adapter === undefined) return 0;
  const samples = skipsDuring(facts);
  const share = samples.filter((sample) => holdersIn(sample, facts)).length / (samples.length || 1);
  return (facts.holds.get(SKIPPED)?.seconds ?? 0) * (facts.own?.unprepared?.grammar ? share : Math.ceil(share));
}

/** The names that we can give. Nothing, unless other adapters filled the slots. */
function holdersIn(sample: SchedulerSample, { record, evidence }: WaitFacts): string[] | undefined {
  const { adapters = [], adapterSlots } = sample;
  const others = adapters.filter(({ name }) => name !== record.adapter);
  const ownRuns = adapters.some(({ name, certain }) => certain && name === record.adapter);
  if (!adapterSlots || ownRuns || (others.length < adapterSlots && !evidence.unseenTraffic)) return undefined;
  // A name is a client's text until the engine has answered under it.
  const named = others.filter(({ certain, served }) => served && (certain || others.length === adapterSlots));
  return named.map(({ name }) => name);
}
