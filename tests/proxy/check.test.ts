import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { startEngine } from '@tokenwait/sim';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { tryRecordFile } from '../../packages/cli/src/check/record.ts';
import { get, STREAM } from '../kit/client.ts';
import { finished, mockCollector, runProxy } from '../kit/command.ts';
import { proxyTo, setUp } from '../kit/proxy.ts';
import { METRICS, streamOf } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { closedPort, HELLO, listen, mockVllm, replies, streams } from '../kit/servers.ts';

const COMPLETION = { choices: [{ text: 'a' }], usage: { prompt_tokens: 1, completion_tokens: 1 } };
const byLink = (findings) => Object.fromEntries(findings.map((each) => [each.link, each]));
const statusOf = async (proxy) => byLink(JSON.parse((await get(proxy.adminUrl, '/status')).text).findings);
const naming = (state, text) => ({ state, remedy: expect.stringContaining(text), impact: expect.any(String) });

/** With no admin port to ask, unless `flags` name one. */
async function check(flags, env) {
  const { code, out, error } = await finished(['check', '--admin-port', '0', '--json', ...flags], env);
  expect(error).toBe('');
  const { ok, findings } = JSON.parse(out);
  expect(code).toBe(ok ? 0 : 1);
  return { code, out, findings, links: byLink(findings) };
}

async function engineOf(options) {
  const engine = await startEngine(options);
  onTestFinished(engine.close);
  return engine;
}

describe('tokenwait check', () => {
  test('finds every link whole beside a running proxy, with one token and one span, in the words of /status', async () => {
    const [engine, collector, record] = [await engineOf(), await mockCollector(), join(scratch(), 'spans.jsonl')];
    const flags = ['--upstream', engine.url, '--gpu-metrics', engine.gpuMetricsUrl, '--otlp-endpoint', collector.url];
    flags.push('--record', record, '--admin-token', 'pässword');
    const proxy = await runProxy(flags);
    await proxy.stderr.until((lines) => lines.filter((line) => /: Reading|serving/.test(line)).length === 3);
    const ports = ['--port', new URL(proxy.url).port, '--admin-port', new URL(proxy.adminUrl).port];
    const { code, links } = await check([...flags, ...ports]);

    expect([code, ...Object.values(links).map(({ link, state }) => `${link} ${state}`)]).toEqual([
      0,
      ...'proxy vllm request timings cached_tokens metrics gpu collector record'.split(' ').map((link) => `${link} ok`),
    ]);
    expect((await get(engine.url, '/metrics')).text).toMatch(/^vllm:generation_tokens_total\{.*\} 1\.0$/m);
    expect(collector.spans.items).toHaveLength(1);
    expect(links.collector.found).toContain(collector.spans.items[0].spanContext().traceId);
    expect(statSync(record).size).toBe(0);
    const headers = { authorization: `Basic ${Buffer.from(':pässword').toString('base64')}` };
    const { findings } = await (await fetch(`${proxy.adminUrl}/status`, { headers })).json();
    expect(findings).toEqual(expect.arrayContaining([links.vllm, links.metrics, links.gpu]));
  });

  test('names the flag for each gap and what is lost without it, and exits with 0', async () => {
    const flags = ['--upstream', (await engineOf({ timings: false })).url, '--ttft-target', 'typo=1s'];
    const { code, links } = await check([...flags, '--admin-port', new URL(await closedPort()).port], {
      OTEL_BSP_SCHEDULE_DELAY: '1',
    });
    expect(code).toBe(0);
    expect(links).toMatchObject({
      settings: { state: 'gap', found: expect.stringContaining('OTEL_BSP_SCHEDULE_DELAY') },
      proxy: naming('gap', '--admin-port'),
      timings: naming('gap', '--enable-per-request-metrics'),
      cached_tokens: naming('gap', '--enable-prompt-tokens-details'),
      gpu: naming('gap', '--gpu-metrics'),
      collector: naming('gap', 'OTEL_EXPORTER_OTLP_ENDPOINT'),
      record: naming('gap', '--record'),
      targets: naming('gap', '--ttft-target'),
    });
  });

  test('reports every broken link in one run, by replica, and exits with 1', async () => {
    const [engine, dead] = [await engineOf(), await closedPort()];
    const collector = await listen(http.createServer((_, response) => response.writeHead(401).end()));
    const { code, out } = await finished([
      ...['check', '--admin-port', '0', '--upstream', `${engine.url},${dead}`, '--replica', 'a,b'],
      ...['--gpu-metrics', `${dead},none`, '--otlp-endpoint', collector, '--record', join(scratch(), 'no', 'file')],
    ]);
    expect([code, ...out.match(/(?<=^BROKEN +)\w[^:]*/gm)]).toEqual([
      1,
      'vLLM (b)',
      "vLLM's metrics (b)",
      'GPU (a)',
      'Collector',
      'Record file',
    ]);
    expect(out).toMatch(/^BROKEN +Collector: .*HTTP 401.*OTEL_EXPORTER_OTLP_HEADERS.*\n +impact: .+\n +remedy: .+/m);
    expect(out).toMatch(/^ok +Test request \(a\)/m);
  });

  test('exits with 1 where the proxy would ignore a flag, and so lose a link', async () => {
    const { url, gpuMetricsUrl } = await engineOf();
    const { code, links } = await check(['--upstream', url, '--gpu-metrics', `${gpuMetricsUrl},${gpuMetricsUrl}`]);
    expect([code, links.settings.found]).toEqual([1, expect.stringContaining('--gpu-metrics: 2 given')]);
  });

  test.each([
    ['no upstream', []],
    ['a value that the proxy would only warn of', ['--upstream', 'UP', '--sample-rate', 'most']],
    ['an unknown flag', ['--upstream', 'UP', '--upstraem']],
  ])('exits with 2 for %s', async (_, flags) => {
    const url = await closedPort();
    const { code, out } = await finished([
      'check',
      '--admin-port',
      '0',
      ...flags.map((each) => each.replace('UP', url)),
    ]);
    expect([code, out]).toEqual([2, '']);
  });

  test("uses vLLM's key, says when it lacks it or it is wrong, and never shows it", async () => {
    const vllm = await mockVllm((seen) => {
      const { authorization } = seen.request.headers;
      return (authorization === 'Bearer right-key' ? replies(COMPLETION) : replies({ error: authorization }, 401))(
        seen,
      );
    });
    const runs = await Promise.all(
      ['', 'wrong-key', 'right-key'].map((key) => check(['--upstream', vllm.url], { VLLM_API_KEY: key })),
    );
    expect(runs.map(({ links }) => links.request)).toMatchObject([
      naming('gap', 'VLLM_API_KEY'),
      naming('broken', 'VLLM_API_KEY'),
      { state: 'ok' },
    ]);
    expect(runs.map(({ out }) => out).join()).not.toMatch(/(right|wrong)-key/);
  });

  test.each([
    [
      'has no chat template',
      (seen) => (seen.request.url.includes('chat') ? replies({}, 400) : replies(COMPLETION))(seen),
      'ok',
    ],
    ['only embeds', replies({}, 404), 'gap'],
    ['has a dead engine', replies({}, 500), 'broken'],
    ['is a web site', ({ response }) => response.end('<html>'), 'broken'],
    ['hangs', () => {}, 'broken'],
  ])('judges the test request to a server that %s', async (_, answer, state) => {
    const { links } = await check(['--upstream', (await mockVllm(answer)).url, '--headers-timeout', '1s']);
    expect(links.request.state).toBe(state);
  });

  test("adds what only a running proxy's traffic shows, and nothing of a proxy with other upstreams", async () => {
    const { vllm, proxy } = await setUp(streams(...HELLO.filter((event) => !event.includes('"usage"'))), {
      injectUsage: false,
    });
    await proxy.call(STREAM).reply;
    await proxy.log.find((line) => line.includes('no usage event'));
    const flags = ['--upstream', vllm.url, '--admin-port', new URL(proxy.adminUrl).port, '--replica'];
    const [same, other] = await Promise.all(['r0', 'other'].map((name) => check([...flags, name])));
    expect(same.links).toMatchObject({
      proxy: { state: 'ok' },
      usage: { remedy: expect.stringContaining('--inject-usage') },
    });
    expect([other.links.proxy.state, other.links.usage]).toEqual(['gap', undefined]);
  });
});

describe('the trial of a record file', () => {
  test('leaves a file as it is, even one that ends in half a line, and makes none', async () => {
    const folder = scratch();
    const path = join(folder, 'spans.jsonl');
    writeFileSync(path, '{"half":');
    const { mtimeMs } = statSync(path);
    for (const each of [path, join(folder, 'new.jsonl')]) expect((await tryRecordFile(each)).ok).toBe(true);
    expect([readdirSync(folder), readFileSync(path, 'utf8'), statSync(path).mtimeMs]).toEqual([
      ['spans.jsonl'],
      '{"half":',
      mtimeMs,
    ]);
  });

  test('does not wait on a named pipe, and refuses a folder and a full device', async () => {
    const folder = scratch();
    execFileSync('mkfifo', [join(folder, 'pipe')]);
    expect(await Promise.all([join(folder, 'pipe'), folder, '/dev/full'].map(tryRecordFile))).toMatchObject([
      { ok: true },
      { ok: false, message: expect.stringContaining('it is a folder') },
      { ok: false, message: expect.stringMatching(/disk is full/) },
    ]);
  });
});

describe('/status', () => {
  test('follows vLLM as it goes and comes back without a flag, and the page gets the same findings', async () => {
    let events = streamOf('chat', ['a'], METRICS);
    const vllm = await mockVllm((seen) => streams(40, ...events)(seen));
    const proxy = await proxyTo([vllm.url]);
    const shows = (links) => vi.waitFor(async () => expect(await statusOf(proxy)).toMatchObject(links), 20_000);
    await proxy.call(STREAM).reply;
    await shows({ vllm: { state: 'ok' }, timings: { state: 'ok' }, metrics: naming('broken', '--disable-log-stats') });

    const refuse = (socket) => socket.destroy();
    vllm.server.on('connection', refuse).closeAllConnections();
    await shows({ vllm: naming('broken', '--upstream') });
    vllm.server.off('connection', refuse);
    events = HELLO;
    await vllm.showMetrics('vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n');
    await proxy.call(STREAM).reply;
    await shows({
      vllm: { state: 'ok' },
      metrics: { state: 'ok' },
      timings: naming('gap', '--enable-per-request-metrics'),
    });
    expect(byLink(JSON.parse((await get(proxy.adminUrl, '/api/now')).text).findings)).toEqual(await statusOf(proxy));
  });

  test('shows a dead collector and a record file that cannot be opened, before there is any traffic', async () => {
    const flags = ['--upstream', (await mockVllm()).url, '--otlp-endpoint', await closedPort(), '--record', scratch()];
    const proxy = await runProxy(flags);
    for (const start of ['otlp:', 'WARNING: --record']) await proxy.stderr.find((line) => line.startsWith(start));
    expect(await statusOf(proxy)).toMatchObject({
      collector: naming('broken', '--otlp-endpoint'),
      record: naming('broken', '--record'),
    });
  });
});
