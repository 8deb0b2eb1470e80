import { ALL, defineCause, SKIPPED } from './cause.ts';

export const grammarCompile = defineCause({
  name: 'grammar_compile',
  label: 'grammar compile',
  wait: {
    meaning: 'Its JSON schema or grammar was being compiled.',
    mark: { light: '#087f5b', dark: '#63e6be', path: 'M-2.8-4.8h5.6L5.6 0 2.8 4.8h-5.6L-5.6 0z' },
    detect({ record, own, holds, evidence }) {
      if (!own?.unprepared?.grammar) return undefined;
      const hold = holds.get(SKIPPED);
      const during = evidence.scheduler.filter(({ at }) => at > own.sentAt && at < (record.firstTokenAt ?? Infinity));
      const { running = 0 } = hold?.queue ?? during.findLast(({ skipped }) => skipped) ?? { running: Infinity };
      // vLLM counts it as skipped even once it lacks only a slot. That more have run at once shows that one was free.
      if (running > 0 && running >= (evidence.learned.mostRunning ?? 0)) return undefined;
      // On an idle engine no step shows that it was not admitted, and the time is merely more than its prefill took.
      return { rule: 'new_grammar', takes: { notAdmitted: hold?.seconds, unclaimed: running === 0 ? ALL : 0 } };
    },
    evidence: (_, part) =>
      `For ${part} the scheduler skipped it while slots were free, and we had not seen its schema or grammar on this engine.`,
    remedy:
      'Use the same few schemas in every request, and send each once to a new replica before its traffic. Simplify a large one, above all its patterns and length limits.',
  },
});
