import { diag, INVALID_SPAN_CONTEXT, type Span, type SpanContext, TraceFlags } from '@opentelemetry/api';
import type { WaitingRequest } from '@tokenwait/core';
import {
  type Counts,
  expandedSpans,
  Pipeline,
  type Replica,
  type ReplicaOptions,
  type SpanData,
} from '@tokenwait/pipeline';
import type { SourceStatus } from '@tokenwait/signals';
import { inferenceRoute, now, type Observation, type Route, Wire } from '@tokenwait/wire';
import { ApplicationSpans, requestIdOf } from './application-spans.ts';
import { type FetchOptions, observedFetch } from './fetch.ts';
import { checkOptions, type ObserveOptions, type ProcessorOptions } from './options.ts';

/** The pipeline shares the application's thread, and a verdict can take some milliseconds. Streams get a turn after this many. */
const REPORTS_PER_TICK = 3;
/** An application may call any number of other providers. */
const MAX_UNMATCHED_ORIGINS = 32;
const OTHER_ROUTE: Route = { path: 'other', operation: 'inference' };

/**
 * Gives each observed request its phases, state and verdict, and exports it whole. Other spans pass on untouched.
 * It takes the place of a `BatchSpanProcessor`. Only the constructor and `addReplica` throw, on a wrong setting.
 *
 * ```ts
 * const tokenwait = new TokenwaitSpanProcessor({ exporters: { otlp: new OTLPTraceExporter() } });
 * tokenwait.addReplica('http://vllm:8000');
 * new NodeSDK({ spanProcessors: [tokenwait] }).start();
 * const client = new OpenAI({ baseURL: 'http://vllm:8000/v1', fetch: tokenwait.wrapFetch() });
 * ```
 */
export class TokenwaitSpanProcessor {
  readonly #wire: Wire;
  readonly #pipeline: Pipeline;
  readonly #spans = new ApplicationSpans(now, (span) => this.#export([span]));
  /** The spans of our provider. By context, which a wrapper around a span shares with it. */
  readonly #started = new WeakMap<SpanContext, SpanData>();
  readonly #unmatchedOrigins = new Set<string>();
  #shutdown: Promise<void> | undefined;

  constructor(options: ProcessorOptions) {
    checkOptions(options);
    this.#pipeline = new Pipeline(
      { ...options, onStatus: options.onStatus ?? logStatus },
      {
        now,
        reportsPerTick: REPORTS_PER_TICK,
        afterSending: (work) => setImmediate(work),
        spanOf: this.#spans.spanOf,
        onEvent: (event) => event.type === 'ended' && this.#guard(() => this.#spans.requestEnded(event)),
      },
    );
    this.#wire = new Wire((message) => {
      this.#pipeline.read(message);
      if (message.type === 'tick') this.#spans.tick(message.at);
    }, this.#pipeline.guard);
  }

  /** Names an inference server, and starts reading its scheduler and GPU state. */
  addReplica(server: string | URL | ReplicaOptions): Replica {
    return this.#pipeline.replicas.add(server);
  }

  /** A `fetch` that gives each inference request to a replica a span of its own. Other requests pass untouched. */
  wrapFetch(options: FetchOptions = {}): typeof fetch {
    const observe = (span: Span, given: ObserveOptions): Observation => this.observe(span, given);
    return observedFetch(
      {
        replicas: this.#pipeline.replicas.all,
        observe,
        guard: (work) => this.#guard(work),
        onUnmatched: (origin) => this.#onUnmatched(origin),
      },
      options,
    );
  }

  /** Makes `span` the request span of an inference request. Without one that records, the request is still evidence. */
  observe(span: Span | undefined, options: ObserveOptions): Observation {
    let observation: Observation | undefined;
    this.#guard(() => (observation = this.#observe(span, options)));
    return observation ?? this.#observe(undefined, { path: '' });
  }

  /** Takes the timings from vLLM's own spans, and exports them. Those of a request of ours are marked, and sampled with it. */
  receiveEngineSpans(spans: SpanData[]): void {
    for (const span of spans) this.#pipeline.receiveEngineSpan(span);
  }

  get counts(): Counts {
    return this.#pipeline.counts;
  }

  /** The requests that have waited longest for a first token, up to `limit` for each replica. */
  waiting(limit = 100): WaitingRequest[] {
    return this.#pipeline.waiting(now(), limit);
  }

  /** For how many seconds each stuck replica has been so. */
  get stuck(): Record<string, number> {
    return this.#pipeline.stuck;
  }

  onStart(span: SpanData): void {
    this.#guard(() => this.#started.set(span.spanContext(), span));
  }

  onEnd(span: SpanData): void {
    this.#guard(() => {
      if (isSampled(span.spanContext()) && !this.#spans.spanEnded(span)) this.#export(expandedSpans(span));
    });
  }

  /** Exports what has ended, without waiting for evidence that is still to come. */
  forceFlush(): Promise<void> {
    return this.#pipeline.flush();
  }

  shutdown(): Promise<void> {
    this.#shutdown ??= this.#stop();
    return this.#shutdown;
  }

  #stop(): Promise<void> {
    this.#wire.stop();
    this.#guard(() => this.#spans.endAll());
    this.#pipeline.apply({ type: 'flush' });
    this.#guard(() => this.#spans.tick(Number.POSITIVE_INFINITY));
    return this.#pipeline.shutdown();
  }

  #observe(span: Span | undefined, { path, tenant, requestId, ownsSpan = false }: ObserveOptions): Observation {
    const context = span?.spanContext() ?? INVALID_SPAN_CONTEXT;
    const recording = span?.isRecording() && isSampled(context);
    const data = recording ? this.#started.get(context) : undefined;
    if (recording && !data) {
      const message = "an observed span's provider does not have this processor";
      this.#pipeline.status('provider', { ok: false, message });
    }
    const id = requestIdOf(context, (key) => this.#pipeline.knows(key));
    const route = inferenceRoute('POST', path) ?? OTHER_ROUTE;
    const observation = this.#wire.observe({ route, tenant, requestId, ...id });
    // An application may edit a body before it says where that goes.
    observation.server = this.#pipeline.replicas.all.find(({ server }) => server.canUndoEdit === false)?.server;
    this.#spans.add(id, { span, data, ownsSpan, observation });
    return observation;
  }

  /** `localhost` for `127.0.0.1` is an easy slip, and nothing else would show it. */
  #onUnmatched(origin: string): void {
    if (this.#unmatchedOrigins.has(origin) || this.#unmatchedOrigins.size >= MAX_UNMATCHED_ORIGINS) return;
    this.#unmatchedOrigins.add(origin);
    const known = this.#pipeline.replicas.all.map(({ url }) => url.origin + url.pathname).join(', ') || 'none';
    const message = `inference calls to ${origin} matched no replica, and are not traced. If it is one, give addReplica the same spelling. Replicas: ${known}`;
    this.#pipeline.status(origin, { ok: false, message });
  }

  #export(spans: SpanData[]): void {
    this.#pipeline.export({ spans, isRequest: false, notable: false });
  }

  #guard(work: () => void): boolean {
    return this.#pipeline.guard.run(work);
  }
}

function isSampled({ traceFlags }: SpanContext): boolean {
  return (traceFlags & TraceFlags.SAMPLED) !== 0;
}

function logStatus(subject: string, { ok, message }: SourceStatus): void {
  diag[ok ? 'debug' : 'warn'](`tokenwait: ${subject}: ${message}`);
}
