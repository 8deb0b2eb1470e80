import { resampleChange } from './bootstrap.ts';
import type { Sample } from './weighted.ts';

export interface Judgement {
  /** `inconclusive`: no change is shown, but the data could hide a doubled P99. */
  verdict: 'regressed' | 'improved' | 'unchanged' | 'inconclusive' | 'too_little_data';
  /** Where 95% of the resamples put the change. */
  interval?: [number, number];
}

/** With fewer, P99 is the slowest request. */
export const LEAST_REQUESTS = 100;
/** A smaller change is nobody's concern, however certain. */
const LEAST_RISE = 0.1;
const LEAST_SECONDS = 0.005;
/** A resample holds no request slower than the run's slowest, so it hides the luck in a P99 that rests on one or two. */
const LEAST_RISE_OF_SHORTEST_RUN = 0.5;
/** The share of resamples that may disagree. There are two tests, and a bootstrap understates the spread of a tail. */
const DOUBT = 0.01;

/** The waits are in time order. */
export function judge(before: readonly Sample[], after: readonly Sample[], from: number, to: number): Judgement {
  const requests = Math.min(before.length, after.length);
  if (requests < LEAST_REQUESTS) return { verdict: 'too_little_data' };
  const { p99, tenth } = resampleChange(before, after);
  const at = (sorted: Float64Array, share: number): number => sorted[Math.floor(share * sorted.length)] as number;
  const interval: [number, number] = [at(p99, 0.025), at(p99, 0.975)];
  const ratio = 1 + Math.max(LEAST_RISE, LEAST_RISE_OF_SHORTEST_RUN * Math.sqrt(LEAST_REQUESTS / requests));
  const matters = (high: number, low: number): boolean => high >= low * ratio && high - low >= LEAST_SECONDS;
  if (matters(to, from) && (at(p99, DOUBT) > 0 || at(tenth, DOUBT) > 0)) return { verdict: 'regressed', interval };
  if (matters(from, to) && (at(p99, 1 - DOUBT) < 0 || at(tenth, 1 - DOUBT) < 0))
    return { verdict: 'improved', interval };
  return { verdict: interval[1] >= Math.max(from, LEAST_SECONDS) ? 'inconclusive' : 'unchanged', interval };
}
