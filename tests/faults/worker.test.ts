import { mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { call, get, STREAM } from '../kit/client.ts';
import { mockCollector, runProxy } from '../kit/command.ts';
import { isRequest, setUp } from '../kit/proxy.ts';
import { SSE, streamOf } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { HELLO, mockVllm, streams } from '../kit/servers.ts';

const ANSWER = streamOf('chat', [...'abcdefghij']);
const SHOWN = ANSWER.filter((event) => !event.includes('"usage"')).join('');

test.each(['exits', 'throws', 'hangs'])(
  'when the worker %s under load, no stream notices, observing resumes, and every request is accounted for',
  { timeout: 120_000 },
  async (fault) => {
    const [vllm, collector] = [
      await mockVllm(streams(...ANSWER.flatMap((event) => [event, 20]))),
      await mockCollector(),
    ];
    const proxy = await runProxy(['--upstream', vllm.url, '--otlp-endpoint', collector.url], {
      NODE_OPTIONS: `--import=${new URL('break-worker.mjs', import.meta.url)}`,
      WORKER_FAULT: fault,
    });
    const status = async () => JSON.parse((await get(proxy.adminUrl, '/status')).text);
    const replies = [];
    let loaded = true;
    const clients = Array.from({ length: 20 }, async () => {
      while (loaded) replies.push(await call(proxy.url, STREAM).reply);
    });
    await collector.spans.find(isRequest);

    proxy.child.kill('SIGUSR2');
    const before = replies.length;
    await vi.waitUntil(() => replies.length > before + 20, 30_000);
    expect((await get(proxy.adminUrl, '/healthz')).status).toBe(200);
    // Those streams did not wait for a hung worker to be noticed.
    if (fault === 'hangs') expect(proxy.stderr.items.join()).not.toContain('worker');
    await proxy.stderr.find((line) => line.startsWith('The worker thread'));
    await vi.waitUntil(async () => (await status()).workerRestarts === 1, 30_000);
    const traceId = 'ab'.repeat(16);
    await call(proxy.url, STREAM, { headers: { traceparent: `00-${traceId}-${'cd'.repeat(8)}-01` } }).reply;
    const span = await collector.spans.find((each) => isRequest(each) && each.spanContext().traceId === traceId);
    expect(span.attributes).toMatchObject({ 'tokenwait.outcome': 'ok', 'gen_ai.usage.output_tokens': 10 });

    loaded = false;
    await Promise.all(clients);
    expect(replies.filter(({ status, whole, text }) => status !== 200 || !whole || text !== SHOWN)).toEqual([]);
    const settled = await vi.waitUntil(async () => {
      const now = await status();
      const { exportedRequests, droppedRequests } = now.exporters.otlp;
      return exportedRequests + droppedRequests + now.unobservedRequests >= replies.length + 1 && now;
    }, 60_000);
    const { exportedRequests, droppedRequests } = settled.exporters.otlp;
    expect(exportedRequests + droppedRequests + settled.unobservedRequests).toBe(replies.length + 1);
    expect(settled).toMatchObject({ requestsEnded: replies.length + 1, workerRestarts: 1, internalErrors: 0 });
    expect(settled.unobservedRequests).toBeGreaterThan(0);
    expect(collector.spans.items.filter(isRequest).length).toBeGreaterThanOrEqual(exportedRequests);
    expect((await get(proxy.adminUrl, '/metrics')).text).toContain(
      `\ntokenwait_unobserved_requests_total ${settled.unobservedRequests}\n`,
    );
    expect([await proxy.stop(), proxy.stderr.items.join()]).toEqual([0, expect.not.stringContaining('secret')]);
  },
);

test('a new worker that cannot open the record file says so, and observes all the same', async () => {
  const [vllm, folder] = [await mockVllm(streams(...HELLO)), mkdtempSync(join(scratch(), 'record'))];
  const proxy = await runProxy(['--upstream', vllm.url, '--record', join(folder, 'spans')], {
    NODE_OPTIONS: `--import=${new URL('break-worker.mjs', import.meta.url)}`,
    WORKER_FAULT: 'exits',
  });
  rmSync(folder, { recursive: true });
  proxy.child.kill('SIGUSR2');
  await proxy.stderr.find((line) => /^WARNING: --record: .* Nothing is recorded/.test(line));
  await call(proxy.url, STREAM).reply;
  expect((await get(proxy.adminUrl, '/metrics')).text).toMatch(/^tokenwait_requests_total.*"ok"} 1$/m);
});

test('a worker that is behind does not take its own delay for the wait of a request', async () => {
  const { proxy } = await setUp(({ response }) => response.writeHead(200, SSE).flushHeaders());
  const sentAt = performance.now();
  await proxy.call(STREAM).head;
  const [resume, asked] = [proxy.pauseWorker(), get(proxy.adminUrl, '/api/now')];
  await get(proxy.adminUrl, '/status');
  const resumedAt = performance.now();
  resume();
  // `/status` waited a second for the worker, and the question about now was asked at its start.
  expect(JSON.parse((await asked).text).waiting[0].seconds).toBeLessThan((resumedAt - sentAt) / 1000 - 0.5);
});

test('a worker that falls behind costs whole requests their spans, which is counted, and no traffic', async () => {
  const { vllm, proxy } = await setUp(undefined, { maxQueuedBytes: 100_000 });
  const answer = async (events: string[]) => {
    const { reply } = proxy.call(STREAM);
    await streams(...events)(await vllm.requests.next());
    expect((await reply).text).toBe(events.filter((event) => !event.includes('"usage"')).join(''));
  };
  const open = proxy.call(STREAM);
  const { response } = await vllm.requests.next();
  response.writeHead(200, SSE).write(HELLO.slice(0, 2).join(''));
  await open.received('Hel');
  await answer(HELLO);

  const resume = proxy.pauseWorker();
  // This one fills the queue, and is lost on the way. The next is never let in. The one that is open loses nothing.
  await answer(streamOf('chat', Array(100).fill('x'.repeat(10_000))));
  await answer(HELLO);
  expect(proxy.status()).toMatchObject({
    unobservedRequests: 2,
    workerQueuedBytes: expect.toSatisfy((bytes) => bytes < 500_000),
  });
  resume();
  await vi.waitUntil(() => proxy.status().workerQueuedBytes < 1000, 20_000);
  response.end(HELLO.slice(2).join(''));
  await open.reply;
  await answer(HELLO);

  expect((await proxy.traces()).map(({ attributes }) => attributes['gen_ai.usage.output_tokens'])).toEqual([2, 2, 2]);
  expect(proxy.status()).toMatchObject({
    requestsEnded: 5,
    unobservedRequests: 2,
    exporters: { memory: { exportedRequests: 3 } },
  });
});
