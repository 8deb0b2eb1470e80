import { formatSeconds } from '@tokenwait/core';

export interface Bar {
  name: string;
  seconds: number;
  note?: string;
}

const WIDTH = 40;

/** One line for each bar, each starting where the one before it ends. */
export function waterfall(bars: readonly Bar[]): string[] {
  const total = bars.reduce((sum, bar) => sum + bar.seconds, 0) || 1;
  let elapsed = 0;
  return bars.map(({ name, seconds, note = '' }) => {
    const from = Math.min(WIDTH - 1, Math.round((elapsed / total) * WIDTH));
    elapsed += seconds;
    const bar = '█'.repeat(Math.max(0, Math.round((elapsed / total) * WIDTH) - from)) || '▏';
    return `  ${name.padEnd(10)} ${formatSeconds(seconds).padStart(8)}  ${(' '.repeat(from) + bar).padEnd(WIDTH)}  ${note}`.trimEnd();
  });
}
