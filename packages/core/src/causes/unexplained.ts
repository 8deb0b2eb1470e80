import { formatSeconds } from '../numbers.ts';
import { ALL, defineCause, SKIPPED, type WaitFacts } from './cause.ts';

const remedy =
  "Run one proxy for each engine with all of its traffic, and start vLLM with --enable-per-request-metrics and without --disable-log-stats; then read vLLM's log for this moment.";

function ruleOf({ record, evidence, holds, segments }: WaitFacts): string {
  if (record.leg === 'both' && segments.apiServer > segments.notAdmitted + segments.unobserved) return 'prefill_leg';
  if (evidence.severalEngines) return 'several_engines';
  if (holds.has(SKIPPED)) return 'unknown_skip';
  return holds.has('unexplained') ? 'unknown_limit' : 'no_evidence';
}

export const unexplained = defineCause({
  name: 'unexplained',
  label: 'unexplained',
  wait: {
    meaning: 'What the evidence does not account for. It is also the verdict where no cause took a tenth of the wait.',
    mark: {
      light: '#414a58',
      dark: '#c5ccd8',
      path: 'M-4.8 0a4.8 4.8 0 1 0 9.6 0a4.8 4.8 0 1 0-9.6 0zM-2.6 0a2.6 2.6 0 1 1 5.2 0a2.6 2.6 0 1 1-5.2 0z',
    },
    detect: (facts) => ({
      rule: ruleOf(facts),
      takes: { apiServer: ALL, notAdmitted: ALL, unclaimed: ALL, unobserved: ALL },
    }),
    evidence({ baselineSeconds, segments }, part, rule) {
      const why = {
        prefill_leg: `${formatSeconds(segments.apiServer)} passed in the router and on the prefill engine, whose work this proxy cannot see`,
        several_engines: 'the upstream is several engines, so its steps cannot be told apart',
        unknown_skip: 'the engine stepped without admitting it, while vLLM counted requests as deferred',
        unknown_limit: 'the engine stepped without admitting it, and no gauge shows a full limit',
      }[rule];
      return `No cause accounts for ${part}; ${why ?? `${formatSeconds(baselineSeconds)} went on ordinary steps`}.`;
    },
    remedy,
    remedyFor: ({ record }) =>
      record.leg === 'both'
        ? 'Put a proxy before each prefill engine and each decode engine, behind the router, and give tokenwait explain the spans of all.'
        : undefined,
  },
  decode: {
    meaning: 'No cause took a tenth of the time. The engine may simply be that slow.',
    detect: () => ({ rule: 'no_evidence', takes: { absent: ALL, unclaimed: ALL } }),
    evidence: () =>
      ", and no stall, preemption or slowdown accounts for it: this may be the engine's usual speed at this load.",
    remedy,
  },
});
