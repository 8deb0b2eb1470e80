import { formatSeconds } from '@tokenwait/core';

export interface Bar {
  name: string;
  /** Seconds from the start. By default, where the bar before it ends. */
  from?: number;
  seconds: number;
  note?: string;
}

const WIDTH = 40;
const MIN_NAME_WIDTH = 10;

/** One line for each bar. */
export function waterfall(bars: readonly Bar[]): string[] {
  const total = bars.reduce((end, bar) => (bar.from ?? end) + bar.seconds, 0) || 1;
  const nameWidth = Math.max(MIN_NAME_WIDTH, ...bars.map(({ name }) => name.length));
  let elapsed = 0;
  return bars.map(({ name, from: start = elapsed, seconds, note = '' }) => {
    const from = Math.min(WIDTH - 1, Math.round((start / total) * WIDTH));
    elapsed = start + seconds;
    const bar = '█'.repeat(Math.max(0, Math.min(WIDTH, Math.round((elapsed / total) * WIDTH)) - from)) || '▏';
    return `  ${name.padEnd(nameWidth)} ${formatSeconds(seconds).padStart(8)}  ${(' '.repeat(from) + bar).padEnd(WIDTH)}  ${note}`.trimEnd();
  });
}
