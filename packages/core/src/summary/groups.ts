import { legsOf } from '../legs/pair.ts';
import { formatCount, highest } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { compareCosts, costsOf, type Slowdown } from './engine-speed.ts';
import { type Summary, summarize } from './summarize.ts';
import { groupBy, inTimeOrder } from './weighted.ts';

export const GROUPINGS = ['model', 'replica', 'rank', 'tenant', 'prompt-length'] as const;
export type Grouping = (typeof GROUPINGS)[number];

export interface Group extends Summary {
  /** The values of its keys, joined. Absent for the requests that have none. */
  name?: string;
  keys: Partial<Record<Grouping, string>>;
  /** A replica's slowdown for similar prompt sizes, against the replica beside which it looks worst. */
  likeWork?: Slowdown & { against: string };
}

/** Replicas are compared in pairs, which is quadratic, so each is compared with only this many of the busiest. */
const MAX_REFERENCE_REPLICAS = 64;

/** Each is four times the last, so that a few groups span a chat turn and a whole context window. */
const PROMPT_LENGTH_BOUNDS_TOKENS = [256, 1024, 4096, 16_384, 65_536];
const PROMPT_LENGTH_NAMES = [...PROMPT_LENGTH_BOUNDS_TOKENS, undefined].map((to, index) => {
  const from = PROMPT_LENGTH_BOUNDS_TOKENS[index - 1] ?? 0;
  if (to === undefined) return `over ${formatCount(from)} tokens`;
  return `${from === 0 ? 'up' : formatCount(from + 1)} to ${formatCount(to)} tokens`;
});

/** The highest P99 first. */
export function summarizeBy(rows: readonly RequestRow[], by: Grouping | readonly Grouping[]): Group[] {
  const keys = [by].flat();
  const valuesOf = (row: RequestRow): (string | undefined)[] => keys.map((key) => keyValue(row, key));
  // A request with two legs was on two replicas, and each answers for its own leg.
  const units = keys.includes('replica') || keys.includes('rank') ? rows.flatMap(legsOf) : rows;
  const groups = [...groupBy(inTimeOrder(units), (row) => valuesOf(row).join('\0'))].sort(
    (a, b) => b[1].length - a[1].length,
  );
  const byReplicaAlone = keys.every((key) => key === 'replica');
  const costs = new Map(byReplicaAlone ? groups.flatMap(([name, own]) => (name ? [[name, costsOf(own)]] : [])) : []);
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
    .map(([id, own]) => {
      const values = valuesOf(own[0] as RequestRow);
      return {
        name: values.some(Boolean) ? values.map((value) => value ?? '(none)').join(' / ') : undefined,
        keys: Object.fromEntries(keys.map((key, index) => [key, values[index]])),
        ...summarize(own),
        likeWork: slowdownOf(id),
      };
    })
    .sort((a, b) => (b.ttft.p99 ?? 0) - (a.ttft.p99 ?? 0));
}

/** Its replica, and its data-parallel rank within that where it has one. */
export function engineNameOf({ replica, engine }: RequestRow): string | undefined {
  return engine === undefined ? replica : `${replica ?? ''} rank ${engine}`.trim();
}

export function keyValue(row: RequestRow, key: Grouping): string | undefined {
  if (key === 'rank') return engineNameOf(row) || undefined;
  if (key !== 'prompt-length') return row[key] || undefined;
  const { inputTokens } = row;
  if (inputTokens === undefined) return undefined;
  return PROMPT_LENGTH_NAMES.at(PROMPT_LENGTH_BOUNDS_TOKENS.findIndex((bound) => inputTokens <= bound));
}
