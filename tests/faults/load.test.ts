import http from 'node:http';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, test } from 'vitest';
import { STREAM } from '../kit/client.ts';
import { mockCollector, runProxy } from '../kit/command.ts';
import { elapse } from '../kit/inbox.ts';
import { proxyTo, setUp } from '../kit/proxy.ts';
import { METRICS, SSE, streamOf, text } from '../kit/replies.ts';
import { HELLO, listen, mockVllm, streams } from '../kit/servers.ts';
import { until } from '../kit/until.ts';
import { cpuSecondsOf, failuresOf, metricOf, statusOf } from './load.ts';

const timeout = 120_000;
const LAG = 'tokenwait_verdict_lag_seconds';

test('instant requests back to back are counted as they end, and sampling lets go of each', { timeout }, async () => {
  const [vllm, collector] = [await mockVllm(streams(streamOf('chat', ['a'], METRICS).join(''))), await mockCollector()];
  const flags = ['--otlp-endpoint', collector.url, '--sample-rate', '0.05', '--ttft-target', '1m', '--replica', 'r'];
  const proxy = await runProxy(['--upstream', vllm.url, ...flags]);
  expect(await failuresOf(proxy.url, 1500)).toEqual([]);
  expect(await metricOf(proxy, 'tokenwait_requests_total{replica="r",outcome="ok"}')).toBe(1500);
  await until('every decision', async () => {
    const { requestsSampledOut, exporters } = await statusOf(proxy);
    return requestsSampledOut + exporters.otlp.exportedRequests === 1500;
  });
});

test('under sampling, requests back to back do not pile up in the heap', { timeout }, async () => {
  const [from, to] = [3000, 6000];
  setFlagsFromString('--expose-gc');
  const collectGarbage = runInNewContext('gc');
  const events = streamOf('chat', ['a'], METRICS).join('');
  const heap: number[] = [];
  let served = 0;
  // The usual mock keeps every request. The heap is read in mid-load, since a backlog clears once the load ends.
  const vllm = http.createServer((request, response) => {
    if (request.method !== 'POST') return void response.writeHead(404).end();
    if ([from, to].includes(++served)) {
      collectGarbage();
      heap.push(process.memoryUsage().heapUsed);
    }
    request.resume().on('end', () => response.writeHead(200, SSE).end(events));
  });
  const exporters = { nowhere: { export: (_, done) => done({ code: 0 }), shutdown: async () => {} } };
  const proxy = await proxyTo([await listen(vllm)], { telemetry: { exporters, sampleRate: 0.05, ttftTarget: 60 } });
  expect(await failuresOf(proxy.url, to)).toEqual([]);
  // Bounded histories are still filling, at about 1 kB a request. A request that waits for its verdict holds 5 kB.
  expect((heap[1] - heap[0]) / (to - from)).toBeLessThan(2500);
});

test('the lag of the verdicts is a metric: it rises while one is due, and falls after', { timeout }, async () => {
  const { vllm, proxy } = await setUp();
  // The second may turn out to have blocked the first, so its verdict waits for that.
  const waiting = proxy.call(STREAM);
  const { response } = await vllm.requests.next();
  response.writeHead(200, SSE).flushHeaders();
  const { reply } = proxy.call(STREAM);
  await streams(...HELLO)(await vllm.requests.next());
  await reply;
  await elapse(300);
  const lag = await metricOf(proxy, LAG);
  expect(lag).toBeGreaterThanOrEqual(0.3);
  response.end(HELLO.join(''));
  await waiting.reply;
  await until('the verdicts', async () => (await metricOf(proxy, LAG)) < 0.3);
});

test('a token does not wait until a whole queue that left at once has been cancelled', { timeout }, async () => {
  // On the test's own event loop, so the order of things does not depend on which process the system runs.
  const { vllm, proxy } = await setUp(({ response }) => response.writeHead(200, SSE).flushHeaders());
  const bystander = proxy.call(STREAM);
  const { response } = await vllm.requests.next();
  const queue = Array.from({ length: 400 }, () => proxy.call(STREAM));
  await Promise.all([bystander, ...queue].map(({ head }) => head));

  for (const { hangUp } of queue) hangUp();
  const closings = vllm.requests.items.slice(1).map(({ closed }) => closed);
  await Promise.race(closings);
  response.write(text('a'));
  await bystander.received(text('a'));
  expect(proxy.status().inFlight).toBeGreaterThan(queue.length / 2);
  await Promise.all(closings);
});

test('a /metrics page of 7 MB costs the forwarding thread next to nothing', { timeout }, async () => {
  const vllm = await mockVllm();
  const proxy = await runProxy(['--upstream', vllm.url, '--scrape-interval', '10ms']);
  const before = cpuSecondsOf(proxy.child.pid);
  const rows = Array.from(
    { length: 120_000 },
    (_, row) => `vllm:num_requests_running{engine="0",model_name="${row}"} 1\n`,
  );
  await vllm.showMetrics(rows.join(''));
  const after = cpuSecondsOf(proxy.child.pid);
  expect(after.forwarding - before.forwarding).toBeLessThan((after.otherThreads - before.otherThreads) / 2);
});
