import type http from 'node:http';
import { MessageChannel } from 'node:worker_threads';
import { ExportResultCode } from '@opentelemetry/core';
import type { ReadableSpan, SpanExporter } from '@opentelemetry/sdk-trace-base';
import type { PipelineOptions } from '@tokenwait/pipeline';
import { type ProxyOptions, type RunningProxy, startProxy } from '@tokenwait/proxy';
import { serveWorker } from '@tokenwait/proxy/worker';
import { expect, onTestFinished } from 'vitest';
import { type Call, call, type Reply, STREAM } from './client.ts';
import { Inbox } from './inbox.ts';
import { type Answer, type Mock, mockVllm, type Seen } from './servers.ts';

export type Traced = ReadableSpan & { phases: ReadableSpan[] };
export type Settings = Partial<ProxyOptions> & { telemetry?: Partial<PipelineOptions> };

export interface TestProxy extends RunningProxy {
  log: Inbox<string>;
  spans: Inbox<ReadableSpan>;
  call(body?: object | string | null, options?: http.RequestOptions): Call;
  /** The worker reads nothing until the result is called. */
  pauseWorker(): () => void;
  /** Closes the proxy, which flushes, and returns the request spans in the order in which they began. */
  traces(): Promise<Traced[]>;
  /** Likewise, where there must be exactly one. */
  trace(): Promise<Traced>;
}

export const isRequest = (span: ReadableSpan): boolean => 'tokenwait.outcome' in span.attributes;
export const secondsOf = ([seconds, nanos]: [number, number]): number => seconds + nanos / 1e9;

/** A proxy whose worker shares the test's thread, behind a real message channel, so that the test can give it exporters. */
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
  const upstreams =
    settings.upstreams ?? urls.map((url, index) => ({ name: `r${index}`, url: new URL(url), scrapeIntervalMs: 10 }));
  const telemetry: PipelineOptions = {
    exporters: { memory },
    receivesEngineSpans: false,
    ...settings.telemetry,
    onRequest(finished) {
      startedAt.set(finished.report.record.spanId, finished.report.record.startedAt);
      settings.telemetry?.onRequest?.(finished);
    },
  };
  const { port1: ours, port2: theirs } = new MessageChannel();
  const pauseWorker = () => {
    const held = [];
    Object.assign(ours, { postMessage: (...args) => held.push(args) });
    return () => {
      delete ours.postMessage;
      for (const args of held) ours.postMessage(...args);
    };
  };
  const proxy = await startProxy({
    upstreams,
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
    fastPath: true,
    startWorker() {
      serveWorker(theirs, { upstreams, injectUsage: settings.injectUsage ?? true, version: '0.0.0', telemetry });
      return Object.assign(ours, { terminate: () => ours.close() });
    },
    log: (line, _level, repeats) => void (repeats || log.push(line)),
    ...settings,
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
  return { ...proxy, log, spans, pauseWorker, call: (body, options) => call(proxy.url, body, options), traces, trace };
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
