import { median } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { ascending, groupBy, rankOf } from './weighted.ts';

/** How many times as long the same work took. Absent where too little of it was alike. */
export interface LikeWork {
  prefill?: number;
  decode?: number;
}

interface Cost {
  /** Work of one kind should cost the same. */
  kind: string;
  seconds: number;
}

/** The median cost of each kind of work, and how often it was seen. */
export type Costs = Record<keyof LikeWork, Map<string, { seconds: number; count: number }>>;

/** Healthy replicas of one kind differ by less. */
export const CLEARLY_DIFFERENT = 1.3;
const LEAST_OF_A_KIND = 2;
const LEAST_MATCHED = 8;

const octave = (value: number): number => Math.round(Math.log2(1 + value));

/** For each new token, of a request that had the engine's prefill to itself. */
function prefillCost({ model, ttft, phases: { prefill }, wait, inputTokens, cachedTokens = 0 }: RequestRow) {
  if (!prefill || !inputTokens || ttft === undefined || (wait.blocked_by_prefill ?? 0) > prefill / 10) return [];
  const tokens = Math.max(1, inputTokens - cachedTokens);
  return { kind: `${model} ${octave(tokens ** 2)} ${octave(cachedTokens / 2048)}`, seconds: prefill / tokens };
}

function decodeCost({ model, itl, running, inputTokens = 0, decode }: RequestRow) {
  if (!itl || running === undefined || /stalled|preempted|client/.test(decode?.cause ?? '')) return [];
  return { kind: `${model} ${octave(running)} ${octave(inputTokens / 512)}`, seconds: itl };
}

export function costsOf(rows: readonly RequestRow[]): Costs {
  const byKind = (costs: Cost[]) =>
    new Map(
      [...groupBy(costs, ({ kind }) => kind)].map(([kind, own]) => [
        kind,
        { seconds: median(own.map(({ seconds }) => seconds)) ?? 0, count: own.length },
      ]),
    );
  return { prefill: byKind(rows.flatMap(prefillCost)), decode: byKind(rows.flatMap(decodeCost)) };
}

export function compareCosts(costs: Costs, reference: Costs): LikeWork {
  const ratio = (work: keyof LikeWork): number | undefined => {
    const ratios = [...costs[work]].flatMap(([kind, own]) => {
      const other = reference[work].get(kind);
      const weight = Math.min(own.count, other?.count ?? 0);
      return other && weight >= LEAST_OF_A_KIND ? { value: own.seconds / other.seconds, weight } : [];
    });
    const matched = ratios.reduce((total, { weight }) => total + weight, 0);
    return matched >= LEAST_MATCHED ? rankOf(ascending(ratios), 0.5) : undefined;
  };
  return { prefill: ratio('prefill'), decode: ratio('decode') };
}
