import { median } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { meanOf, weightOf } from './weighted.ts';

/** A time with no request open that is over both of these is a pause between test runs, and does not dilute the rate. */
const MIN_PAUSE_MS = 60_000;
const MIN_PAUSE_IN_MEDIAN_GAPS = 100;

/** Milliseconds since the epoch. As with `--since` and `--until`, `from` is part of it and `to` is not. */
export interface TimeRange {
  from: number;
  to: number;
}

/** Requests a second, of rows in time order. `hole` is a time range whose requests were taken out of them. */
export function rateOf(rows: readonly RequestRow[], hole?: TimeRange): number | undefined {
  const rowAt = (index: number): RequestRow => rows[index] as RequestRow;
  // The clock stands still during the hole.
  const timeAt = (index: number): number =>
    rowAt(index).startMs - (hole && rowAt(index).startMs >= hole.to ? hole.to - hole.from : 0);
  const gaps = new Float64Array(Math.max(0, rows.length - 1)).map((_, index) => timeAt(index + 1) - timeAt(index));
  const longest = Math.max(MIN_PAUSE_MS, MIN_PAUSE_IN_MEDIAN_GAPS * (median(gaps) ?? 0));
  let busyUntil = -Infinity;
  const activeMs = gaps.reduce((total, gap, index) => {
    busyUntil = Math.max(busyUntil, timeAt(index) + 1000 * rowAt(index).duration);
    return total + (timeAt(index + 1) - busyUntil <= longest ? gap : 0);
  }, 0);
  const arrivals = gaps.reduce((total, _, index) => total + weightOf(rowAt(index + 1)), 0);
  return activeMs > 0 ? (1000 * arrivals) / activeMs : undefined;
}

/** The cached share of all prompt tokens, where the engine counted them. */
export function cacheHitRatioOf(rows: readonly RequestRow[]): number | undefined {
  const cached = meanOf(rows, (row) => (row.inputTokens === undefined ? undefined : row.cachedTokens));
  const all = meanOf(rows, (row) => (row.cachedTokens === undefined ? undefined : row.inputTokens));
  return all && cached !== undefined ? Math.min(1, cached / all) : undefined;
}
