import { type RequestRow, type TimeRange, waitOf } from '@tokenwait/core';
import { isOffScale } from '../model/rows.ts';
import { clamp, heightOf, shareOf, type WaitRange } from '../model/scales.ts';

/** In CSS pixels, from the top of the chart. */
export const FAILURES = { top: 0, height: 18 };
export const PLOT = { top: 22, bottom: 262 };
export const LANE = { top: 290, height: 22, pitch: 26 };

export interface Layout {
  width: number;
  height: number;
  left: number;
  right: number;
  window: TimeRange;
  range: WaitRange;
  x(ms: number): number;
  y(seconds: number): number;
  /** Where its mark is drawn. */
  yOf(row: RequestRow): number;
  /** In whole milliseconds, as the address holds them. */
  timeAt(x: number): number;
}

export function layoutOf(width: number, lanes: number, window: TimeRange, range: WaitRange): Layout {
  const [left, right] = [92, width - 46];
  const y = (seconds: number): number => PLOT.bottom - heightOf(range, seconds) * (PLOT.bottom - PLOT.top);
  return {
    width,
    height: LANE.top + lanes * LANE.pitch - 4,
    left,
    right,
    window,
    range,
    x: (ms) => left + shareOf(window, ms) * (right - left),
    y,
    yOf: (row) => (isOffScale(row) ? FAILURES.top + FAILURES.height / 2 : y(waitOf(row) ?? 0)),
    timeAt: (x) => Math.round(window.from + clamp((x - left) / (right - left), 0, 1) * (window.to - window.from)),
  };
}

/** A little more than a mark's width, so that a pointer need not hit it exactly. */
const REACH_PIXELS = 14;

/** The request whose mark is nearest to a point, if any is in reach. */
export function rowAt(rows: readonly RequestRow[], layout: Layout, x: number, y: number): RequestRow | undefined {
  const [from, to] = [layout.timeAt(x - REACH_PIXELS), layout.timeAt(x + REACH_PIXELS)];
  let nearest: RequestRow | undefined;
  let least = REACH_PIXELS;
  for (const row of rows) {
    if (row.startMs < from) continue;
    if (row.startMs > to) break;
    const distance = Math.hypot(layout.x(row.startMs) - x, layout.yOf(row) - y);
    if (distance < least) [nearest, least] = [row, distance];
  }
  return nearest;
}
