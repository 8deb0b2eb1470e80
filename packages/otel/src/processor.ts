import { channel } from 'node:diagnostics_channel';
import { diag, type Span, type SpanContext, TraceFlags } from '@opentelemetry/api';
import { Tracker, type TrackerEvent, type WaitingRequest } from '@tokenwait/core';
import type { SourceStatus } from '@tokenwait/signals';
import { type ExportCounts, ExportQueue, type Group } from './export/export-queue.ts';
import { expandedSpans } from './export/request-spans.ts';
import { type FetchOptions, observedFetch } from './fetch.ts';
import { BEAT_MS, LagWatch } from './lag-watch.ts';
import type { Observation } from './observation.ts';
import { checkOptions, type ProcessorOptions } from './options.ts';
import type { Replica, ReplicaOptions } from './replica.ts';
import { Replicas } from './replicas.ts';
import { PrefixIndex } from './request/prefix-index.ts';
import { type ObserveOptions, Requests } from './requests.ts';
import type { SpanData } from './spans.ts';

export interface Counts {
  requestsStarted: number;
  requestsEnded: number;
  /** Left out by `sampleRate`, or because their span was not recording. */
  requestsSampledOut: number;
  scrapeFailures: number;
  /** Exceptions of our own, each of which cost some telemetry and no traffic. */
  internalErrors: number;
  exporters: Record<string, ExportCounts>;
}

const TICK_MS = 100;
/** When a batch ends or a deep queue drains, many reports come due at once. Streams get a turn after this many. */
const REPORTS_PER_TICK = 3;
/** The accuracy tools record the tracker's inputs from here. */
const inputs = channel('tokenwait:inputs');

const now = (): number => performance.now() / 1000;

/**
 * Gives each observed request its phases, state and verdict, and exports it whole. Other spans pass on untouched.
 * It takes the place of a `BatchSpanProcessor`. Only the constructor and `addReplica` throw, on a wrong setting.
 *
 * ```ts
 * const tokenwait = new TokenwaitSpanProcessor({ exporters: { otlp: new OTLPTraceExporter() } });
 * tokenwait.addReplica('http://vllm:8000');
 * trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [tokenwait] }));
 * const client = new OpenAI({ baseURL: 'http://vllm:8000/v1', fetch: tokenwait.wrapFetch() });
 * ```
 */
export class TokenwaitSpanProcessor {
  readonly #options: ProcessorOptions;
  readonly #tracker: Tracker;
  readonly #requests: Requests;
  readonly #replicas: Replicas;
  readonly #queues = new Map<string, ExportQueue>();
  readonly #statuses = new Map<string, string>();
  /** The sampled spans of our provider. By context, which a wrapper around a span shares with it. */
  readonly #started = new WeakMap<SpanContext, SpanData>();
  readonly #counts = { requestsEnded: 0, scrapeFailures: 0, internalErrors: 0 };
  readonly #timers: NodeJS.Timeout[];
  #catchingUp: NodeJS.Immediate | undefined;
  #shutdown: Promise<void> | undefined;

  constructor(options: ProcessorOptions) {
    checkOptions(options);
    this.#options = options;
    const guard = (work: () => void): boolean => this.#guard(work);
    const emit = (event: TrackerEvent): void => void this.#emit(event);
    this.#tracker = new Tracker(
      { ...options, reportsPerTick: REPORTS_PER_TICK },
      {
        onReport: (key, report) => guard(() => this.#requests.reported(key, report)),
        onNotice: (notice) => guard(() => options.onNotice?.(notice)),
      },
    );
    const lag = new LagWatch(now());
    const caught = (error: unknown): void => this.#caught(error);
    this.#requests = new Requests(
      { now, emit, guard, caught, lag, prefixes: new PrefixIndex() },
      options.sampleRate ?? 1,
      {
        enqueue: (group) => this.#enqueue(group),
        onRequest: (finished) => guard(() => options.onRequest?.(finished)),
      },
    );
    const onStatus = (subject: string, status: SourceStatus): void => {
      if (!status.ok) this.#counts.scrapeFailures++;
      this.#status(subject, status);
    };
    this.#replicas = new Replicas({ now, emit, guard, onStatus });
    for (const [name, exporter] of Object.entries(options.exporters)) {
      const onResult = (error: Error | undefined): void =>
        this.#status(name, {
          ok: !error,
          message: error ? `cannot export: ${describeError(error)}` : 'exporting spans',
        });
      this.#queues.set(name, new ExportQueue(exporter, options, onResult));
    }
    this.#timers = [
      setInterval(() => lag.beat(now()), BEAT_MS).unref(),
      setInterval(() => this.#tick(), TICK_MS).unref(),
    ];
  }

  /** Names an inference server, and starts reading its scheduler and GPU state. */
  addReplica(server: string | URL | ReplicaOptions): Replica {
    return this.#replicas.add(server);
  }

  /** A `fetch` that gives each inference request to a replica a span of its own. Other requests pass untouched. */
  wrapFetch(options: FetchOptions = {}): typeof fetch {
    const observe = (span: Span, given: ObserveOptions): Observation => this.observe(span, given);
    return observedFetch({ replicas: this.#replicas.all, observe, guard: (work) => this.#guard(work) }, options);
  }

  /** Makes `span` the request span of an inference request. Without one that records, the request is still evidence. */
  observe(span: Span | undefined, options: ObserveOptions): Observation {
    let observation: Observation | undefined;
    this.#guard(() => {
      const recording = span?.isRecording() && isSampled(span.spanContext());
      const data = span && recording ? this.#started.get(span.spanContext()) : undefined;
      if (recording && !data) {
        this.#status('provider', { ok: false, message: "an observed span's provider does not have this processor" });
      }
      observation = this.#requests.observe(span, data, options);
    });
    return observation ?? this.#requests.observe(undefined, undefined, { path: '' });
  }

  /** Takes the timings from vLLM's own spans, and exports them. Those of a request of ours are marked, and sampled with it. */
  receiveEngineSpans(spans: SpanData[]): void {
    for (const span of spans) this.#guard(() => this.#requests.engineSpan(span));
  }

  get counts(): Counts {
    const exporters = Object.fromEntries([...this.#queues].map(([name, queue]) => [name, { ...queue.counts }]));
    return { ...this.#requests.counts, ...this.#counts, exporters };
  }

  /** The streams that have waited longest for a first token, up to `limit` for each replica. */
  waiting(limit = 100): WaitingRequest[] {
    return this.#tracker.waiting(now(), limit);
  }

  /** For how many seconds each stuck replica has been so. */
  get stuck(): Record<string, number> {
    return this.#tracker.stuck;
  }

  onStart(span: SpanData): void {
    this.#guard(() => this.#started.set(span.spanContext(), span));
  }

  onEnd(span: SpanData): void {
    this.#guard(() => {
      if (!isSampled(span.spanContext()) || this.#requests.spanEnded(span)) return;
      this.#enqueue({ spans: expandedSpans(span), isRequest: false, notable: false });
    });
  }

  /** Exports what has ended, without waiting for evidence that is still to come. */
  async forceFlush(): Promise<void> {
    this.#guard(() => this.#tracker.flush());
    this.#guard(() => this.#requests.flush());
    await Promise.allSettled([...this.#queues.values()].map((queue) => queue.flush()));
  }

  shutdown(): Promise<void> {
    this.#shutdown ??= this.#stop();
    return this.#shutdown;
  }

  async #stop(): Promise<void> {
    for (const timer of this.#timers) clearInterval(timer);
    clearImmediate(this.#catchingUp);
    this.#replicas.stop();
    this.#guard(() => this.#requests.close(() => this.#guard(() => this.#tracker.flush())));
    await Promise.allSettled([...this.#queues.values()].map((queue) => queue.shutdown()));
  }

  #tick(): void {
    clearImmediate(this.#catchingUp);
    const ticked = this.#emit({ type: 'tick', at: now() });
    this.#guard(() => this.#requests.tick(now()));
    if (ticked && this.#tracker.behind) this.#catchingUp = setImmediate(() => this.#tick()).unref();
  }

  #emit(event: TrackerEvent): boolean {
    if (event.type === 'ended') this.#counts.requestsEnded++;
    if (inputs.hasSubscribers) inputs.publish(event);
    try {
      this.#tracker.apply(event);
      return true;
    } catch (error) {
      this.#caught(error);
      return false;
    }
  }

  #enqueue(group: Group): void {
    for (const queue of this.#queues.values()) queue.add(group);
  }

  #status(subject: string, status: SourceStatus): void {
    if (this.#statuses.get(subject) === status.message) return;
    this.#statuses.set(subject, status.message);
    const { onStatus = logStatus } = this.#options;
    this.#guard(() => onStatus(subject, status));
  }

  #guard(work: () => void): boolean {
    try {
      work();
      return true;
    } catch (error) {
      this.#caught(error);
      return false;
    }
  }

  /** Tells only of the first, and only where it happened: a message could quote a prompt. */
  #caught(error: unknown): void {
    if (this.#counts.internalErrors++ > 0) return;
    const place = error instanceof Error ? `${error.name} ${/^ +(at .*)$/m.exec(error.stack ?? '')?.[1]}` : 'unknown';
    this.#status('tokenwait', { ok: false, message: `some telemetry was lost to a bug: ${place}` });
  }
}

function isSampled({ traceFlags }: SpanContext): boolean {
  return (traceFlags & TraceFlags.SAMPLED) !== 0;
}

function logStatus(subject: string, { ok, message }: SourceStatus): void {
  diag[ok ? 'debug' : 'warn'](`tokenwait: ${subject}: ${message}`);
}

/** An HTTP status or a system error code where there is one. */
function describeError(error: Error): string {
  const code = (error as { code?: unknown }).code;
  return typeof code === 'number' ? `HTTP ${code}` : typeof code === 'string' ? code : error.message;
}
