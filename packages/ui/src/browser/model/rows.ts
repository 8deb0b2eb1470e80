import { endMsOf, hasFailed, keyOf, legsOf, type RequestRow, type TimeRange, waitOf } from '@tokenwait/core';

export type Id = Pick<RequestRow, 'traceId' | 'spanId'>;

/** A quick failure has no place on the scale of TTFT, where it would pass for a quick answer. */
export const isOffScale = (row: RequestRow): boolean => hasFailed(row) && !row.slow;
export const isDrawn = (row: RequestRow): boolean => waitOf(row) !== undefined || hasFailed(row);
export const byStart = (a: RequestRow, b: RequestRow): number => a.startMs - b.startMs;
export const isIn = ({ from, to }: TimeRange, row: RequestRow): boolean => row.startMs >= from && row.startMs < to;
export const isSame = (a: Id, b: Id | undefined): boolean => a.spanId === b?.spanId && a.traceId === b.traceId;
export const between = (a: number, b: number): TimeRange => ({ from: Math.min(a, b), to: Math.max(a, b) });

export function findByKey(rows: readonly RequestRow[], key?: string): RequestRow | undefined {
  return key ? rows.find((row) => key.startsWith(row.traceId) && keyOf(row) === key) : undefined;
}

/** The `limit` commonest, in alphabetical order. */
export function namesOf(rows: readonly RequestRow[], facet: 'replica' | 'model' | 'tenant', limit: number): string[] {
  const counts = new Map<string, number>();
  for (const { [facet]: name } of rows.flatMap(legsOf)) if (name) counts.set(name, (counts.get(name) ?? 0) + 1);
  return top([...counts], ([, times]) => times, limit)
    .map(([name]) => name)
    .sort();
}

/** Highest first, without sorting them all. */
export function top<Item>(items: readonly Item[], score: (item: Item) => number, limit: number): Item[] {
  const best: [number, Item][] = [];
  for (const item of items) {
    const value = score(item);
    if (value <= (best[limit - 1]?.[0] ?? Number.NEGATIVE_INFINITY)) continue;
    best.splice(best.findLastIndex(([other]) => other >= value) + 1, 0, [value, item]);
    if (best.length > limit) best.pop();
  }
  return best.map(([, item]) => item);
}

/** What else its replica had open during its wait, or during its decode too where only that was held up. */
export function neighboursOf(
  rows: readonly RequestRow[],
  picked: RequestRow,
): { during: TimeRange; others: RequestRow[] } {
  const wait = picked.decode?.blocker && !picked.slow ? undefined : waitOf(picked);
  const during = { from: picked.startMs, to: picked.startMs + (wait ?? picked.duration) * 1000 };
  const replicas = legsOf(picked).map(({ replica }) => replica);
  const others = rows.filter(
    (row) =>
      legsOf(row).some(({ replica }) => replicas.includes(replica)) &&
      !isSame(row, picked) &&
      ((row.startMs <= during.to && endMsOf(row) >= during.from) || isSame(row, picked.decode?.blocker)),
  );
  return { during, others };
}
