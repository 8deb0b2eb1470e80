import { once } from 'node:events';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import type { ReadableSpan } from '@opentelemetry/sdk-trace-base';
import { describe, expect, test } from 'vitest';
import { readHistory } from '../../packages/cli/src/record-history.ts';
import { decodeProtobuf } from '../../packages/proxy/src/worker/otlp-schema.ts';
import { readableSpans } from '../../packages/proxy/src/worker/otlp-spans.ts';
import { failuresOf } from '../faults/load.ts';
import { ASK, call, dial, get, STREAM } from '../kit/client.ts';
import { finished, mockCollector, run, runProxy } from '../kit/command.ts';
import { elapse } from '../kit/inbox.ts';
import { isRequest } from '../kit/proxy.ts';
import { DONE, finish, METRICS, SSE, streamOf, text } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { type Answer, closedPort, HELLO, listen, mockVllm, replies, streams } from '../kit/servers.ts';
import { until } from '../kit/until.ts';

const hello = streams(...HELLO);
const opens: Answer = ({ response }) => response.writeHead(200, SSE).write(text('a'));
const outcomesOf = (spans: ReadableSpan[]): unknown[] =>
  spans.filter(isRequest).map(({ attributes }) => attributes['tokenwait.outcome']);
const spansIn = (lines: string): ReadableSpan[] =>
  lines
    .trimEnd()
    .split('\n')
    .flatMap((line) => readableSpans(JSON.parse(line)));

test('a burst of connections waits for a proxy that is busy, and none is lost', async () => {
  const limit = '/proc/sys/net/core/somaxconn';
  const burst = Math.min(800, existsSync(limit) ? Number(readFileSync(limit, 'utf8')) : 128);
  const proxy = await runProxy(['--upstream', (await mockVllm(replies({}))).url]);
  proxy.child.kill('SIGSTOP');
  const request = 'GET /health HTTP/1.1\r\nhost: proxy\r\nconnection: close\r\n\r\n';
  const clients = Array.from({ length: burst }, () => dial(proxy.url, request));
  await Promise.all(clients.map(({ socket }) => once(socket, 'connect')));
  proxy.child.kill('SIGCONT');
  const answers = await Promise.all(clients.map(({ all }) => all));
  expect(answers.filter((answer) => answer.startsWith('HTTP/1.1 200'))).toHaveLength(burst);
});

describe('SIGTERM', () => {
  async function midStream(args: string[] = [], signal: NodeJS.Signals = 'SIGTERM') {
    const [vllm, collector] = [await mockVllm(opens), await mockCollector()];
    const proxy = await runProxy(['--upstream', vllm.url, '--otlp-endpoint', collector.url, ...args]);
    expect((await get(proxy.adminUrl, '/readyz')).status).toBe(200);
    const client = call(proxy.url, STREAM);
    await client.received(text('a'));
    proxy.child.kill(signal);
    await proxy.stderr.find((line) => line.startsWith('Waiting for 1 open request'));
    return { proxy, client, collector, seen: await vllm.requests.next() };
  }

  test.each(['SIGTERM', 'SIGHUP'])(
    'as %s fails readiness, lets a stream finish, and flushes its span',
    async (signal) => {
      const { proxy, client, collector, seen } = await midStream([], signal);
      expect((await get(proxy.adminUrl, '/readyz')).status).toBe(503);
      expect((await get(proxy.adminUrl, '/healthz')).status).toBe(200);
      expect(JSON.parse((await get(proxy.adminUrl, '/status')).text)).toMatchObject({ inFlight: 1 });
      seen.response.end(text('b') + finish() + DONE);
      expect(await client.reply).toMatchObject({ whole: true, text: text('a') + text('b') + finish() + DONE });
      expect([await proxy.exitCode, outcomesOf(collector.spans.items)]).toEqual([0, ['ok']]);
    },
  );

  test('cuts a stream at --drain-timeout, and still flushes its span', async () => {
    const { proxy, client, collector, seen } = await midStream(['--drain-timeout', '100ms']);
    expect(await client.reply).toMatchObject({ whole: false, text: text('a') });
    await seen.closed;
    expect([await proxy.exitCode, outcomesOf(collector.spans.items)]).toEqual([0, ['truncated']]);
    expect(collector.spans.items.find(isRequest)?.attributes['error.type']).toBe('drain_timeout');
  });

  test('sent again cuts at once', async () => {
    const { proxy, client, collector } = await midStream();
    // A quicker repeat is taken for the same signal, passed on by npm.
    await elapse(600);
    expect([await proxy.stop(), (await client.reply).whole]).toEqual([0, false]);
    expect(outcomesOf(collector.spans.items)).toEqual(['truncated']);
  });

  test('resets no connection that waits to be accepted, and answers once more on one that is idle', async () => {
    const proxy = await runProxy(['--upstream', (await mockVllm(replies({}))).url]);
    const request = 'GET /health HTTP/1.1\r\nhost: proxy\r\n\r\n';
    const idle = dial(proxy.url, request);
    await once(idle.socket, 'data');
    proxy.child.kill('SIGSTOP');
    const waiting = Array.from({ length: 50 }, () => dial(proxy.url, request));
    await Promise.all(waiting.map(({ socket }) => once(socket, 'connect')));
    for (const signal of ['SIGTERM', 'SIGCONT'] as const) proxy.child.kill(signal);
    await until('the port to close', async () => (await get(proxy.url, '/health')).status === undefined);
    idle.socket.write(request);
    expect(await idle.all).toMatch(/^HTTP\/1.1 200.*keep-alive.*HTTP\/1.1 200.*Connection: close/s);
    for (const { all } of waiting) expect(await all).toMatch(/^HTTP\/1.1 200/);
    expect(await proxy.exitCode).toBe(0);
  });

  test('gives up on a collector that takes 3 s a batch, and counts what is lost', async () => {
    let acknowledged = 0;
    const collector = http.createServer(async (request, response) => {
      const spans = readableSpans(decodeProtobuf(await buffer(request)));
      await elapse(3000);
      if (!request.socket.destroyed) acknowledged += spans.filter(isRequest).length;
      response.end();
    });
    const vllm = await mockVllm(streams(...streamOf('chat', ['a'], METRICS)));
    const proxy = await runProxy(['--upstream', vllm.url, '--otlp-endpoint', await listen(collector)]);
    expect(await failuresOf(proxy.url, 200)).toEqual([]);
    expect(await proxy.stop()).toBe(0);
    const lost = Number(/^otlp: the spans of (\d+) requests/.exec(proxy.stderr.items.at(-1) ?? '')?.[1]);
    // The batch that was under way counts as lost, whatever became of it.
    expect([lost > 100, lost + acknowledged]).toEqual([true, expect.toSatisfy((sum) => sum >= 200 && sum <= 210)]);
  });
});

describe('the process outlives', { timeout: 120_000 }, () => {
  async function inWaves(start: () => Promise<unknown>): Promise<unknown[]> {
    const results: unknown[] = [];
    while (results.length < 500) results.push(...(await Promise.all(Array.from({ length: 50 }, start))));
    return results;
  }

  test('500 clients that leave as the headers arrive, and another stream carries on', async () => {
    const [vllm, file] = [await mockVllm(opens), join(scratch(), 'spans.jsonl')];
    const proxy = await runProxy(['--upstream', vllm.url, '--record', file]);
    const bystander = call(proxy.url, STREAM);
    const { response } = await vllm.requests.next();
    await inWaves(() => {
      const client = call(proxy.url, STREAM);
      return client.head.then(client.hangUp);
    });
    await Promise.all(vllm.requests.items.slice(1).map(({ closed }) => closed));
    response.end(finish() + DONE);
    expect(await bystander.reply).toMatchObject({ whole: true, text: text('a') + finish() + DONE });
    expect(await proxy.stop()).toBe(0);
    expect(outcomesOf(spansIn(readFileSync(file, 'utf8'))).sort()).toEqual([...Array(500).fill('client_closed'), 'ok']);
  });

  test('500 requests to a closed port, each with one answer and one span', async () => {
    const file = join(scratch(), 'spans.jsonl');
    const proxy = await runProxy(['--upstream', await closedPort(), '--record', file]);
    const codes = await inWaves(async () => JSON.parse((await call(proxy.url, STREAM).reply).text).error.code);
    expect(codes).toEqual(Array(500).fill('upstream_unreachable'));
    expect(await proxy.stop()).toBe(0);
    expect(outcomesOf(spansIn(readFileSync(file, 'utf8')))).toEqual(Array(500).fill('upstream_error'));
  });
});

test('--record appends, and half a last line takes no new span with it', async () => {
  const [vllm, file] = [await mockVllm(hello), join(scratch(), 'spans.jsonl')];
  writeFileSync(file, '{"resourceSpans":[{"reso');
  for (const _ of [1, 2]) {
    const proxy = await runProxy(['--upstream', vllm.url, '--record', file]);
    await call(proxy.url, STREAM).reply;
    await proxy.stop();
  }
  const [half, ...lines] = readFileSync(file, 'utf8').split('\n');
  expect([half, lines.at(-1)]).toEqual(['{"resourceSpans":[{"reso', '']);
  expect(outcomesOf(spansIn(lines.join('\n')))).toEqual(['ok', 'ok']);
});

test("after a restart, the page and explain have the record file's newest requests, marked as earlier", async () => {
  const [vllm, file] = [await mockVllm(hello), join(scratch(), 'spans.jsonl')];
  const flags = ['--upstream', vllm.url, '--record', file, '--max-record-size', '10kB'];
  const pageOf = async ({ adminUrl }) => JSON.parse((await get(adminUrl, '/api/requests')).text);
  const first = await runProxy(flags);
  await failuresOf(first.url, 30);
  await first.stop();
  const rows = await readHistory(file);
  // The bound cuts a line in two, and takes the newest.
  const fewer = await readHistory(file, statSync(file).size + 100);
  expect([rows.length, fewer.length < 30, fewer]).toEqual([30, true, rows.slice(-fewer.length)]);

  const second = await runProxy(flags);
  const { requests, startedMs } = await pageOf(second);
  expect(requests.filter(({ startMs, outcome }) => startMs < startedMs && outcome === 'ok')).toHaveLength(30);
  await call(second.url, STREAM).reply;
  const { out } = await finished(['explain', second.adminUrl, '--json']);
  expect([JSON.parse(out).requests, out]).toEqual([31, expect.stringContaining('30 requests from before its restart')]);
});

describe('with no OTLP endpoint', () => {
  test('a slow request gets one line, in which a name cannot move the cursor or forge another', async () => {
    const model = 'm\x1b[2J\r\nslow: forged\u202e\x9b';
    const events = streamOf('chat', ['a'], METRICS).map((event) => event.replace('"m"', JSON.stringify(model)));
    const vllm = await mockVllm(streams(40, ...events));
    const proxy = await runProxy(['--upstream', vllm.url, '--ttft-target', '10ms', '--replica', 'east']);
    const traceId = 'ab'.repeat(16);
    const headers = { traceparent: `00-${traceId}-${'cd'.repeat(8)}-01` };
    await call(proxy.url, { ...STREAM, model }, { headers }).reply;
    await proxy.stop();
    expect(proxy.stdout.items).toHaveLength(1);
    const [line = ''] = proxy.stdout.items;
    for (const part of ['TTFT', 'm\uFFFD[2J', 'east', traceId]) expect(line).toContain(part);
    expect(line).not.toMatch(/[\p{Cc}\u202e]/u);
  });

  test('a quick request gets none', async () => {
    const proxy = await runProxy(['--upstream', (await mockVllm(hello)).url, '--ttft-target', '1m']);
    await call(proxy.url, STREAM).reply;
    expect([await proxy.stop(), proxy.stdout.items]).toEqual([0, []]);
  });
});

describe('variables', () => {
  async function exported(envOf: (collector: string) => Record<string, string>) {
    const [vllm, collector] = [await mockVllm(hello), await mockCollector()];
    const upstream = `${vllm.url.replace('http://', '')}/v1/`;
    const proxy = await runProxy([], { TOKENWAIT_UPSTREAM: upstream, ...envOf(collector.url) });
    await call(proxy.url, STREAM).reply;
    await proxy.stop();
    expect((await vllm.requests.next()).request.url).toBe('/v1/chat/completions');
    return { proxy, request: collector.requests.items[0], span: collector.spans.items.find(isRequest) };
  }

  test("of OpenTelemetry's set the endpoint, headers and resource, and protobuf is the default", async () => {
    const { request, span, proxy } = await exported((url) => ({
      OTEL_EXPORTER_OTLP_ENDPOINT: `${url}/otlp/`,
      OTEL_EXPORTER_OTLP_HEADERS: 'x-key=hunter2',
      OTEL_SERVICE_NAME: 'front',
      OTEL_RESOURCE_ATTRIBUTES: 'team=llm',
      OTEL_TRACES_SAMPLER: 'always_off',
    }));
    expect(request?.url).toBe('/otlp/v1/traces');
    expect(request?.headers).toMatchObject({ 'content-type': 'application/x-protobuf', 'x-key': 'hunter2' });
    expect(span?.resource.attributes).toMatchObject({ 'service.name': 'front', team: 'llm' });
    expect(proxy.stderr.items.join('\n')).not.toContain('hunter2');
  });

  test('for traces win and are used as they stand, and a misspelt one of ours is pointed out', async () => {
    const { request, span, proxy } = await exported((url) => ({
      OTEL_EXPORTER_OTLP_ENDPOINT: `${url}/general`,
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: `${url}/exact`,
      OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
      TOKENWAIT_TTFT_TAGRET: '1s',
    }));
    expect([request?.url, request?.headers['content-type']]).toEqual(['/exact', 'application/json']);
    expect(span?.resource.attributes['service.name']).toBe('tokenwait');
    expect(proxy.stderr.items).toContainEqual(expect.stringContaining('TOKENWAIT_TTFT_TAGRET is not a setting'));
  });

  test.each([
    [{ OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT: '3' }, '/v1', 'sto'],
    [{ OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT: '3', OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT: '1' }, '/', 's'],
    [{ OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT: '-1' }, '/v1/chat/completions', 'stop'],
  ])('limit the length of attributes, but leave the verdict whole: %o', async (limits, path, reason) => {
    const { span } = await exported((url) => ({ OTEL_EXPORTER_OTLP_ENDPOINT: url, ...limits }));
    expect(span?.attributes).toMatchObject({
      'url.path': path,
      'http.route': path,
      'gen_ai.response.finish_reasons': [reason],
      'http.response.status_code': 200,
      'tokenwait.outcome': 'ok',
    });
  });

  test('can turn the export off', async () => {
    const { request } = await exported((url) => ({ OTEL_EXPORTER_OTLP_ENDPOINT: url, OTEL_SDK_DISABLED: 'true' }));
    expect(request).toBeUndefined();
  });
});

test('a bad start ends with status 2 and a message that says what would work', async () => {
  const vllm = await mockVllm(replies(ASK));
  const taken = new URL(await listen(net.createServer())).port;
  const good = ['--upstream', vllm.url, '--admin-port', '0'];
  const cases: [string[], RegExp][] = [
    [[], /^tokenwait: --upstream is missing. Try --upstream http:\/\/localhost:8000/],
    [
      [...good, '--port', 'x', '--idle-timeout', '500'],
      /2 problems:\n {2}--port: "x" .*\n {2}--idle-timeout: "500" .*500ms/,
    ],
    [[...good, '--port', taken], /another program has that port. Choose another with --host or --port/],
  ];
  for (const [args, message] of cases) {
    const command = run(['proxy', ...args]);
    expect(await command.exitCode).toBe(2);
    expect(command.stderr.items.join('\n')).toMatch(message);
    expect(command.stderr.items.join('\n')).not.toMatch(/^\s+at /m);
  }
});
