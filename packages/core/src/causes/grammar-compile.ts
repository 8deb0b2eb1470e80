import { ALL, defineCause, SKIPPED, skipsDuring, type WaitFacts } from './cause.ts';

export const grammarCompile = defineCause({
  name: 'grammar_compile',
  label: 'grammar compile',
  wait: {
    meaning: 'Its JSON schema or grammar was being compiled.',
    mark: { light: '#087f5b', dark: '#63e6be', path: 'M-2.8-4.8h5.6L5.6 0 2.8 4.8h-5.6L-5.6 0z' },
    detect(facts) {
      const rule = ruleOf(facts);
      const hold = facts.holds.get(SKIPPED);
      const seen = rule && (hold?.queue ?? skipsDuring(facts).at(-1));
      if (!rule || !seen) return undefined;
      // vLLM counts it as skipped even once it lacks only a slot. That more have run at once shows that one was free.
      if (seen.running && seen.running >= (facts.evidence.learned.mostRunning ?? 0)) return undefined;
      // On an idle engine no step shows that it was not admitted, and the time is merely more than its prefill took.
      return { rule, takes: { notAdmitted: hold?.seconds, unclaimed: seen.running ? 0 : ALL } };
    },
    evidence(_, part, rule) {
      const why = rule === 'new_grammar' ? 'had not been seen before' : 'had to wait while a new one was compiled';
      return `For ${part} the scheduler skipped it while slots were free: its schema or grammar ${why}.`;
    },
    remedy:
      'Use the same few schemas in every request, and send each once to a new replica before its traffic. Simplify a large one, above all its patterns and length limits.',
  },
});

/** Even a cached grammar goes through the pool of threads that compile. See vllm/v1/structured_output/__init__.py. */
function ruleOf({ own, evidence }: WaitFacts): string | undefined {
  if (own?.grammar === undefined) return undefined;
  if (own.unprepared?.grammar) return 'new_grammar';
  const behind = evidence.neighbours.some(
    ({ unprepared, sentAt, firstTokenAt, endedAt = Infinity }) =>
      unprepared?.grammar && sentAt < (own.arrivedAt ?? own.sentAt) && (firstTokenAt ?? endedAt) > own.sentAt,
  );
  return behind ? 'behind_new_grammar' : undefined;
}
