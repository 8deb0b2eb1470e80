// Where vLLM does not count cache hits, only the time of a prefill says whether its prefix was computed again.
import type { Evidence } from '../engine/evidence.ts';
import { prefillSeconds, prefillSizesOf, type SizedRequest } from '../engine/prefill-cost.ts';

/** Steps whose chunks came together look like one step that held a prefill. A miss must take longer than this many do. */
const MIN_MISS_STEPS = 2;

/** The `seconds` that a prefill seemed to take, less any that only a miss could explain and that are too few to show one. */
export function withoutDoubtfulMiss(seconds: number, request: SizedRequest, { learned, stepTimes }: Evidence): number {
  const [ifCached, ifNot] = prefillSizesOf(request, learned.tokensPerByte) ?? [];
  if (!learned.prefillCost || !ifCached || ifCached.tokens === ifNot?.tokens) return seconds;
  const hitSeconds = prefillSeconds(learned.prefillCost, ifCached);
  const showsMiss = seconds > hitSeconds + MIN_MISS_STEPS * (stepTimes.at(-1)?.seconds ?? 0);
  return showsMiss ? seconds : Math.min(seconds, hitSeconds);
}
