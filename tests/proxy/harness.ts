import { EventEmitter, once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { ExportResultCode } from '@opentelemetry/core';
import type { ReadableSpan, SpanExporter } from '@opentelemetry/sdk-trace-base';
import { type ProxyOptions, type RunningProxy, startProxy } from '@tokenwait/proxy';
import { expect, onTestFinished } from 'vitest';
import { PATHS, SSE, streamOf } from './replies.ts';

export const ASK = { model: 'm', messages: [{ role: 'user', content: 'Hello' }] };
export const STREAM = { ...ASK, stream: true };
/** The client asks for usage itself, so the proxy edits nothing. */
export const STREAM_WITH_USAGE = { ...STREAM, stream_options: { include_usage: true } };

/** A list that can be waited on. */
export class Inbox<Item> {
  readonly items: Item[] = [];
  readonly #events = new EventEmitter().setMaxListeners(0);
  #taken = 0;

  readonly push = (item: Item): void => {
    this.items.push(item);
    this.#events.emit('item');
  };

  async until(test: (items: Item[]) => unknown): Promise<Item[]> {
    while (!test(this.items)) await once(this.#events, 'item');
    return this.items;
  }

  async next(): Promise<Item> {
    const index = this.#taken++;
    return (await this.until((items) => items.length > index))[index] as Item;
  }

  async find(test: (item: Item) => unknown): Promise<Item> {
    return (await this.until((items) => items.some(test))).find(test) as Item;
  }
}

/** Lets time pass where the passing of time is the input. A timer alone can fire a little early. */
export async function elapse(ms: number): Promise<void> {
  const end = performance.now() + ms;
  while (performance.now() < end) await sleep(end - performance.now());
}

export function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), 'tokenwait-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

export async function listen(server: net.Server): Promise<string> {
  const sockets = new Set<net.Socket>();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => {})));
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 2048 }), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return `${server instanceof https.Server ? 'https' : 'http'}://127.0.0.1:${(server.address() as net.AddressInfo).port}`;
}

/** Refuses connections. It is the local port of an open connection, so no server can take it meanwhile. */
export async function closedPort(): Promise<string> {
  const { port } = new URL(await listen(net.createServer()));
  const socket = net.connect({ port: Number(port), host: '127.0.0.1', localAddress: '127.0.0.1' });
  await once(
    socket.on('error', () => {}),
    'connect',
  );
  return `http://127.0.0.1:${socket.localPort}`;
}

/** A request as the mock got it. */
export interface Seen {
  request: http.IncomingMessage;
  response: http.ServerResponse;
  body: Promise<Buffer>;
  closed: Promise<unknown>;
}
export type Answer = (seen: Seen) => unknown;

export interface Mock {
  url: string;
  server: http.Server;
  /** All but the proxy's own probes and scrapes. */
  requests: Inbox<Seen>;
  /** Serves `page` as `/metrics`, and resolves once the proxy has read it. */
  showMetrics(page: string): Promise<void>;
}

/** Without `answer`, the test answers each of `requests` itself. */
export async function mockVllm(answer?: Answer, tls?: https.ServerOptions): Promise<Mock> {
  const [requests, scrapes] = [new Inbox<Seen>(), new Inbox<string>()];
  let metrics = '';
  const handle: http.RequestListener = async (request, response) => {
    const path = request.method === 'GET' ? (request.url ?? '') : '';
    if (path.endsWith('/version')) return void response.end('{"version":"0.35.0"}');
    if (path.endsWith('/v1/models')) return void response.end('{"data":[{"id":"m"}]}');
    if (/\/metrics(\/\?|$)/.test(path)) {
      scrapes.push(path);
      return void response.end(metrics);
    }
    const body = buffer(request).catch(() => Buffer.alloc(0));
    const seen = { request, response, body, closed: new Promise((resolve) => response.on('close', resolve)) };
    requests.push(seen);
    await body;
    await answer?.(seen);
  };
  const server = tls ? https.createServer(tls, handle) : http.createServer(handle);
  // Like vLLM, it gives no Keep-Alive hint.
  server.keepAliveTimeout = 0;
  const showMetrics = async (page: string): Promise<void> => {
    metrics = page;
    // Scrapes do not overlap, and one reading takes two at most.
    const count = scrapes.items.length + 3;
    await scrapes.until((items) => items.length >= count);
  };
  return { url: await listen(server), server, requests, showMetrics };
}

/** Answers with a stream. A number among the parts is a pause in milliseconds. */
export function streams(...parts: (string | number)[]): Answer {
  return async ({ response }) => {
    response.writeHead(200, SSE).flushHeaders();
    for (const part of parts) typeof part === 'number' ? await elapse(part) : response.write(part);
    response.end();
  };
}

export function replies(value: unknown, status = 200, afterMs = 0): Answer {
  return async ({ response }) => {
    await elapse(afterMs);
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(value));
  };
}

export const HELLO = streamOf('chat', ['Hel', 'lo']);

export interface Reply {
  status?: number;
  headers: http.IncomingHttpHeaders;
  bytes: Buffer;
  text: string;
  /** False where the connection broke. */
  whole: boolean;
}

export interface Call {
  request: http.ClientRequest;
  head: Promise<http.IncomingMessage | undefined>;
  reply: Promise<Reply>;
  /** Resolves once the body so far holds `text`. */
  received(text: string): Promise<unknown>;
  hangUp(): void;
}

/** Posts to chat unless told otherwise. With a `body` of null the test writes it. */
export function call(url: string, body?: object | string | null, options: http.RequestOptions = {}): Call {
  const request = http.request(url, { method: 'POST', path: PATHS.chat, agent: false, ...options });
  const chunks = new Inbox<Buffer>();
  const head = new Promise<http.IncomingMessage | undefined>((resolve) =>
    request.on('response', resolve).on('error', () => resolve(undefined)),
  );
  const reply = head.then(async (response): Promise<Reply> => {
    if (response) await new Promise((resolve) => response.on('data', chunks.push).on('close', resolve));
    const bytes = Buffer.concat(chunks.items);
    const { statusCode: status, headers = {}, complete: whole = false } = response ?? {};
    return { status, headers, bytes, text: bytes.toString(), whole };
  });
  if (body !== null) request.end(typeof body === 'object' && !Buffer.isBuffer(body) ? JSON.stringify(body) : body);
  const received = (text: string): Promise<unknown> => chunks.until((items) => Buffer.concat(items).includes(text));
  return { request, head, reply, received, hangUp: () => void request.destroy() };
}

export const get = (url: string, path: string): Promise<Reply> => call(url, undefined, { method: 'GET', path }).reply;

/** A bare connection, for what no HTTP client would send. */
export function dial(url: string, text: string): { socket: net.Socket; all: Promise<string> } {
  const socket = net.connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  const chunks: Buffer[] = [];
  socket.on('data', (chunk: Buffer) => chunks.push(chunk)).write(text, 'latin1');
  const closed = new Promise((resolve) => socket.on('close', resolve));
  return { socket, all: closed.then(() => Buffer.concat(chunks).toString('latin1')) };
}

export type Traced = ReadableSpan & { phases: ReadableSpan[] };
export type Settings = Partial<Omit<ProxyOptions, 'telemetry'>> & { telemetry?: Partial<ProxyOptions['telemetry']> };

export interface TestProxy extends RunningProxy {
  log: Inbox<string>;
  spans: Inbox<ReadableSpan>;
  call(body?: object | string | null, options?: http.RequestOptions): Call;
  /** Closes the proxy, which flushes, and returns the request spans in the order in which they began. */
  traces(): Promise<Traced[]>;
  /** Likewise, where there must be exactly one. */
  trace(): Promise<Traced>;
}

export const isRequest = (span: ReadableSpan): boolean => 'tokenwait.outcome' in span.attributes;
export const secondsOf = ([seconds, nanos]: [number, number]): number => seconds + nanos / 1e9;

export async function proxyTo(urls: string[], settings: Settings = {}): Promise<TestProxy> {
  const [log, spans] = [new Inbox<string>(), new Inbox<ReadableSpan>()];
  const memory: SpanExporter = {
    export(batch, done) {
      batch.forEach(spans.push);
      done({ code: ExportResultCode.SUCCESS });
    },
    shutdown: async () => {},
  };
  const startedAt = new Map<string, number>();
  const proxy = await startProxy({
    upstreams: urls.map((url, index) => ({ name: `r${index}`, url: new URL(url), scrapeIntervalMs: 10 })),
    host: '127.0.0.1',
    port: 0,
    adminHost: '127.0.0.1',
    adminPort: 0,
    uploadTimeoutMs: 60_000,
    connectTimeoutMs: 60_000,
    headersTimeoutMs: 60_000,
    idleTimeoutMs: 60_000,
    drainTimeoutMs: 60_000,
    maxBodyBytes: 2 ** 26,
    maxHeldBodyBytes: 2 ** 30,
    injectUsage: true,
    version: '0.0.0',
    log: log.push,
    ...settings,
    telemetry: {
      exporters: { memory },
      receivesEngineSpans: false,
      ...settings.telemetry,
      onRequest(finished) {
        startedAt.set(finished.report.record.spanId, finished.report.record.startedAt);
        settings.telemetry?.onRequest?.(finished);
      },
    },
  });
  onTestFinished(async () => {
    await Promise.all([proxy.close(), proxy.close()]);
    expect(proxy.status()).toMatchObject({ inFlight: 0, internalErrors: 0 });
  });
  const traces = async (): Promise<Traced[]> => {
    await proxy.close();
    const start = (span: ReadableSpan): number => startedAt.get(span.spanContext().spanId) ?? 0;
    const phases = spans.items.filter((span) => span.name !== 'llm_request');
    return spans.items
      .filter(isRequest)
      .sort((a, b) => start(a) - start(b))
      .map((span) => ({
        ...span,
        phases: phases.filter((each) => each.parentSpanContext?.spanId === span.spanContext().spanId),
      }));
  };
  const trace = async (): Promise<Traced> => {
    const all = await traces();
    expect(all).toHaveLength(1);
    return all[0] as Traced;
  };
  return { ...proxy, log, spans, call: (body, options) => call(proxy.url, body, options), traces, trace };
}

/** One mock behind one proxy that has learned its models. */
export async function setUp(answer?: Answer, settings?: Settings): Promise<{ vllm: Mock; proxy: TestProxy }> {
  const vllm = await mockVllm(answer);
  const proxy = await proxyTo([vllm.url], settings);
  await proxy.log.find((line) => line.includes('serving m'));
  return { vllm, proxy };
}

/** One request from start to finish. */
export async function roundTrip(
  answer: Answer,
  body: object | string = STREAM,
  options?: http.RequestOptions,
): Promise<{ reply: Reply; seen: Seen; span: Traced; attributes: ReadableSpan['attributes'] }> {
  const { vllm, proxy } = await setUp(answer);
  const reply = await proxy.call(body, options).reply;
  const span = await proxy.trace();
  return { reply, seen: await vllm.requests.next(), span, attributes: span.attributes };
}
