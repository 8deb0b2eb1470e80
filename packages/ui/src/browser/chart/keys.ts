import { hasFailed, type RequestRow, type TimeRange } from '@tokenwait/core';
import { between, isSame } from '../model/rows.ts';
import { clamp } from '../model/scales.ts';

/** The request that a key moves to, among rows in order of start. */
export function rowForKey(key: string, rows: readonly RequestRow[], picked?: RequestRow): RequestRow | undefined {
  const at = rows.findIndex((row) => isSame(row, picked));
  const isBefore = (row: RequestRow, index: number): boolean =>
    at >= 0 ? index < at : !picked || row.startMs < picked.startMs;
  const isAfter = (row: RequestRow, index: number): boolean =>
    at >= 0 ? index > at : !picked || row.startMs > picked.startMs;
  switch (key) {
    case 'ArrowLeft':
      return rows.findLast(isBefore);
    case 'ArrowRight':
      return rows.find(isAfter);
    case 'ArrowUp':
      return rows.findLast((row, index) => (row.slow || hasFailed(row)) && isBefore(row, index));
    case 'ArrowDown':
      return rows.find((row, index) => (row.slow || hasFailed(row)) && isAfter(row, index));
    case 'Home':
      return rows[0];
    case 'End':
      return rows.at(-1);
    default:
      return undefined;
  }
}

/** A key press moves an end by 2% of the window: fine enough to pick an incident, and quick to cross when held. */
const STEPS_PER_WINDOW = 50;

/** As text is selected: the anchor stays, and the other end moves one step. */
export function extended(
  selection: TimeRange | undefined,
  anchor: number,
  direction: 1 | -1,
  window: TimeRange,
): TimeRange {
  const end = !selection ? anchor : selection.from === anchor ? selection.to : selection.from;
  const step = Math.ceil((window.to - window.from) / STEPS_PER_WINDOW);
  return between(anchor, clamp(end + direction * step, window.from, window.to));
}
