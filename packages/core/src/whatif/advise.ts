// The computed remedy that `explain` and the page show. It is a small `whatif`, so that it stays quick on any input.
import type { RequestRow } from '../row.ts';
import type { Summary } from '../summary/summarize.ts';
import type { TargetRules } from '../targets.ts';
import { simulatePresent } from './present.ts';
import { headroomOf, type Option, searchOptions } from './search.ts';
import { headroomWords, remedyWords } from './words.ts';

export interface Advice {
  /** In place of the summary's. */
  remedy?: string;
  option?: Option;
  /** Where no request was slow. */
  headroom?: number;
  headroomText?: string;
}

/** About a second of one core. */
const MAX_REQUESTS = 1000;
/** The causes that a setting can mend. The simulator would answer any other with more replicas. */
const SIMULATED_CAUSES: Summary['cause'][] = ['blocked_by_prefill', 'queue_saturation', 'kv_pressure', 'long_prompt'];

/** Empty where nothing can be computed, so that the fixed sentence stands. */
export function advise(rows: readonly RequestRow[], { cause, tail }: Summary, targets?: TargetRules): Advice {
  const missed =
    cause === 'cache_miss' && !rows.some((row) => row.slow && /changed|restarted/.test(row.missReason ?? ''));
  if (!tail || !(cause === 'none' || missed || SIMULATED_CAUSES.includes(cause))) return {};
  const present = simulatePresent(rows, { targets, maxRequests: MAX_REQUESTS });
  if (cause === 'none') {
    const headroom = headroomOf(present);
    return headroom === undefined ? {} : { headroom, headroomText: headroomWords(headroom) };
  }
  const [option] = searchOptions(present);
  return option ? { remedy: remedyWords(present, option), option } : {};
}
