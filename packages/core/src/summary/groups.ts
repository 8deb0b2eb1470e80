import { legsOf } from '../legs/pair.ts';
import { highest } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { compareCosts, costsOf, type Slowdown } from './engine-speed.ts';
import { type Summary, summarize } from './summarize.ts';
import { groupBy, inTimeOrder } from './weighted.ts';

export const GROUPINGS = ['model', 'replica', 'tenant'] as const;
export type Grouping = (typeof GROUPINGS)[number];

export interface Group extends Summary {
  /** Absent for the requests that have none. */
  name?: string;
  /** A replica's slowdown for similar prompt sizes, against the replica beside which it looks worst. */
  likeWork?: Slowdown & { against: string };
}

/** Replicas are compared in pairs, which is quadratic, so each is compared with only this many of the busiest. */
const MAX_REFERENCE_REPLICAS = 64;

/** The highest P99 first. */
export function summarizeBy(rows: readonly RequestRow[], by: Grouping): Group[] {
  // A request with two legs was on two replicas, and each answers for its own leg.
  const units = by === 'replica' ? rows.flatMap(legsOf) : rows;
  const groups = [...groupBy(inTimeOrder(units), (row) => row[by] ?? '')].sort((a, b) => b[1].length - a[1].length);
  const costs = new Map(by === 'replica' ? groups.flatMap(([name, own]) => (name ? [[name, costsOf(own)]] : [])) : []);
  const references = [...costs].slice(0, MAX_REFERENCE_REPLICAS);
  const slowdownOf = (name: string): Group['likeWork'] => {
    const own = costs.get(name);
    const worst = ({ prefill, decode }: Slowdown): number => highest([prefill, decode]) ?? 0;
    return references
      .flatMap(([against, other]) => (own && against !== name ? { ...compareCosts(own, other), against } : []))
      .filter(worst)
      .sort((a, b) => worst(b) - worst(a))[0];
  };
  return groups
    .map(([name, own]) => ({ name: name || undefined, ...summarize(own), likeWork: slowdownOf(name) }))
    .sort((a, b) => (b.ttft.p99 ?? 0) - (a.ttft.p99 ?? 0));
}
