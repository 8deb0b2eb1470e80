import { type RequestRow, type TimeRange, waitOf } from '@tokenwait/core';
import { isOffScale } from './rows.ts';

const SECOND_MS = 1000;
const MINUTE_MS = 60 * SECOND_MS;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;
const STEPS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND_MS, MINUTE_MS].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((times) => times * unit)),
  ...[1, 2, 3, 6, 12].map((times) => times * HOUR_MS),
];

export const clamp = (value: number, low: number, high: number): number => Math.min(Math.max(value, low), high);
export const shareOf = ({ from, to }: TimeRange, ms: number): number => (ms - from) / (to - from);

/** The smallest round number of milliseconds that is at least this. */
function roundStep(ms: number): number {
  return STEPS_MS.find((step) => step >= ms) ?? Math.ceil(ms / DAY_MS) * DAY_MS;
}

/** Round in local time. */
export function timeTicks({ from, to }: TimeRange, most: number): { step: number; ticks: number[] } {
  const step = roundStep((to - from) / most);
  const offset = new Date(from).getTimezoneOffset() * MINUTE_MS;
  const first = Math.ceil((from - offset) / step) * step + offset;
  return { step, ticks: Array.from({ length: Math.floor((to - first) / step) + 1 }, (_, at) => first + at * step) };
}

/** Over rows in order of start, or their last `lastMs`. The ends are round, so a live chart moves only now and then. */
export function windowOf(rows: readonly RequestRow[], lastMs = Number.POSITIVE_INFINITY): TimeRange {
  const last = rows.at(-1)?.startMs ?? 0;
  const first = Math.max(rows[0]?.startMs ?? 0, last - lastMs);
  const step = roundStep(Math.max(SECOND_MS, (last - first) / 40));
  return { from: Math.floor(first / step - 0.25) * step, to: Math.ceil(last / step + 0.25) * step };
}

/** The ends of a logarithmic axis of seconds. */
export interface WaitRange {
  low: number;
  high: number;
}

export function waitRangeOf(rows: readonly RequestRow[]): WaitRange {
  let [low, high] = [0.1, 0.5];
  for (const row of rows) {
    const wait = waitOf(row);
    if (wait !== undefined && !isOffScale(row)) [low, high] = [Math.min(low, wait), Math.max(high, wait)];
  }
  const quarterDecades = (seconds: number): number => Math.log10(seconds) * 4;
  return {
    low: 10 ** (Math.floor(quarterDecades(Math.max(low * 0.85, 0.001))) / 4),
    high: 10 ** (Math.ceil(quarterDecades(high * 1.3)) / 4),
  };
}

/** From 0 at the bottom to 1 at the top. */
export function heightOf({ low, high }: WaitRange, seconds: number): number {
  return clamp(Math.log(Math.max(seconds, low) / low) / Math.log(high / low), 0, 1);
}

export function waitTicks({ low, high }: WaitRange): number[] {
  const multiples = high / low > 2000 ? [1] : [1, 2, 5];
  return [0.001, 0.01, 0.1, 1, 10, 100, 1000, 10_000]
    .flatMap((decade) => multiples.map((times) => times * decade))
    .filter((tick) => tick >= low && tick <= high);
}
