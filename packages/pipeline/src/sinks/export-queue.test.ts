import { ExportResultCode } from '@opentelemetry/core';
import type { ReadableSpan, SpanExporter } from '@opentelemetry/sdk-trace-base';
import fc from 'fast-check';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import type { ExportError } from './export-failure.ts';
import { ExportQueue, type Group, type QueueOptions } from './export-queue.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

type Mode = 'up' | 'down' | 'hangs' | 'refuses' | 'throws';

function start(options: QueueOptions = {}) {
  const receiver = { mode: 'up' as Mode, delayMs: 0, batches: [] as string[][] };
  const exporter: SpanExporter = {
    export(spans, done) {
      const { mode } = receiver;
      if (mode === 'throws') throw new TypeError('cannot encode');
      if (mode === 'hangs') return;
      if (mode === 'up') receiver.batches.push(spans.map(({ name }) => name));
      const error = Object.assign(new Error(), { code: mode === 'refuses' ? 400 : 'ECONNREFUSED' });
      const result = mode === 'up' ? { code: ExportResultCode.SUCCESS } : { code: ExportResultCode.FAILED, error };
      if (receiver.delayMs > 0) setTimeout(done, receiver.delayMs, result);
      else done(result);
    },
    shutdown: async () => {},
  };
  const queue = new ExportQueue(exporter, options, () => {});
  return { queue, receiver, names: (): string[] => [...new Set(receiver.batches.flat())] };
}

const group = (name: string, size = 7, notable = false, isRequest = true): Group => ({
  spans: Array(size).fill({ name } as ReadableSpan),
  isRequest,
  notable,
});

test('through any outages a request leaves whole and once, or is counted as dropped, within the bound', async () => {
  const add = fc.record({ size: fc.integer({ min: 1, max: 7 }), notable: fc.boolean(), isRequest: fc.boolean() });
  const modes = fc.constantFrom<Mode>('up', 'down', 'hangs', 'refuses', 'throws');
  const steps = fc.array(fc.oneof(fc.array(add, { maxLength: 20 }), modes, fc.nat(2000)), { size: 'medium' });
  await fc.assert(
    fc.asyncProperty(steps, fc.integer({ min: 1, max: 150 }), async (all, maxQueuedSpans) => {
      const { queue, receiver } = start({ maxQueuedSpans, exportTimeoutMs: 1000 });
      const added: Group[] = [];
      for (const step of all) {
        if (typeof step === 'string') receiver.mode = step;
        else if (typeof step === 'number') await vi.advanceTimersByTimeAsync(step);
        else {
          for (const { size, notable, isRequest } of step) {
            added.push(group(String(added.length), size, notable, isRequest));
            queue.add(added[added.length - 1]);
          }
        }
        expect(queue.counts.queuedSpans).toBeLessThanOrEqual(maxQueuedSpans);
      }
      await Promise.all([queue.shutdown(), vi.advanceTimersByTimeAsync(5000)]);

      const sent = receiver.batches.map((batch) => [...new Set(batch)].map((name) => added[Number(name)]));
      expect(receiver.batches).toEqual(
        sent.map((groups) => groups.flatMap(({ spans }) => spans.map(({ name }) => name))),
      );
      expect(receiver.batches.filter(({ length }) => length === 0 || length >= 64 + 7)).toEqual([]);
      const exported = new Set(sent.flat());
      const lost = added.filter((each) => !exported.has(each));
      expect(exported.size).toBe(sent.flat().length);
      expect(queue.counts).toMatchObject({
        queuedSpans: 0,
        exportedRequests: [...exported].filter(({ isRequest }) => isRequest).length,
        droppedRequests: lost.filter(({ isRequest }) => isRequest).length,
        droppedOtherSpans: lost.flatMap(({ isRequest, spans }) => (isRequest ? [] : spans)).length,
      });
    }),
    { seed: 1, numRuns: 60 },
  );
});

test.each<Mode>(['down', 'hangs'])('requests outlast 40 s in which the receiver %s, in order', async (mode) => {
  const { queue, receiver, names } = start();
  receiver.mode = mode;
  const all = Array.from({ length: 1000 }, (_, index) => String(index));
  for (const name of all) queue.add(group(name, 4));
  await vi.advanceTimersByTimeAsync(40_000);
  receiver.mode = 'up';
  await vi.advanceTimersByTimeAsync(40_000);
  expect(names()).toEqual(all);
  expect(queue.counts.failedExports).toBeLessThan(20);
});

test('a full queue drops its oldest ordinary requests before any notable one', async () => {
  const { queue, names } = start({ maxQueuedSpans: 21 });
  for (const name of ['slow 1', 'a', 'b', 'slow 2', 'c']) queue.add(group(name, 7, name.startsWith('slow')));
  await queue.flush();
  expect([names(), queue.counts.droppedRequests]).toEqual([['slow 1', 'slow 2', 'c'], 2]);
});

test.each<Mode>(['refuses', 'throws'])(
  'a batch on which the exporter %s does not block those behind it',
  async (mode) => {
    const { queue, receiver, names } = start();
    receiver.mode = mode;
    queue.add(group('bad'));
    await vi.advanceTimersByTimeAsync(200);
    receiver.mode = 'up';
    queue.add(group('good'));
    await queue.flush();
    expect([names(), queue.counts.droppedRequests]).toEqual([['good'], 1]);
  },
);

test('arrivals do not put off a full batch that is already due', () => {
  const { queue, names } = start();
  queue.add(group('full', 64));
  let exportedByThen: string[] = [];
  setTimeout(() => (exportedByThen = names()));
  queue.add(group('next'));
  vi.advanceTimersByTime(1);
  expect(exportedByThen).toEqual(['full']);
});

test('large spans of others are bounded by their size, leave in small batches, and push out no request', async () => {
  const { queue, receiver, names } = start();
  const attributes = { text: 'a'.repeat(2 ** 20) };
  queue.add(group('request'));
  for (let index = 0; index < 100; index++)
    queue.add({
      spans: [{ name: `${index}`, attributes } as unknown as ReadableSpan],
      isRequest: false,
      notable: false,
    });
  expect(queue.counts).toMatchObject({ queuedSpans: 7 + 31, droppedOtherSpans: 69, droppedRequests: 0 });
  await queue.flush();
  expect([receiver.batches.length, names().slice(-2)]).toEqual([32, ['99', 'request']]);
});

test('a receiver that takes 500 ms to answer keeps up with 50 requests a second', async () => {
  const { queue, receiver } = start({ maxQueuedSpans: 4096 });
  receiver.delayMs = 500;
  for (let second = 0; second < 120; second++) {
    for (let index = 0; index < 50; index++) queue.add(group('request'));
    await vi.advanceTimersByTimeAsync(1000);
  }
  expect(queue.counts.droppedRequests).toBe(0);
});

/** A queue whose exporter fails once with each of `errors`, and then takes everything. */
function failingWith(...errors: Partial<ExportError>[]) {
  const [attempts, statuses] = [[] as number[], [] as string[]];
  const exporter = {
    export(_spans, done) {
      attempts.push(performance.now());
      const error = errors.shift();
      done(error ? { code: 1, error: Object.assign(new Error('failed'), error) } : { code: 0 });
    },
    shutdown: vi.fn(async () => {}),
  };
  const queue = new ExportQueue(exporter, {}, ({ message }) => statuses.push(message));
  return { queue, attempts, statuses, exporter };
}

test('of all HTTP and gRPC statuses, a batch is sent again only for those that OTLP lists', async () => {
  const retried: number[] = [];
  for (let code = 1; code < 600; code = code === 16 ? 300 : code + 1) {
    const { queue } = failingWith({ code });
    queue.add(group('request'));
    await vi.advanceTimersByTimeAsync(1000);
    const { exportedRequests, droppedRequests } = queue.counts;
    expect(exportedRequests + droppedRequests).toBe(1);
    if (exportedRequests === 1) retried.push(code);
  }
  expect(retried).toEqual([1, 4, 10, 11, 14, 15, 429, 502, 503, 504]);
});

test.each([
  [12_000, 12_000],
  [1e12, 600_000],
])('asked to wait %i ms, it waits %i, through flushes and new arrivals', async (retryAfterMs, waitedMs) => {
  const { queue, attempts } = failingWith({ code: 429, retryAfterMs });
  queue.add(group('first'));
  await vi.advanceTimersByTimeAsync(1000);
  queue.add(group('full', 64));
  await queue.flush();
  await vi.advanceTimersByTimeAsync(waitedMs);
  expect([attempts[1] - attempts[0], queue.counts.exportedRequests]).toEqual([waitedMs, 2]);
});

test.each([
  ['a brief outage', [{ code: 503 }, { code: 503 }], [3], 0],
  ['a wait of 1 s', [{ code: 429, retryAfterMs: 1000 }], [2], 0],
  ['a wait of 12 s', [{ code: 429, retryAfterMs: 12_000 }], [1], 1],
  ['a dead receiver', Array(9).fill({ code: 'ECONNREFUSED' }), [4, 5], 1],
])('at shutdown, %s leaves the counts exact and the exporter closed', async (_, errors, tries, droppedRequests) => {
  const { queue, attempts, exporter } = failingWith(...errors);
  queue.add(group('request'));
  await Promise.all([queue.shutdown(), vi.advanceTimersByTimeAsync(2000)]);
  expect(attempts.length).toBeOneOf(tries);
  expect(queue.counts).toMatchObject({ droppedRequests, exportedRequests: 1 - droppedRequests });
  expect(exporter.shutdown).toHaveBeenCalledOnce();
});

test.each([
  [0, { exportedRequests: 3, droppedRequests: 0, droppedOtherSpans: 0, failedExports: 0 }],
  [2, { exportedRequests: 1, droppedRequests: 2, droppedOtherSpans: 0, failedExports: 1 }],
  [23, { exportedRequests: 0, droppedRequests: 3, droppedOtherSpans: 2, failedExports: 1 }],
])('%i rejected spans count as lost, and are not sent again', async (rejectedSpans, counts) => {
  const { queue, attempts } = failingWith({ rejectedSpans });
  for (const each of [group('a'), group('b'), group('c'), group('other', 2, false, false)]) queue.add(each);
  await vi.advanceTimersByTimeAsync(10_000);
  expect([attempts.length, queue.counts]).toEqual([1, { ...counts, rejectedSpans, queuedSpans: 0 }]);
});

test("a receiver's words are cut short, cannot forge a line, and are left out where they may quote a credential", async () => {
  const { queue, statuses } = failingWith(
    { code: 400, details: `a\nb${'c'.repeat(999)}` },
    { code: 16, details: 'hunter2' },
  );
  for (const name of ['a', 'b']) {
    queue.add(group(name));
    await queue.flush();
  }
  expect(statuses).toEqual([
    `cannot export: HTTP 400: "a b${'c'.repeat(197)}"`,
    'cannot export: gRPC UNAUTHENTICATED. Check the credentials in OTEL_EXPORTER_OTLP_HEADERS.',
  ]);
});

test('an outage over gRPC has one status, however often it is tried', async () => {
  const errors = [1, 2].map((second) => ({
    code: 14,
    details: `Failed to connect (2026-01-01T00:00:0${second}.000Z)`,
  }));
  const { queue, statuses } = failingWith(...errors);
  queue.add(group('request'));
  await vi.advanceTimersByTimeAsync(1000);
  expect([...new Set(statuses)]).toEqual(['cannot export: gRPC UNAVAILABLE: "Failed to connect"', 'exporting spans']);
});
