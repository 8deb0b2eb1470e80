import { prefillSizesOf } from '../engine/prefill-cost.ts';
import { sum } from '../numbers.ts';
import { blockerClause, defineCause, otherPrefills, type WaitFacts } from './cause.ts';

/** Sizes that are estimated from bytes can be off by 1.4 each, so a smaller ratio may be none. */
const MIN_LONGER_RATIO = 2;
const PASS =
  'Let short prompts pass long ones with --long-prefill-token-threshold, set below --max-num-batched-tokens, which slows the long ones; or send those to a replica of their own.';
const OVERLOADED =
  'The prompts ahead of it were not much longer than its own, so no order of them would help: the engine has too much to prefill. Add a replica, or send fewer prompt tokens.';

/** Whether most of the tokens that were prefilled during its wait belonged to prompts much longer than its own. */
function waitedForLongerPrompts({ record, evidence, own, newTokens = 0 }: WaitFacts): boolean {
  const waitEnd = record.firstTokenAt ?? record.endedAt;
  const sizes = evidence.neighbours
    .filter((other) => other !== own && other.sentAt < waitEnd)
    .filter((other) => (other.firstTokenAt ?? other.endedAt ?? waitEnd) > record.startedAt)
    .map((other) => prefillSizesOf(other, evidence.learned.tokensPerByte)?.[0].tokens ?? 0);
  return sum(sizes.filter((tokens) => tokens >= MIN_LONGER_RATIO * newTokens)) >= sum(sizes) / 2;
}

export const blockedByPrefill = defineCause({
  name: 'blocked_by_prefill',
  label: 'blocked by prefill',
  wait: {
    meaning: "Head-of-line blocking: other requests' prefills held the engine.",
    mark: { light: '#e8590c', dark: '#ff8c42', path: 'M0-5.4 5.4 4.2H-5.4z' },
    detect: otherPrefills,
    evidence: (wait, part) => `Other requests' prefills took ${part}${blockerClause(wait)}.`,
    remedy:
      'Where the blockers are much longer than their victims, set --long-prefill-token-threshold. Otherwise add a replica.',
    remedyFor: (wait) => (waitedForLongerPrompts(wait) ? PASS : OVERLOADED),
  },
});
