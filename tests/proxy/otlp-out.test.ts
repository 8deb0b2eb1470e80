import http from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gunzipSync, gzipSync } from 'node:zlib';
import { failureOf } from '@tokenwait/pipeline';
import { type OtlpTarget, sendTestSpan } from '@tokenwait/proxy/worker';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { openSpanExporter } from '../../packages/proxy/src/worker/otlp-out/span-exporter.ts';
import { decodeProtobuf } from '../../packages/proxy/src/worker/otlp-schema.ts';
import { readableSpans } from '../../packages/proxy/src/worker/otlp-spans.ts';
import { call, get, STREAM } from '../kit/client.ts';
import { mockCollector, runProxy } from '../kit/command.ts';
import { Inbox } from '../kit/inbox.ts';
import { encode, grpcCollector, METRICS_PATH, retryInfo, TRACES } from '../kit/otlp.ts';
import { isRequest, setUp } from '../kit/proxy.ts';
import { scratch } from '../kit/scratch.ts';
import { closedPort, HELLO, listen, mockVllm, streams } from '../kit/servers.ts';

type HttpAnswer = [status: number, headers?: http.OutgoingHttpHeaders, body?: string | Buffer];

const PROTOBUF = { 'content-type': 'application/x-protobuf' };
const PARTIAL = { partialSuccess: { rejectedSpans: 3, errorMessage: 'too old' } };
const REJECTED = { rejectedSpans: 3, message: 'the receiver rejected some spans: "too old"' };
const ids = { traceId: 'ab'.repeat(16), spanId: 'cd'.repeat(8) };
const SPANS = readableSpans({ resourceSpans: [{ scopeSpans: [{ spans: Array(5).fill(ids) }] }] });

/** It gives these answers in turn, and then takes everything. */
async function httpCollector(...answers: HttpAnswer[]) {
  const requests = new Inbox<{ url?: string; atMs: number; body: Buffer }>();
  const server = http.createServer(async (request, response) => {
    requests.push({ url: request.url, body: await buffer(request), atMs: performance.now() });
    const [status, headers, body] = answers.shift() ?? [200];
    response.writeHead(status, headers).end(body);
  });
  return { url: await listen(server), requests };
}

/** What the export queue makes of one attempt. */
async function outcomeAt(target: OtlpTarget) {
  const exporter = await openSpanExporter(target);
  onTestFinished(() => exporter.shutdown());
  const { error } = await new Promise<{ error?: Error }>((resolve) => exporter.export(SPANS, resolve));
  return error && failureOf(error);
}

test.each<[string, HttpAnswer, object | undefined]>([
  ['an empty reply', [200], undefined],
  ['an empty partial success', [200, {}, '{"partialSuccess":{}}'], undefined],
  ['a plain OK', [202, {}, 'OK'], undefined],
  [
    'a partial success in JSON',
    [200, {}, '{"partialSuccess":{"rejectedSpans":"3","errorMessage":"too old"}}'],
    REJECTED,
  ],
  ['a partial success in protobuf', [200, PROTOBUF, encode('Response', PARTIAL)], REJECTED],
  ['the same, gzipped', [200, { 'content-encoding': 'gzip' }, gzipSync(encode('Response', PARTIAL))], REJECTED],
  [
    'more rejected than sent',
    [200, {}, '{"partialSuccess":{"rejectedSpans":99}}'],
    { rejectedSpans: 5, message: expect.any(String) },
  ],
  [
    'a warning',
    [200, {}, '{"partialSuccess":{"errorMessage":"old"}}'],
    { rejectedSpans: 0, message: expect.stringMatching(/warning: "old"/) },
  ],
  [
    'a login page',
    [200, { 'content-type': 'text/html' }, '<html>'],
    { message: expect.stringContaining('a web page') },
  ],
  ['a redirect', [308, { location: '/new' }], { message: expect.stringContaining('Redirects are not followed') }],
  ['a Status', [400, PROTOBUF, encode('Status', { code: 3, message: 'bad' })], { message: 'HTTP 400: "bad"' }],
  ['401', [401], { message: expect.stringContaining('OTEL_EXPORTER_OTLP_HEADERS') }],
  ['415', [415], { message: expect.stringContaining('OTEL_EXPORTER_OTLP_PROTOCOL') }],
  ['Retry-After in seconds', [429, { 'retry-after': '12' }], { retryAfterMs: 12_000, message: 'HTTP 429' }],
  [
    'Retry-After on a clock that is wrong',
    [503, { date: 'Mon, 01 Jan 2001 00:00:00 GMT', 'retry-after': 'Mon, 01 Jan 2001 00:00:30 GMT' }],
    { retryAfterMs: 30_000, message: 'HTTP 503' },
  ],
  ['Retry-After that is junk', [502, { 'retry-after': 'soon' }], { retryAfterMs: 0, message: 'HTTP 502' }],
])('over HTTP, %s is understood', async (_, answer, outcome) => {
  const { url } = await httpCollector(answer, answer);
  for (const protocol of ['http/protobuf', 'http/json'] as const)
    expect(await outcomeAt({ url, protocol })).toEqual(outcome);
});

test.each([
  ['success', Buffer.alloc(0), undefined],
  ['a partial success', encode('Response', PARTIAL), REJECTED],
  ['bad data', { code: 3, details: 'bad' }, { message: 'gRPC INVALID_ARGUMENT: "bad"' }],
  ['a message too large', { code: 8, details: 'large' }, { message: 'gRPC RESOURCE_EXHAUSTED: "large"' }],
  [
    'throttling',
    { code: 8, details: '', metadata: retryInfo(300, 5e8) },
    { retryAfterMs: 300_500, message: 'gRPC RESOURCE_EXHAUSTED' },
  ],
  ['an outage', { code: 14, details: '' }, { retryAfterMs: 0, message: 'gRPC UNAVAILABLE' }],
])('over gRPC, %s is understood', async (_, answer, outcome) => {
  expect(await outcomeAt({ url: (await grpcCollector(answer)).url, protocol: 'grpc' })).toEqual(outcome);
});

test('a receiver that never answers is tried again', async () => {
  vi.stubEnv('OTEL_EXPORTER_OTLP_TIMEOUT', '50');
  onTestFinished(() => void vi.unstubAllEnvs());
  const url = await listen(http.createServer());
  expect(await outcomeAt({ url, protocol: 'http/json' })).toEqual({ retryAfterMs: 0, message: 'no answer' });
});

test('through a throttle, a refusal and a partial success, every request is exported, sampled out or lost', async () => {
  const partial = encode('Response', { partialSuccess: { rejectedSpans: 1, errorMessage: 'too old' } });
  const { url, requests } = await httpCollector([429, { 'retry-after': '1' }], [401], [200, PROTOBUF, partial]);
  const otlp = await openSpanExporter({ url, protocol: 'http/protobuf' });
  const telemetry = { exporters: { otlp }, sampleRate: 0.5, ttftTarget: 60, decodeTarget: 0.01 };
  const { proxy } = await setUp(streams(...HELLO), { telemetry });
  for (let index = 1; index <= 80; index++)
    await proxy.call(STREAM, { headers: { traceparent: `00-${String(index).padStart(32, '0')}-${ids.spanId}-01` } })
      .reply;
  await requests.until((items) => items.length > 3);
  await proxy.close();

  const [throttled, refused, ...taken] = requests.items;
  const requestsIn = ({ body }): number => readableSpans(decodeProtobuf(body)).filter(isRequest).length;
  const { requestsEnded, requestsSampledOut, exporters } = proxy.status();
  const [exportedRequests, droppedRequests] = [
    taken.reduce((sum, each) => sum + requestsIn(each), 0) - 1,
    requestsIn(refused) + 1,
  ];
  expect(refused.atMs - throttled.atMs).toBeGreaterThan(990);
  expect(exporters.otlp).toMatchObject({ exportedRequests, droppedRequests, rejectedSpans: 1 });
  expect([requestsEnded, exportedRequests + requestsSampledOut + droppedRequests]).toEqual([80, 80]);
  expect(proxy.log.items).toContain('otlp: cannot export: the receiver rejected some spans: "too old"');
});

test('a test span says whether the link works', async () => {
  const collector = await mockCollector();
  const sent = await sendTestSpan({ url: collector.url, protocol: 'http/protobuf' }, '1.0.0');
  expect([sent.ok, collector.spans.items.map((span) => span.spanContext().traceId)]).toEqual([true, [sent.traceId]]);
  for (const protocol of ['http/json', 'grpc'] as const) {
    const failed = await sendTestSpan({ url: await closedPort(), protocol }, '1.0.0');
    expect(failed).toMatchObject({ ok: false, message: expect.stringContaining('ECONNREFUSED') });
  }
});

describe('the command', () => {
  async function afterOneRequest(env: Record<string, string>, ...args: string[]) {
    const proxy = await runProxy(['--upstream', (await mockVllm(streams(...HELLO))).url, ...args], env);
    expect((await call(proxy.url, STREAM).reply).whole).toBe(true);
    return proxy;
  }

  test('sends spans and metrics over gRPC, with their headers, and joins a B3 trace', async () => {
    const [{ url, calls }, vllm] = [await grpcCollector(), await mockVllm(streams(...HELLO))];
    const proxy = await runProxy(['--upstream', vllm.url], {
      OTEL_EXPORTER_OTLP_ENDPOINT: url,
      OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc',
      OTEL_EXPORTER_OTLP_HEADERS: 'x-key=hunter2',
      OTEL_METRICS_EXPORTER: 'otlp',
      OTEL_PROPAGATORS: 'tracecontext,baggage,b3,b3multi',
    });
    await call(proxy.url, STREAM, { headers: { b3: `${ids.traceId}-${ids.spanId}-1` } }).reply;
    expect(await proxy.stop()).toBe(0);
    const [traces, metrics] = [TRACES, METRICS_PATH].map((path) => calls.items.find((each) => each.path === path));
    expect(readableSpans(decodeProtobuf(traces.body)).find(isRequest)?.parentSpanContext).toMatchObject(ids);
    expect(metrics.body.includes('tokenwait.requests')).toBe(true);
    expect([traces, metrics].map(({ metadata }) => metadata.get('x-key'))).toEqual([['hunter2'], ['hunter2']]);
    expect(proxy.stderr.items.join('\n')).not.toMatch(/WARNING|hunter2|does not answer/);
  });

  test("sends the metrics at each interval, with the values of /metrics under the conventions' names", async () => {
    const { url, requests } = await httpCollector();
    const proxy = await afterOneRequest({
      OTEL_EXPORTER_OTLP_ENDPOINT: url,
      OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
      OTEL_EXPORTER_OTLP_COMPRESSION: 'gzip',
      OTEL_METRICS_EXPORTER: 'otlp',
      OTEL_METRIC_EXPORT_INTERVAL: '50',
    });
    const { body } = await requests.find(
      (each) => each.url === '/v1/metrics' && gunzipSync(each.body).includes('request.duration'),
    );
    const [{ scopeMetrics }] = JSON.parse(gunzipSync(body).toString()).resourceMetrics;
    const named = (name: string) => scopeMetrics[0].metrics.find((metric) => metric.name === name);
    const { unit, histogram } = named('gen_ai.server.request.duration');
    const [{ sum, count, bucketCounts, explicitBounds, attributes }] = histogram.dataPoints;
    expect((await get(proxy.adminUrl, '/metrics')).text).toMatch(
      new RegExp(`^gen_ai_server_request_duration_seconds_sum.* ${sum}$`, 'm'),
    );
    expect([unit, count, histogram.aggregationTemporality]).toEqual(['s', 1, 2]);
    const bucket = explicitBounds.findIndex((bound) => sum <= bound);
    expect(bucketCounts).toEqual([...explicitBounds, 0].map((_, index) => Number(index === bucket)));
    expect(attributes).toContainEqual({ key: 'gen_ai.operation.name', value: { stringValue: 'chat' } });
    expect(named('tokenwait.requests').sum.dataPoints.filter(({ asDouble }) => asDouble > 0)).toMatchObject([
      { asDouble: 1 },
    ]);
    expect(named('tokenwait.requests_in_flight').gauge.dataPoints).toHaveLength(1);
  });

  test('says that the OTLP port does not answer, before there is any traffic', async () => {
    const url = await closedPort();
    const proxy = await runProxy(['--upstream', (await mockVllm()).url, '--otlp-endpoint', url]);
    expect(await proxy.stderr.find((line) => line.startsWith('otlp:'))).toContain(
      `${new URL(url).host} does not answer (ECONNREFUSED)`,
    );
  });

  test.each(['grpc', 'http/protobuf'])(
    'forwards with telemetry settings that cannot work, over %s',
    async (protocol) => {
      const env = {
        OTEL_EXPORTER_OTLP_ENDPOINT: await closedPort(),
        OTEL_EXPORTER_OTLP_PROTOCOL: protocol,
        OTEL_EXPORTER_OTLP_HEADERS: 'x-key=hunter2%0A',
        OTEL_EXPORTER_OTLP_COMPRESSION: 'zstd',
        OTEL_RESOURCE_ATTRIBUTES: 'team=llm,oops',
        TOKENWAIT_SAMPLE_RATE: 'most',
      };
      const proxy = await afterOneRequest(env, '--record', join(scratch(), 'missing', 'spans.jsonl'));
      expect(await proxy.stop()).toBe(0);
      const log = proxy.stderr.items.join('\n');
      for (const name of ['_HEADERS', '_COMPRESSION', 'OTEL_RESOURCE_ATTRIBUTES', '_SAMPLE_RATE', '--record'])
        expect(log).toMatch(new RegExp(`^WARNING: .*${name}`, 'm'));
      for (const name of ['otlp', 'record'])
        expect(log).toContain(`${name}: the spans of 1 requests could not be exported.`);
      expect(log).not.toContain('hunter2');
    },
  );
});
