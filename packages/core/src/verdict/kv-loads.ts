// Tells whether a request that the scheduler has not admitted is waiting for its KV blocks to be loaded. vLLM counts the
// loads that are under way, but does not say whose they are. That follows from the order of the queue: it starts loads in
// turn and stops at the first request that lacks a slot or blocks, so those that wait for a limit are the last to have
// come. See `Scheduler.schedule` in vllm/v1/core/sched/scheduler.py.
import type { Neighbour } from '../engine/evidence.ts';
import type { SchedulerSample } from '../samples.ts';

/**
 * `samples` are those on each side of the moment `at`. Without `own`, the answer is for a request at the back of the queue.
 * A load can begin or end between two samples, so the nearer one decides, unless nobody waited in it.
 */
export function isLoading(
  own: Neighbour | undefined,
  at: number,
  samples: readonly SchedulerSample[],
  neighbours: readonly Neighbour[],
): boolean {
  if (!samples.some(({ kvLoading }) => kvLoading)) return false;
  // Loaded tokens are reported as cached. On a decode engine, that count is the prefill engine's.
  if (own?.cachedTokens === 0 && own.leg !== 'decode') return false;
  const [nearest] = samples.filter(({ waiting }) => waiting).sort((a, b) => Math.abs(a.at - at) - Math.abs(b.at - at));
  if (!nearest?.kvLoading) return false;
  const { waiting = 0, kvLoading, kvLoaded = 0 } = nearest;
  const forLimit = waiting - kvLoading - kvLoaded;
  const behind = neighbours.filter(
    ({ arrivedAt = Infinity, firstTokenAt, endedAt }) =>
      arrivedAt > (own?.arrivedAt ?? Infinity) &&
      arrivedAt < nearest.at &&
      (firstTokenAt ?? endedAt ?? Infinity) > nearest.at,
  ).length;
  // Those whose blocks have arrived, and that lack only a slot, are at the front.
  return behind >= forLimit && (kvLoaded === 0 || behind < forLimit + kvLoading);
}
