import { formatTime, plural } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';

export interface Query {
  sinceMs: number;
  untilMs: number;
  services: string[];
}

/** At 500 traces a search, this is far more than the most requests that are kept. */
const MAX_SEARCHES = 20_000;

/**
 * Neither Jaeger nor Tempo has paging, or says that a result was cut. So a window whose result is full is halved, down to
 * one unit of time. No half starts after `latestStart`. `search` resolves to whether it was full. Returns how many windows stayed so.
 */
export async function searchAll(
  from: number,
  to: number,
  search: (from: number, to: number) => Promise<boolean>,
  latestStart = Number.POSITIVE_INFINITY,
): Promise<number> {
  const windows = [[from, to]];
  let [cut, searches] = [0, 0];
  for (let window = windows.pop(); window; window = windows.pop()) {
    const [start, end] = window as [number, number];
    if (++searches > MAX_SEARCHES)
      throw new SourceError('20,000 searches did not cover the window. Take a shorter one, with --since and --until.');
    if (!(await search(start, end))) continue;
    const middle = Math.min(Math.floor((start + end) / 2), latestStart);
    if (middle <= start) cut++;
    else windows.push([middle, end], [start, middle]);
  }
  return cut;
}

export const windowText = ({ sinceMs, untilMs }: Query): string =>
  `from ${formatTime(sinceMs)} to ${formatTime(untilMs)}`;

export function cutGaps(cut: number, unit: string): string[] {
  const where = `${plural(cut, 'window')} of one ${unit}`;
  return cut > 0 ? [`In ${where} there were more traces than a search returns, so the rest are missing.`] : [];
}
