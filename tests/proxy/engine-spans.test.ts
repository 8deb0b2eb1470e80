import { gzipSync } from 'node:zlib';
import { SpanKind } from '@opentelemetry/api';
import { JsonTraceSerializer, ProtobufTraceSerializer } from '@opentelemetry/otlp-transformer';
import { resourceFromAttributes } from '@opentelemetry/resources';
import type { ReadableSpan } from '@opentelemetry/sdk-trace-base';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { ASK, call, type Reply, STREAM } from '../kit/client.ts';
import { isRequest, secondsOf, setUp, type TestProxy } from '../kit/proxy.ts';
import { DONE, finish, METRICS, PATHS, replyOf, streamOf, text } from '../kit/replies.ts';
import { HELLO, replies, type Seen, streams } from '../kit/servers.ts';

const RECEIVES = { telemetry: { receivesEngineSpans: true } };
const [PROTOBUF, JSON_TYPE] = ['application/x-protobuf', 'application/json'];

/** As vLLM would send it for `seen`, from a machine whose clock is 5 s ahead. */
function engineSpan({ request }: Seen, queue: number, prefill: number, decode = 0.001): ReadableSpan {
  const [, traceId = '', spanId = ''] = String(request.headers.traceparent).split('-');
  const start = Math.round(Date.now() / 1000) + 5;
  return {
    name: 'llm_request',
    kind: SpanKind.SERVER,
    spanContext: () => ({ traceId, spanId: 'e'.repeat(16), traceFlags: 1 }),
    parentSpanContext: { traceId, spanId, traceFlags: 1 },
    startTime: [start, 123_456_789],
    endTime: [start + 1, 123_456_789],
    duration: [1, 0],
    ended: true,
    status: { code: 0 },
    attributes: {
      'gen_ai.latency.time_in_queue': queue,
      'gen_ai.latency.time_in_model_prefill': prefill,
      'gen_ai.latency.time_in_model_decode': decode,
      'gen_ai.latency.time_to_first_token': 0.8,
      'gen_ai.usage.prompt_tokens': 100,
      'gen_ai.request.id': 'chatcmpl-1',
    },
    links: [],
    events: [],
    resource: resourceFromAttributes({ 'service.name': 'vllm' }),
    instrumentationScope: { name: 'vllm.llm_engine' },
    droppedAttributesCount: 0,
    droppedEventsCount: 0,
    droppedLinksCount: 0,
  };
}

function post(proxy: TestProxy, body: Buffer | string, type: string, encoding = 'identity'): Promise<Reply> {
  const headers = { 'content-type': type, 'content-encoding': encoding };
  return call(proxy.adminUrl, body, { path: '/v1/traces', headers }).reply;
}

function send(proxy: TestProxy, spans: ReadableSpan[], type = PROTOBUF, encoding?: string): Promise<Reply> {
  const serializer = type === PROTOBUF ? ProtobufTraceSerializer : JsonTraceSerializer;
  const bytes = Buffer.from(serializer.serializeRequest(spans) ?? []);
  return post(proxy, encoding ? gzipSync(bytes) : bytes, type, encoding);
}

const forwarded = (proxy: TestProxy): ReadableSpan[] =>
  proxy.spans.items.filter(({ resource }) => resource.attributes['service.name'] === 'vllm');

describe("vLLM's span", () => {
  test.each([
    [PROTOBUF, undefined],
    [PROTOBUF, 'gzip'],
    [`${JSON_TYPE}; charset=utf-8`, undefined],
    [JSON_TYPE, 'gzip'],
  ])('in %s (%s) gives the timings, and is marked and forwarded', async (type, encoding) => {
    const { vllm, proxy } = await setUp(streams(40, ...streamOf('messages', ['a'])), RECEIVES);
    await proxy.call(STREAM, { path: PATHS.messages }).reply;
    const sent = engineSpan(await vllm.requests.next(), 0, 0.0125);
    expect((await send(proxy, [sent], type, encoding)).status).toBe(200);
    expect((await proxy.spans.find(isRequest)).attributes).toMatchObject({
      'tokenwait.phase.source': 'engine_span',
      'tokenwait.phase.queue_wait': 0,
      'tokenwait.phase.prefill': expect.closeTo(0.0125, 6),
    });
    await proxy.close();
    const { name, kind, startTime, endTime, parentSpanContext, attributes } = sent;
    expect(forwarded(proxy)).toMatchObject([{ name, kind, startTime, endTime, parentSpanContext }]);
    expect(forwarded(proxy)[0]?.attributes).toEqual({ ...attributes, 'tokenwait.expanded': true });
    expect(proxy.log.items).toContain("r0: vLLM's own spans are arriving, and give exact timings.");
  });

  test('is not stretched to fill TTFT, and its clock moves no phase', async () => {
    const { vllm, proxy } = await setUp(streams(800, ...HELLO), RECEIVES);
    await proxy.call(STREAM).reply;
    await send(proxy, [engineSpan(await vllm.requests.next(), 0.0001, 0.4)]);
    const { attributes, phases, startTime, endTime } = await proxy.trace();
    const phase = (name: string): number => Number(attributes[`tokenwait.phase.${name}`]);
    expect([phase('queue_wait'), phase('prefill')]).toEqual([expect.closeTo(0.0001, 6), expect.closeTo(0.4, 6)]);
    const remainder = Number(attributes['tokenwait.ttft']) - 0.4001 - phase('ingress') - phase('tokenize');
    expect(phase('handoff')).toBeCloseTo(remainder, 6);
    expect(phase('tokenize') + phase('handoff')).toBeGreaterThanOrEqual(0.3999);
    expect([phases[0]?.startTime, phases.at(-1)?.endTime]).toEqual([startTime, endTime]);
    expect(secondsOf(endTime)).toBeLessThan(Date.now() / 1000 + 1);
  });

  test('gives a plain reply its first token', async () => {
    const { vllm, proxy } = await setUp(replies(replyOf('messages', 2), 200, 40), RECEIVES);
    await proxy.call(ASK, { path: PATHS.messages }).reply;
    await send(proxy, [engineSpan(await vllm.requests.next(), 0.001, 0.002, 0.01)]);
    const { attributes, duration } = await proxy.trace();
    expect(attributes['tokenwait.ttft']).toBeCloseTo(secondsOf(duration) - 0.01, 6);
  });

  test('is awaited for each choice, and the quickest gives the wait', async () => {
    const { vllm, proxy } = await setUp(streams(40, text('a'), finish(), finish('stop', 1), DONE), RECEIVES);
    await proxy.call({ ...STREAM, n: 2 }).reply;
    const seen = await vllm.requests.next();
    await send(proxy, [engineSpan(seen, 0.02, 0.01)]);
    await proxy.spans.find(({ name }) => name === 'llm_request');
    await send(proxy, [engineSpan(seen, 0.005, 0.01)]);
    expect((await proxy.spans.find(isRequest)).attributes['tokenwait.phase.queue_wait']).toBeCloseTo(0.005, 6);
  });

  test('that comes after its request has left is still marked, and changes nothing', async () => {
    const { vllm, proxy } = await setUp(streams(40, ...streamOf('chat', ['a'], METRICS)), RECEIVES);
    await proxy.call(STREAM).reply;
    await proxy.spans.find(isRequest);
    await send(proxy, [engineSpan(await vllm.requests.next(), 0.001, 0.001)]);
    expect((await proxy.trace()).attributes['tokenwait.phase.source']).toBe('response');
    expect(forwarded(proxy).map(({ attributes }) => attributes['tokenwait.expanded'])).toEqual([true]);
  });

  test.each([
    ['negative', -5],
    ['absurd', 1.7e9],
    ['longer than the request', 3600],
  ])('with a duration that is %s is not believed', async (_, queue) => {
    const { vllm, proxy } = await setUp(streams(...HELLO), RECEIVES);
    await proxy.call(STREAM).reply;
    await send(proxy, [engineSpan(await vllm.requests.next(), queue, 0.001)]);
    expect((await proxy.trace()).attributes['tokenwait.phase.source']).toBeOneOf([undefined, 'estimated']);
  });

  test("of another's request, or of start-up, is forwarded unmarked", async () => {
    const { vllm, proxy } = await setUp(streams(...HELLO), RECEIVES);
    await proxy.call(STREAM).reply;
    const span = engineSpan(await vllm.requests.next(), 0, 0);
    const parentSpanContext = { ...span.spanContext(), spanId: 'f'.repeat(16) };
    await send(proxy, [
      { ...span, parentSpanContext },
      { ...span, name: 'Load model', parentSpanContext: undefined },
    ]);
    await proxy.close();
    expect(forwarded(proxy).map(({ attributes }) => attributes)).toEqual([span.attributes, span.attributes]);
  });

  test('that never comes is reported, with the flags that would give exact timings', async () => {
    const { proxy } = await setUp(streams(...HELLO), RECEIVES);
    await proxy.call(STREAM).reply;
    const realNow = performance.now.bind(performance);
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => realNow() + 9000);
    onTestFinished(() => clock.mockRestore());
    const { attributes } = await proxy.spans.find(isRequest);
    expect(attributes['tokenwait.phase.source']).toBeOneOf([undefined, 'estimated']);
    expect(attributes['tokenwait.ttft']).toBeGreaterThan(0);
    expect(proxy.log.items).toContainEqual(expect.stringMatching(/^r0: vLLM sends no spans of its own here/));
    const hint = proxy.log.items.find((line) => line.includes('a reply had no timings'));
    expect(hint).toContain('--enable-per-request-metrics');
    expect(hint).toContain(`--otlp-traces-endpoint ${proxy.adminUrl}/v1/traces`);
  });
});

test('the receiver refuses what is not a trace export, and takes an empty one', async () => {
  const { proxy } = await setUp();
  const answers = await Promise.all([
    post(proxy, '', PROTOBUF),
    post(proxy, '{}', JSON_TYPE),
    post(proxy, 'not protobuf', PROTOBUF),
    post(proxy, '{"resourceSpans":', JSON_TYPE),
    post(proxy, '{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"x"}]}]}]}', JSON_TYPE),
    post(proxy, 'not gzip', PROTOBUF, 'gzip'),
    post(proxy, gzipSync(Buffer.alloc(9 * 2 ** 20)), PROTOBUF, 'gzip'),
    post(proxy, '{}', 'text/plain'),
  ]);
  expect(answers.map(({ status }) => status)).toEqual([200, 200, 400, 400, 400, 400, 413, 415]);
  await proxy.close();
  expect(proxy.spans.items).toEqual([]);
});
