import {
  type Context,
  context,
  isSpanContextValid,
  propagation,
  type Span,
  SpanKind,
  type Tracer,
  trace,
} from '@opentelemetry/api';
import { type Replica, untraced } from '@tokenwait/pipeline';
import {
  endingOfError,
  inferenceRoute,
  type Observation,
  RANDOM_TRACE_ID,
  type Route,
  watchWebStream,
} from '@tokenwait/wire';
import type { ObserveOptions } from './options.ts';

export interface FetchOptions {
  /** By default the global one. */
  fetch?: typeof fetch;
  /** By default one of the global provider. Its provider must have the processor. */
  tracer?: Tracer;
  /** Asks vLLM for a stream's usage event, and hides it from a caller that did not ask. On by default. */
  injectUsage?: boolean;
  /** A request header that names the tenant. Its value goes on the span. */
  tenantHeader?: string;
}

interface Host {
  replicas: readonly Replica[];
  observe(span: Span, options: ObserveOptions): Observation;
  guard(work: () => void): boolean;
  /** An inference request went to this origin, and to no replica. */
  onUnmatched(origin: string): void;
}

type Input = Parameters<typeof fetch>[0];

interface Target {
  replica: Replica;
  route: Route;
}

interface Call {
  observation: Observation;
  init: RequestInit;
  signal: AbortSignal | null | undefined;
  edited: boolean;
}

/** As the proxy's default --max-body-size. A larger body is sent, but not read. */
const MAX_COPIED_BODY_BYTES = 64 * 1024 * 1024;
/** https://www.w3.org/TR/trace-context/#traceparent-header. The library has only the API, which has no parser for it. */
const TRACEPARENT = /^(?!ff)[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})(-|$)/;

export function observedFetch(host: Host, options: FetchOptions): typeof fetch {
  // Taken now, so that the result can replace the global one.
  const inner = options.fetch ?? globalThis.fetch;
  return (input, init) => {
    let target: Target | undefined;
    let asking: Promise<unknown> | undefined;
    host.guard(() => {
      target = inferenceTarget(host, input, init ?? {});
      const server = target?.replica.server;
      if (server && options.injectUsage !== false && target?.route.path.endsWith('completions'))
        asking = untraced(() => server.askIfDue());
    });
    const start = (): Promise<Response> => {
      let call: Call | undefined;
      host.guard(() => (call = target && begin(host, options, target, input, init ?? {})));
      return call ? send(host, call, (changed) => inner(input, changed)) : inner(input, init);
    };
    return asking ? asking.then(start) : start();
  };
}

function requestOf(input: Input): Request | undefined {
  return typeof input === 'object' && 'url' in input ? input : undefined;
}

function inferenceTarget(host: Host, input: Input, init: RequestInit): Target | undefined {
  const request = requestOf(input);
  const address = request?.url ?? String(input);
  if (!URL.canParse(address)) return undefined;
  const url = new URL(address);
  const target = targetOf(host.replicas, url);
  const route = inferenceRoute((init.method ?? request?.method ?? 'GET').toUpperCase(), target?.path ?? url.pathname);
  // Any other service may have a path that ends in `/score` or `/generate`.
  if (!target && (route?.dialect || route?.path.startsWith('/v'))) host.onUnmatched(url.origin);
  return target && route && { replica: target.replica, route };
}

function begin(host: Host, options: FetchOptions, { replica, route }: Target, input: Input, init: RequestInit): Call {
  const request = requestOf(input);
  const headers = new Headers(init.headers ?? request?.headers);
  const tenant = (options.tenantHeader && headers.get(options.tenantHeader)) || undefined;
  const parent = parentOf(headers);
  const attributes = { 'gen_ai.operation.name': route.operation, 'http.request.method': 'POST' };
  const tracer = options.tracer ?? trace.getTracer('tokenwait');
  const span = tracer.startSpan(route.operation, { kind: SpanKind.CLIENT, attributes }, parent);
  const requestId = headers.get('x-request-id') ?? undefined;
  const observation = host.observe(span, { path: route.path, tenant, requestId, ownsSpan: true });
  observation.routed(replica);
  host.guard(() => propagate(span, parent, headers));

  const call = { observation, init: { ...init, headers }, signal: init.signal ?? request?.signal, edited: false };
  const given = init.body instanceof ArrayBuffer ? new Uint8Array(init.body) : init.body;
  if (typeof given === 'string' || given instanceof Uint8Array) {
    const injectUsage = options.injectUsage !== false && replica.server.canUndoEdit === true;
    const body = observation.requestBody(given, { injectUsage, headers: Object.fromEntries(headers) });
    call.edited = body !== given;
    if (call.edited) {
      // Text stays text, for the content type that `fetch` gives it, and for wrappers that read it.
      call.init.body = typeof given === 'string' ? body.toString() : body;
      headers.delete('content-length');
    }
    observation.sent();
    return call;
  }

  let copy: ReadableStream<Uint8Array> | null | undefined;
  if (route.dialect && given instanceof ReadableStream && !given.locked) [call.init.body, copy] = given.tee();
  else if (route.dialect && given instanceof Blob) copy = given.stream();
  else if (route.dialect && !given && request?.body?.locked === false && !request.bodyUsed) copy = request.clone().body;
  if (copy) void readCopy(observation, copy).catch(() => {});
  else observation.sent();
  return call;
}

async function send(host: Host, call: Call, inner: (init: RequestInit) => Promise<Response>): Promise<Response> {
  const { observation, signal } = call;
  let response: Response;
  try {
    // Instrumentation of `fetch` itself would make a second span, and add a second `traceparent`.
    response = await untraced(() => inner(call.init));
  } catch (error) {
    observation.end(endingOfError(error, false, signal));
    throw error;
  }
  let watched: Response | undefined;
  host.guard(() => (watched = watch(call, response)));
  if (!watched) observation.end();
  return watched ?? response;
}

function watch({ observation, signal, edited }: Call, response: Response): Response | undefined {
  const { status, statusText, url, redirected, type, body } = response;
  const readable = body instanceof ReadableStream && status >= 200 && status <= 599;
  const headers = new Headers(response.headers);
  observation.responseHead({ status, contentType: headers.get('content-type'), compressed: !readable });
  if (!readable) return undefined;
  if (edited && response.ok) headers.delete('content-length');
  const watched = new Response(watchWebStream(observation, body, signal), { status, headers });
  // The constructor has no place for these, or is stricter than the wire.
  for (const [name, value] of Object.entries({ statusText, url, redirected, type })) {
    Object.defineProperty(watched, name, { value });
  }
  return watched;
}

/** The replica with the longest base URL that a URL lies under, and the path below that. */
function targetOf(
  replicas: readonly Replica[],
  { origin, pathname }: URL,
): { replica: Replica; path: string } | undefined {
  return replicas
    .map((replica) => ({ replica, base: replica.url.pathname.replace(/\/$/, '') }))
    .filter(({ replica, base }) => replica.url.origin === origin && pathname.startsWith(`${base}/`))
    .map(({ replica, base }) => ({ replica, path: pathname.slice(base.length) }))
    .sort((a, b) => a.path.length - b.path.length)[0];
}

/** The active span, or else the one that the caller has put in `traceparent`. */
function parentOf(headers: Headers): Context {
  const active = context.active();
  const [, traceId, spanId, flags = ''] = TRACEPARENT.exec(headers.get('traceparent') ?? '') ?? [];
  if (trace.getSpanContext(active) || !traceId || !spanId) return active;
  return trace.setSpanContext(active, { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true });
}

/** Whatever the application's propagator writes, and `traceparent` even where it has registered none. */
function propagate(span: Span, parent: Context, headers: Headers): void {
  const own = span.spanContext();
  if (!isSpanContextValid(own)) return;
  propagation.inject(trace.setSpan(parent, span), headers, { set: (carrier, name, value) => carrier.set(name, value) });
  // The SDK's spans do not inherit this flag.
  const flags = own.traceFlags | ((trace.getSpanContext(parent)?.traceFlags ?? 0) & RANDOM_TRACE_ID);
  headers.set('traceparent', `00-${own.traceId}-${own.spanId}-${flags.toString(16).padStart(2, '0')}`);
}

/** Reads a body beside its upload, which does not wait for us. The request counts as sent once all of it is known. */
async function readCopy(observation: Observation, copy: ReadableStream<Uint8Array>): Promise<void> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of copy) {
    bytes += chunk.length;
    if (bytes > MAX_COPIED_BODY_BYTES) return observation.sent();
    chunks.push(chunk);
  }
  observation.requestBody(Buffer.concat(chunks));
  observation.sent();
}
