// The computed remedy that `explain` and the page show. It is a small `whatif`, so that it stays quick on any input.
import type { RequestRow } from '../row.ts';
import type { Summary } from '../summary/summarize.ts';
import type { TargetRules } from '../targets.ts';
import { simulatePresent } from './present.ts';
import { type Option, searchOptions } from './search.ts';
import { remedyWords } from './words.ts';

export interface Advice {
  /** In place of the summary's. */
  remedy?: string;
  option?: Option;
}

/** Some hundred chats. The fit and the search then take a second or two of one core. */
const MAX_WORK = 100_000;
/** The causes that a setting can mend. The simulator would answer any other with more replicas. */
const SIMULATED_CAUSES: Summary['cause'][] = ['blocked_by_prefill', 'queue_saturation', 'kv_pressure', 'long_prompt'];

/** Empty where nothing can be computed, so that the fixed sentence stands. */
export function advise(rows: readonly RequestRow[], { cause }: Summary, targets?: TargetRules): Advice {
  const promptsChanged = (): boolean => rows.some((row) => row.slow && /changed|restarted/.test(row.missReason ?? ''));
  if (!SIMULATED_CAUSES.includes(cause) && (cause !== 'cache_miss' || promptsChanged())) return {};
  const present = simulatePresent(rows, { targets, maxWork: MAX_WORK });
  const [option] = searchOptions(present);
  return option ? { remedy: remedyWords(present, option), option } : {};
}
