import type { RequestRow } from '../row.ts';

/** One figure of one request. */
export interface Sample {
  value: number;
  weight: number;
  row: RequestRow;
}

/** An array will do. */
export type Samples = Iterable<Sample> & Pick<Sample[], 'length' | 'at'>;

/** Absent where there is no sample. */
export interface Percentiles {
  p50?: number;
  p90?: number;
  p99?: number;
  max?: number;
}

export type Measure = (row: RequestRow) => number | undefined;

/** How many requests a row stands for: over 1 where spans were sampled. */
export const weightOf = (row: RequestRow): number => row.weight ?? 1;

/** Every sum and tie then comes out the same, in whichever order a source gave the rows. */
export function inTimeOrder(rows: readonly RequestRow[]): RequestRow[] {
  const compare = (a: string, b: string): number => (a < b ? -1 : Number(a > b));
  return rows.toSorted((a, b) => a.startMs - b.startMs || compare(a.traceId, b.traceId) || compare(a.spanId, b.spanId));
}

export function totalWeight(samples: Iterable<{ weight?: number }>): number {
  let total = 0;
  for (const { weight = 1 } of samples) total += weight;
  return total;
}

export function samplesOf(rows: readonly RequestRow[], measure: Measure): Sample[] {
  const samples: Sample[] = [];
  for (const row of rows) {
    const value = measure(row);
    if (value !== undefined) samples.push({ value, weight: weightOf(row), row });
  }
  return samples;
}

export function ascending<Each extends { value: number }>(samples: readonly Each[]): Each[] {
  return samples.toSorted((a, b) => a.value - b.value);
}

/** Like `ascending(samplesOf(…))`, in a tenth of the memory: each sample is made only when it is read. */
export function ascendingSamplesOf(rows: readonly RequestRow[], measure: Measure): Samples {
  const values = new Float64Array(rows.length).map((_, index) => measure(rows[index] as RequestRow) ?? Number.NaN);
  const indexes = new Uint32Array(rows.length);
  let length = 0;
  for (let index = 0; index < rows.length; index++) if (!Number.isNaN(values[index])) indexes[length++] = index;
  const order = indexes.subarray(0, length).sort((a, b) => (values[a] as number) - (values[b] as number));
  const sampleOf = (index: number): Sample => {
    const row = rows[index] as RequestRow;
    return { value: values[index] as number, weight: weightOf(row), row };
  };
  return {
    length,
    at(rank) {
      const index = order.at(rank);
      return index === undefined ? undefined : sampleOf(index);
    },
    *[Symbol.iterator]() {
      for (const index of order) yield sampleOf(index);
    },
  };
}

/** By nearest rank, of samples in ascending order. */
export function rankOf(sorted: Iterable<Omit<Sample, 'row'>>, share: number): number | undefined {
  // In floating point, 0.07 * 100 is a little over 7, which would round up to the next rank.
  let left = share * totalWeight(sorted) * (1 - 1e-12);
  for (const { value, weight } of sorted) {
    left -= weight;
    if (left <= 0) return value;
  }
  return undefined;
}

export function percentilesOfSorted(sorted: Samples): Percentiles {
  return { p50: rankOf(sorted, 0.5), p90: rankOf(sorted, 0.9), p99: rankOf(sorted, 0.99), max: sorted.at(-1)?.value };
}

export function percentilesOf(rows: readonly RequestRow[], measure: Measure): Percentiles {
  if (rows.some((row) => weightOf(row) !== 1)) return percentilesOfSorted(ascendingSamplesOf(rows, measure));
  // Bare numbers sort several times as fast.
  const all = new Float64Array(rows.length);
  let count = 0;
  for (const row of rows) {
    const value = measure(row);
    if (value !== undefined) all[count++] = value;
  }
  return percentilesOfNumbers(all.subarray(0, count));
}

export function percentilesOfNumbers(numbers: ArrayLike<number>): Percentiles {
  const values = Float64Array.from(numbers).sort();
  const at = (share: number): number | undefined => values[Math.ceil(share * values.length * (1 - 1e-12)) - 1];
  return { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1) };
}

export function meanOf(rows: readonly RequestRow[], measure: Measure): number | undefined {
  let [total, weight] = [0, 0];
  for (const row of rows) {
    const value = measure(row);
    if (value === undefined) continue;
    total += value * weightOf(row);
    weight += weightOf(row);
  }
  return weight > 0 ? total / weight : undefined;
}

export function groupBy<Item, Key>(items: readonly Item[], keyOf: (item: Item) => Key | undefined): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (key === undefined) continue;
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
