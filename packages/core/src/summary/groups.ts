import { highest } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { compareCosts, costsOf, type LikeWork } from './like-work.ts';
import { type Summary, summarize } from './summarize.ts';
import { groupBy, inTimeOrder } from './weighted.ts';

export const GROUPINGS = ['model', 'replica', 'tenant'] as const;
export type Grouping = (typeof GROUPINGS)[number];

export interface Group extends Summary {
  /** Absent for the requests that have none. */
  name?: string;
  /** Of a replica, against the one beside which it looks worst. */
  likeWork?: LikeWork & { against: string };
}

/** Replicas are compared in pairs, so only the busiest serve as yardsticks. */
const MOST_YARDSTICKS = 64;

/** The highest P99 first. */
export function summarizeBy(rows: readonly RequestRow[], by: Grouping): Group[] {
  const groups = [...groupBy(inTimeOrder(rows), (row) => row[by] ?? '')].sort((a, b) => b[1].length - a[1].length);
  const costs = new Map(by === 'replica' ? groups.flatMap(([name, own]) => (name ? [[name, costsOf(own)]] : [])) : []);
  const yardsticks = [...costs].slice(0, MOST_YARDSTICKS);
  const likeWorkOf = (name: string): Group['likeWork'] => {
    const own = costs.get(name);
    const worst = ({ prefill, decode }: LikeWork): number => highest([prefill, decode]) ?? 0;
    return yardsticks
      .flatMap(([against, other]) => (own && against !== name ? { ...compareCosts(own, other), against } : []))
      .filter(worst)
      .sort((a, b) => worst(b) - worst(a))[0];
  };
  return groups
    .map(([name, own]) => ({ name: name || undefined, ...summarize(own), likeWork: likeWorkOf(name) }))
    .sort((a, b) => (b.ttft.p99 ?? 0) - (a.ttft.p99 ?? 0));
}
