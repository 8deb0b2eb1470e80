import { mkdirSync, rmSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { expect, inject, onTestFinished, test } from 'vitest';
import { call } from '../kit/client.ts';
import { finished, mockCollector } from '../kit/command.ts';
import { listen } from '../kit/servers.ts';
import { startProxy } from './helpers/proxy.ts';
import { MODEL } from './helpers/rig.ts';
import { duringTest, scratchFolder } from './helpers/tool.ts';

/** Passes requests on to `target`, but resets those whose path matches `cut`. The other tests need the rig whole. */
async function cableTo(target) {
  const cable = { url: '', cut: undefined };
  const server = http.createServer((request, response) => {
    if (cable.cut?.test(request.url)) return request.socket.destroy();
    const { method, headers } = request;
    const onward = http.request(new URL(request.url, target), { method, headers, agent: false }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    request.pipe(onward.on('error', () => response.destroy()));
  });
  cable.url = await listen(server);
  return cable;
}

test('with the proxy in the path, check finds each of six broken links, and names the remedy', async () => {
  const rig = inject('rig');
  const [vllm, gpu, otlp] = await Promise.all([rig.url, rig.gpuMetricsUrl, (await mockCollector()).url].map(cableTo));
  const folder = join(await scratchFolder(), 'records');
  mkdirSync(folder);
  const flags = ['--upstream', vllm.url, '--gpu-metrics', gpu.url, '--otlp-endpoint', otlp.url];
  flags.push('--record', join(folder, 'spans.jsonl'));
  const proxy = duringTest(await startProxy(flags));
  const body = { model: MODEL, messages: [{ role: 'user', content: 'Hi' }], max_tokens: 4, stream: true };
  const headers = { 'content-type': 'application/json' };
  expect((await call(proxy.url, body, { headers }).reply).status).toBe(200);

  const check = async (...more) => {
    const { code, out } = await finished([
      'check',
      ...flags,
      '--admin-port',
      new URL(proxy.adminUrl).port,
      '--json',
      ...more,
    ]);
    return { code, findings: JSON.parse(out).findings };
  };
  const brokenIn = (findings) =>
    Object.fromEntries(findings.flatMap(({ state, link, remedy }) => (state === 'broken' ? [[link, remedy]] : [])));
  const expectBroken = async (remedies, ...more) => {
    const { code, findings } = await check(...more);
    const expected = Object.entries(remedies).map(([link, text]) => [link, expect.stringContaining(text)]);
    expect([code, brokenIn(findings)]).toEqual([1, Object.fromEntries(expected)]);
  };

  const { code, findings } = await check();
  expect([code, findings.flatMap(({ state, link }) => (state === 'ok' ? link : []))]).toEqual([
    0,
    ['proxy', 'vllm', 'request', 'timings', 'cached_tokens', 'metrics', 'gpu', 'collector', 'record'],
  ]);

  for (const [cable, cut, remedies] of [
    [vllm, /^/, { vllm: '--upstream', metrics: '--upstream' }],
    [vllm, /^\/metrics/, { metrics: '--disable-log-stats' }],
    [gpu, /^/, { gpu: '--gpu-metrics' }],
    [otlp, /^/, { collector: 'OTEL_EXPORTER_OTLP_ENDPOINT' }],
  ]) {
    cable.cut = cut;
    await expectBroken(remedies);
    cable.cut = undefined;
  }

  rmSync(folder, { recursive: true });
  await expectBroken({ record: '--record' });
  mkdirSync(folder);

  // A step now takes a hundred times as long, while vLLM's API server answers as before.
  const slowDown = (factor) => fetch(`${rig.gpuMetricsUrl}?factor=${factor}`, { method: 'POST' });
  onTestFinished(async () => void (await slowDown(1)));
  await slowDown(100);
  await expectBroken({ request: "vLLM's log" }, '--headers-timeout', '200ms');
  await slowDown(1);
  expect((await check()).code).toBe(0);
});
