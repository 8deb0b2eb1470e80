// Finds the replicas that are slower than their siblings. A sidecar cannot: to it, an engine that has always been slow
// is at its usual speed.
import { allLegsOf } from '../legs/pair.ts';
import { median } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { type Costs, compareCosts, costsOf, MIN_REQUESTS_IN_BUCKET, type Slowdown } from './engine-speed.ts';
import { engineNameOf } from './groups.ts';
import { groupBy } from './weighted.ts';

/** How many times as long it takes as the median of the other replicas of its model. */
export interface SlowReplica extends Slowdown {
  replica: string;
}

/** Healthy replicas on the same hardware differ by less, in both phases at once. */
const MIN_RATIO_IN_BOTH = 1.35;
/** One phase alone also slows with load: a decode with its neighbours' prefills, and a short prefill with the batch. */
const MIN_RATIO_IN_ONE = 2;
/** Each replica is compared with at most this many of the busiest, so that the time grows linearly with the fleet. */
const MAX_SIBLINGS = 32;

/** The slowest first. Each data-parallel rank counts as a replica, since it has GPUs of its own. */
export function slowReplicasOf(rows: readonly RequestRow[]): SlowReplica[] {
  const replicas = [...groupBy(allLegsOf(rows), engineNameOf)].sort((a, b) => b[1].length - a[1].length);
  if (replicas.length < 2) return [];
  const costs = replicas.map(([replica, own]) => ({ replica, ...costsOf(own) }));
  const worst = ({ prefill = 0, decode = 0 }: Slowdown): number => Math.max(prefill, decode);
  return costs
    .map((own) => {
      const others = costs.filter((other) => other !== own);
      const siblings = { prefill: medianOf(own, others, 'prefill'), decode: medianOf(own, others, 'decode') };
      return { replica: own.replica, ...compareCosts(own, siblings) };
    })
    .filter(isSlow)
    .sort((a, b) => worst(b) - worst(a));
}

export function slowReplicaWords({ replica, ...slowdown }: SlowReplica): string {
  const times = (['prefill', 'decode'] as const).flatMap((phase) =>
    slowdown[phase] === undefined ? [] : `${phase} takes ${slowdown[phase].toFixed(1)} times as long`,
  );
  return `${replica}: ${times.join(' and ')} as on its siblings, at similar prompt sizes.`;
}

/** Only decoding is compared at a similar load, so where it is known it decides. */
function isSlow({ prefill = 0, decode }: Slowdown): boolean {
  if (decode === undefined) return prefill >= MIN_RATIO_IN_ONE;
  return decode >= (prefill >= MIN_RATIO_IN_BOTH ? MIN_RATIO_IN_BOTH : MIN_RATIO_IN_ONE);
}

/** The others' median cost in each bucket that `own` has. A bucket names its model, so other models drop out. */
function medianOf(own: Costs, others: readonly Costs[], phase: keyof Slowdown): Costs[keyof Slowdown] {
  const medians: Costs[keyof Slowdown] = new Map();
  for (const bucket of own[phase].keys()) {
    const seconds: number[] = [];
    let count = 0;
    for (const other of others) {
      const cost = other[phase].get(bucket);
      if (!cost || cost.count < MIN_REQUESTS_IN_BUCKET) continue;
      count += cost.count;
      if (seconds.push(cost.seconds) === MAX_SIBLINGS) break;
    }
    medians.set(bucket, { seconds: median(seconds) ?? 0, count });
  }
  return medians;
}
