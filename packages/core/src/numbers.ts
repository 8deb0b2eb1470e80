export function clamp(value: number, low: number, high: number): number {
  return Math.min(Math.max(value, low), high);
}

export function sum(values: Iterable<number>): number {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

/** By nearest rank. */
export function quantile(values: ArrayLike<number>, share: number): number | undefined {
  return new Float64Array(values).sort()[Math.max(0, Math.ceil(share * values.length) - 1)];
}

export function median(values: ArrayLike<number>): number | undefined {
  return quantile(values, 0.5);
}

export function highest(values: Iterable<number | undefined>): number | undefined {
  return pick(values, Math.max);
}

export function lowest(values: Iterable<number | undefined>): number | undefined {
  return pick(values, Math.min);
}

function pick(values: Iterable<number | undefined>, choose: (a: number, b: number) => number): number | undefined {
  let chosen: number | undefined;
  for (const value of values) if (value !== undefined) chosen = choose(chosen ?? value, value);
  return chosen;
}

/** The largest first. */
export function largest<Key>(parts: Iterable<[Key, number]>): [Key, number][] {
  return [...parts].sort((a, b) => b[1] - a[1]);
}

export function formatCount(value: number): string {
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ',');
}

export function formatSeconds(seconds: number): string {
  return Math.abs(seconds) < 0.9995 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(2)} s`;
}
