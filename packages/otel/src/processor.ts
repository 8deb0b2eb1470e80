import { channel } from 'node:diagnostics_channel';
import type { Span } from '@opentelemetry/api';
import { hrTimeToMilliseconds } from '@opentelemetry/core';
import type { ReadableSpan, SpanExporter, SpanProcessor } from '@opentelemetry/sdk-trace-base';
import {
  keyOf,
  type Notice,
  type Report,
  type RequestRow,
  rowOf,
  type SpanAttributes,
  Tracker,
  type TrackerEvent,
  type TrackerSettings,
  timingOfEngineSpan,
  type WaitingRequest,
} from '@tokenwait/core';
import { type GpuSelector, type SourceStatus, type Watch, watchGpu, watchScheduler } from '@tokenwait/signals';
import { type ExportCounts, ExportQueue, type Group, type QueueOptions } from './export/export-queue.ts';
import { requestSpans } from './export/request-spans.ts';
import { Observation, type Observer } from './observation.ts';
import { Replica } from './replica.ts';
import { PrefixIndex } from './request/prefix-index.ts';
import type { Route } from './routes.ts';

export interface ProcessorOptions extends QueueOptions, TrackerSettings {
  /** By name. Each has a queue of its own, so one that is down holds up no other. */
  exporters: Record<string, SpanExporter>;
  /** For each request, when its spans are queued for export. */
  onRequest?(request: Finished): void;
  onNotice?(notice: Notice): void;
  /** Called when the state of a source or an exporter changes. */
  onStatus?(subject: string, status: SourceStatus): void;
}

export interface Finished {
  report: Report;
  row: RequestRow;
  /** Those of its request span. */
  attributes: SpanAttributes;
}

export interface ReplicaOptions {
  name: string;
  url: URL;
  /** For its `/metrics`. */
  headers?: Record<string, string>;
  ca?: string;
  scrapeIntervalMs?: number;
  gpu?: { source: URL | 'nvidia-smi'; select?: GpuSelector };
}

export interface Counts {
  requestsStarted: number;
  requestsEnded: number;
  scrapeFailures: number;
  /** Exceptions of our own, each of which cost some telemetry and no traffic. */
  internalErrors: number;
  exporters: Record<string, ExportCounts>;
}

const TICK_MS = 100;
const RECENT_REQUESTS = 20_000;
/** The accuracy tools record the tracker's inputs from here. */
const inputs = channel('tokenwait:inputs');

export const now = (): number => performance.now() / 1000;

/** Gives each observed request its phases and state, and exports it whole. Other spans pass on untouched. */
export class TokenwaitSpanProcessor implements SpanProcessor {
  readonly #options: ProcessorOptions;
  readonly #tracker: Tracker;
  readonly #observer: Observer;
  readonly #queues = new Map<string, ExportQueue>();
  readonly #watches: Watch[] = [];
  readonly #statuses = new Map<string, string>();
  /** Requests not yet exported, with their span once it has ended. */
  readonly #observed = new Map<string, ReadableSpan | undefined>();
  /** The replicas of exported requests, for vLLM's spans that come after them. The older half is forgotten at once. */
  #recent: [Map<string, string | undefined>, Map<string, string | undefined>] = [new Map(), new Map()];
  readonly #counts = { requestsStarted: 0, requestsEnded: 0, scrapeFailures: 0, internalErrors: 0 };
  readonly #ticker: NodeJS.Timeout;
  #replicas = 0;
  #shutdown: Promise<void> | undefined;

  constructor(options: ProcessorOptions) {
    this.#options = options;
    this.#tracker = new Tracker(options, {
      onReport: (key, report) => this.#guard(() => this.#export(key, report)),
      onNotice: (notice) => this.#guard(() => options.onNotice?.(notice)),
    });
    this.#observer = {
      now,
      emit: (event) => this.#emit(event),
      guard: (work) => this.#guard(work),
      prefixes: new PrefixIndex(),
    };
    for (const [name, exporter] of Object.entries(options.exporters)) {
      const onResult = (error: Error | undefined): void =>
        this.#status(name, {
          ok: !error,
          message: error ? `cannot export: ${describeError(error)}` : 'exporting spans',
        });
      this.#queues.set(name, new ExportQueue(exporter, options, onResult));
    }
    this.#ticker = setInterval(() => this.#emit({ type: 'tick', at: now() }), TICK_MS).unref();
  }

  /** Starts reading a server's scheduler and GPU state. */
  addReplica({ name, url, headers, ca, scrapeIntervalMs, gpu }: ReplicaOptions): Replica {
    const replica = new Replica(name, url, this.#replicas++);
    const statusOf = (source: string) => (status: SourceStatus) => {
      if (!status.ok) this.#counts.scrapeFailures++;
      this.#status(`${name} ${source}`, status);
    };
    this.#watches.push(
      watchScheduler({
        url,
        headers,
        ca,
        intervalMs: scrapeIntervalMs,
        now,
        onStatus: statusOf('scheduler'),
        onSample: (sample) => {
          replica.isVllm = true;
          this.#emit({ type: 'scheduler', replica: name, sample });
        },
      }),
    );
    if (gpu) {
      this.#watches.push(
        watchGpu({
          ...gpu,
          now,
          onStatus: statusOf('GPU'),
          onSample: (sample) => this.#emit({ type: 'gpu', replica: name, sample }),
        }),
      );
    }
    return replica;
  }

  /** Makes `span`, just started and recording, the request span of an inference request. */
  observe(span: Span, route: Route, tenant?: string): Observation {
    this.#counts.requestsStarted++;
    this.#observed.set(keyOf(span.spanContext()), undefined);
    return new Observation(this.#observer, span, route, tenant);
  }

  /** Takes the timings from vLLM's own spans, marks those that belong to a request of ours, and exports them all. */
  receiveEngineSpans(spans: ReadableSpan[]): void {
    for (const span of spans) {
      const key = span.name === 'llm_request' && span.parentSpanContext ? keyOf(span.parentSpanContext) : '';
      const ours = this.#observed.has(key) || this.#recent.some((keys) => keys.has(key));
      const timing = ours ? timingOfEngineSpan(span.attributes) : undefined;
      if (timing) this.#emit({ type: 'engine_span', key, at: now(), timing, replica: this.#recent[0].get(key) });
      const mark: SpanAttributes = { 'tokenwait.expanded': true };
      const marked = ours ? { ...span, attributes: { ...span.attributes, ...mark } } : span;
      this.#enqueue({ spans: [marked], isRequest: false, notable: false });
    }
  }

  get counts(): Counts {
    const exporters = Object.fromEntries([...this.#queues].map(([name, queue]) => [name, { ...queue.counts }]));
    return { ...this.#counts, exporters };
  }

  waiting(limit = 100): WaitingRequest[] {
    return this.#tracker.waiting(now(), limit);
  }

  /** For how many seconds each stuck replica has been so. */
  get stuck(): Record<string, number> {
    return this.#tracker.stuck;
  }

  onStart(): void {}

  onEnd(span: ReadableSpan): void {
    const key = keyOf(span.spanContext());
    if (!this.#observed.has(key)) this.#enqueue({ spans: [span], isRequest: false, notable: false });
    else this.#observed.set(key, span);
  }

  async forceFlush(): Promise<void> {
    this.#guard(() => this.#tracker.flush());
    await Promise.all([...this.#queues.values()].map((queue) => queue.flush()));
  }

  shutdown(): Promise<void> {
    this.#shutdown ??= this.#stop();
    return this.#shutdown;
  }

  async #stop(): Promise<void> {
    clearInterval(this.#ticker);
    for (const watch of this.#watches) watch.stop();
    this.#guard(() => this.#tracker.flush());
    await Promise.allSettled([...this.#queues.values()].map((queue) => queue.shutdown()));
  }

  #emit(event: TrackerEvent): void {
    if (event.type === 'ended') this.#counts.requestsEnded++;
    if (inputs.hasSubscribers) inputs.publish(event);
    this.#guard(() => this.#tracker.apply(event));
  }

  #export(key: string, report: Report): void {
    const span = this.#observed.get(key);
    this.#observed.delete(key);
    const { record } = report;
    if (this.#recent[0].set(key, record.replica).size >= RECENT_REQUESTS) this.#recent = [new Map(), this.#recent[0]];
    if (!span) return;
    const spans = requestSpans(span, report);
    this.#enqueue({
      spans,
      isRequest: true,
      notable: report.slow === true || record.outcome !== 'ok' || !!report.blocked,
    });
    const [{ attributes }] = spans;
    const times = { startMs: hrTimeToMilliseconds(span.startTime), duration: record.endedAt - record.startedAt };
    this.#options.onRequest?.({ report, attributes, row: rowOf({ ...span.spanContext(), ...times }, attributes) });
  }

  #enqueue(group: Group): void {
    for (const queue of this.#queues.values()) queue.add(group);
  }

  #status(subject: string, status: SourceStatus): void {
    if (this.#statuses.get(subject) === status.message) return;
    this.#statuses.set(subject, status.message);
    this.#guard(() => this.#options.onStatus?.(subject, status));
  }

  #guard(work: () => void): boolean {
    try {
      work();
      return true;
    } catch (error) {
      // Only the first, and only where it happened: a message could quote a prompt.
      if (this.#counts.internalErrors++ === 0) {
        const place =
          error instanceof Error ? `${error.name} ${/^ +(at .*)$/m.exec(error.stack ?? '')?.[1]}` : 'unknown';
        this.#status('tokenwait', { ok: false, message: `some telemetry was lost to a bug: ${place}` });
      }
      return false;
    }
  }
}

/** An HTTP status or a system error code where there is one. */
function describeError(error: Error): string {
  const code = 'code' in error ? error.code : undefined;
  return typeof code === 'number' ? `HTTP ${code}` : typeof code === 'string' ? code : error.message;
}
