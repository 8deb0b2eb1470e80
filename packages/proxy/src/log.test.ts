import { expect, onTestFinished, test, vi } from 'vitest';
import { RepeatCounter } from './log.ts';

function setUp() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const lines = [];
  const { log } = new RepeatCounter((line, _level, repeats) => lines.push(repeats ? `${line} +${repeats}` : line));
  return { log, lines };
}

test('an hour of one failure a second takes a dozen lines, whose counts add up, and it is news again later', () => {
  const { log, lines } = setUp();
  for (let second = 0; second < 3600; second++) {
    log('down');
    vi.advanceTimersByTime(1000);
  }
  log('up');
  expect(lines.length).toBeLessThan(15);
  expect(lines.slice(1, -1).reduce((sum, line) => sum + Number(line.slice('down'.length)), 1)).toBe(3600);
  vi.advanceTimersByTime(1_200_000);
  log('down');
  expect(lines.slice(-2)).toEqual(['up', 'down']);
});

test('the log of a link that comes and goes ends on its present state', () => {
  const { log, lines } = setUp();
  for (const line of ['down', 'up', 'down', 'up', 'down']) log(line);
  vi.advanceTimersByTime(10_000);
  expect(lines).toEqual(['down', 'up', 'up +1', 'down +2']);
});
