import { overlap } from '../engine/evidence.ts';
import { ALL, type DecodeFacts, defineCause, MORE_CPU_LORAS, type WaitFacts } from './cause.ts';

const REASONS: Record<string, { clause: string; remedy: string }> = {
  asleep: {
    clause: ', because it was in sleep mode',
    remedy: 'Wake it with POST /wake_up, and take a replica out of rotation before it is put to sleep.',
  },
  loading_adapter: { clause: ", while it loaded another request's LoRA adapter", remedy: MORE_CPU_LORAS },
};

function ruleOf({ record, evidence, segments, adapterLoads }: WaitFacts | DecodeFacts): string {
  const life = { from: record.startedAt, to: record.endedAt };
  if ((adapterLoads?.others ?? 0) > segments.stall / 2) return 'loading_adapter';
  const slept = segments.stall > 0 && evidence?.stalls.some((stall) => stall.asleep && overlap(stall, life) > 0);
  return slept ? 'asleep' : 'no_steps';
}

const either = {
  meaning: 'The engine had work and made no step at all: it was hung, asleep, restarting or loading an adapter.',
  detect: (facts: WaitFacts | DecodeFacts) => ({
    rule: ruleOf(facts),
    takes: { stall: ALL, unclaimed: facts.adapterLoads?.others },
  }),
  remedyFor: (facts: WaitFacts | DecodeFacts) => REASONS[ruleOf(facts)]?.remedy,
  remedy:
    "Read vLLM's log for this moment, and check that it is not asleep, short of memory or waiting on another rank. Restart the replica if it does not step again.",
};

export const engineStalled = defineCause({
  name: 'engine_stalled',
  label: 'engine stalled',
  wait: {
    ...either,
    mark: { light: '#9c36b5', dark: '#e599f7', path: 'M-4.6-5h3.4v10h-3.4zM1.2-5h3.4v10H1.2z' },
    evidence: (_, part, rule) => `The engine made no step for ${part}${REASONS[rule]?.clause ?? ''}.`,
  },
  decode: {
    ...either,
    evidence: (_, part, rule) => `: the engine made no step for ${part}${REASONS[rule]?.clause ?? ''}.`,
  },
});
