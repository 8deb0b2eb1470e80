import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { freePort } from '../../../tests/kit/ports.ts';
import { httpGet } from './http-get.ts';
import { pauseMs, poll } from './poll.ts';

afterEach(() => void vi.useRealTimers());

test.each([
  ['a quick scrape keeps the interval', 2, 2, 0, 248],
  ['one stall is followed by as long a rest', 600, 2, 0, 600],
  ['a costly page gets a tenth of the time', 150, 150, 0, 1350],
  ['one quick scrape restores the interval', 2, 900, 0, 248],
  ['failures double the pause', 1, 1, 3, 2000],
  ['no pause passes 5 s', 4000, 4000, 9999, 5000],
])('%s', (_, tookMs, previousTookMs, failures, expected) => {
  expect(pauseMs({ intervalMs: 250, tookMs, previousTookMs, failures })).toBe(expected);
});

test('attempts never overlap, and none follows stop()', async () => {
  vi.useFakeTimers();
  let finish = (): void => {};
  const attempt = vi.fn(async () => {
    await new Promise<void>((resolve) => {
      finish = resolve;
    });
    return { status: { ok: true, message: '' }, sample: 1 };
  });
  const listener = vi.fn();
  const watch = poll({ intervalMs: 10, attempt, onSample: listener, onStatus: listener });
  await vi.advanceTimersByTimeAsync(60_000);
  watch.stop();
  finish();
  await vi.advanceTimersByTimeAsync(60_000);
  expect(attempt).toHaveBeenCalledTimes(1);
  expect(listener).not.toHaveBeenCalled();
});

test.each([
  ['port', undefined],
  ['Unix socket', join(tmpdir(), 'tokenwait-no-such.sock')],
])('a server whose %s is closed is tried at the usual interval, so that its restart is seen', async (_, socketPath) => {
  const url = new URL(`http://127.0.0.1:${await freePort()}/metrics`);
  const options = { subject: 'vLLM', timeoutMs: 5000, maxMebibytes: 1, socketPath };
  const failure = await httpGet(url, options).catch((error) => error);
  vi.useFakeTimers();
  const attempt = vi.fn().mockRejectedValue(failure);
  const watch = poll({ intervalMs: 250, attempt, onSample: vi.fn(), onStatus: vi.fn() });
  await vi.advanceTimersByTimeAsync(10_000);
  watch.stop();
  expect(attempt).toHaveBeenCalledTimes(41);
});
