import { once } from 'node:events';
import http2 from 'node:http2';
import net from 'node:net';
import { buffer, text } from 'node:stream/consumers';
import { deflateSync } from 'node:zlib';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-grpc';
import { ProtobufTraceSerializer } from '@opentelemetry/otlp-transformer';
import { expect, onTestFinished, test } from 'vitest';
import { readableSpans } from '../../packages/proxy/src/worker/otlp-spans.ts';
import { get } from '../kit/client.ts';
import { decode, grpcCall, METRICS_PATH, TRACES } from '../kit/otlp.ts';
import { setUp, type TestProxy } from '../kit/proxy.ts';

const ids = { traceId: 'ab'.repeat(16), spanId: 'cd'.repeat(8) };
const messageOf = (...spans: object[]) => ({ resourceSpans: [{ scopeSpans: [{ spans }] }] });
const [GOOD] = readableSpans(messageOf({ ...ids, name: 'good' }));
const BAD = { ...GOOD, spanContext: () => ({ ...ids, spanId: 'cd', traceFlags: 1 }) };
const protobufOf = (...spans: (typeof GOOD)[]): Buffer => Buffer.from(ProtobufTraceSerializer.serializeRequest(spans));
const PARTIAL = { partialSuccess: { rejectedSpans: 1, errorMessage: 'A span has a malformed id, time or value.' } };

function post({ adminUrl }: TestProxy, body: Buffer | string, headers: object = {}): Promise<Response> {
  const type = typeof body === 'string' ? 'application/json' : 'application/x-protobuf';
  return fetch(`${adminUrl}/v1/traces`, { method: 'POST', body, headers: { 'content-type': type, ...headers } });
}

test.each(['none', 'gzip'])("the admin port takes the SDK's gRPC exporter, compression %s", async (compression) => {
  const { proxy } = await setUp();
  const exporter = new OTLPTraceExporter({ url: proxy.adminUrl, compression });
  onTestFinished(() => exporter.shutdown());
  const large = { ...GOOD, attributes: { text: 'a'.repeat(2 ** 20) } };
  for (const span of [large, GOOD])
    expect(await new Promise((resolve) => exporter.export([span], resolve))).toEqual({ code: 0 });
  // With the connection still open.
  await proxy.close();
  expect(proxy.spans.items.map(({ attributes }) => attributes)).toEqual([large.attributes, {}]);
});

test('a malformed link or event costs only itself, and a malformed span is a partial success', async () => {
  const { proxy } = await setUp();
  const damaged = {
    ...ids,
    links: [{ traceId: 'x' }, ids],
    events: [{ timeUnixNano: 'x' }],
    attributes: [{ key: 'a', value: null }],
  };
  expect(await (await post(proxy, JSON.stringify(messageOf(damaged)))).json()).toEqual({});
  expect(await proxy.spans.next()).toMatchObject({
    links: [{ context: ids }],
    droppedLinksCount: 1,
    droppedEventsCount: 1,
  });

  const inJson = await post(proxy, JSON.stringify(messageOf(ids, { traceId: 'x' })));
  const inProtobuf = await post(proxy, deflateSync(protobufOf(GOOD, BAD)), { 'content-encoding': 'Deflate' });
  expect(await inJson.json()).toEqual({ partialSuccess: { ...PARTIAL.partialSuccess, rejectedSpans: '1' } });
  expect(decode('Response', await buffer(inProtobuf.body))).toEqual(PARTIAL);
  expect(await grpcCall(proxy.adminUrl, protobufOf(BAD, GOOD))).toEqual({ code: 0, response: PARTIAL });
  await proxy.close();
  expect(proxy.spans.items).toHaveLength(4);
});

test('each refusal has the status that OTLP gives it, and a Status in the encoding of the request', async () => {
  const { proxy } = await setUp(undefined, { adminToken: 'token' });
  const headers = { authorization: 'Bearer token' };
  const [junk, good] = [Buffer.from('junk'), protobufOf(GOOD)];
  const overHttp = [
    post(proxy, junk, headers),
    post(proxy, good),
    post(proxy, good, { ...headers, 'content-encoding': 'zstd' }),
  ];
  for (const [index, reply] of (await Promise.all(overHttp)).entries()) {
    expect([reply.status, reply.headers.get('content-type')]).toEqual([
      [400, 401, 415][index],
      'application/x-protobuf',
    ]);
    expect(decode('Status', await buffer(reply.body))).toEqual({ message: expect.stringMatching(/^\w.*\.$/) });
  }
  const overGrpc = await Promise.all([
    grpcCall(proxy.adminUrl, Buffer.alloc(0), { headers }),
    grpcCall(proxy.adminUrl, junk, { headers }),
    grpcCall(proxy.adminUrl, good, { headers, options: { 'grpc.default_authority': 'site.test' } }),
    grpcCall(proxy.adminUrl, Buffer.alloc(5 * 2 ** 20), { headers }),
    grpcCall(proxy.adminUrl, Buffer.alloc(5 * 2 ** 20), {
      headers,
      options: { 'grpc.default_compression_algorithm': 2 },
    }),
    grpcCall(proxy.adminUrl, good, { headers, path: METRICS_PATH }),
    grpcCall(proxy.adminUrl, good),
  ]);
  expect(overGrpc.map(({ code }) => code)).toEqual([0, 3, 7, 8, 8, 12, 16]);
  expect(overGrpc[6].details).toContain('--admin-token as a bearer token');
  await proxy.close();
  expect(proxy.spans.items).toEqual([]);
});

test('gRPC messages that never end fill the same bound as HTTP ones, and free it when they are dropped', async () => {
  const { proxy } = await setUp();
  const session = http2.connect(proxy.adminUrl).on('error', () => {});
  const head = { ':method': 'POST', ':path': TRACES, 'content-type': 'application/grpc' };
  const streams = Array.from({ length: 33 }, () => session.request(head).on('error', () => {}));
  expect((await once(streams[32], 'response'))[0]).toMatchObject({ 'grpc-status': '14' });
  expect((await post(proxy, '{}')).status).toBe(503);
  session.destroy();
  await expect.poll(async () => (await post(proxy, '{}')).status).toBe(200);
});

test('connections that say nothing, junk, or one byte at a time harm neither the admin port nor its closing', async () => {
  const { proxy } = await setUp();
  const dial = () =>
    net
      .connect(Number(new URL(proxy.adminUrl).port), '127.0.0.1')
      .on('error', () => {})
      .setNoDelay();
  const [silent, probe, junk, slow] = [dial(), dial().end(), dial().end('PRI junk'.repeat(9)), dial()];
  await Promise.all([probe, junk].map((socket) => new Promise((resolve) => socket.resume().on('close', resolve))));
  slow.write('G');
  expect((await get(proxy.adminUrl, '/healthz')).status).toBe(200);
  slow.write('ET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n');
  expect(await text(slow)).toMatch(/^HTTP\/1.1 200/);
  await Promise.all([once(silent.resume(), 'close'), proxy.close()]);
});
