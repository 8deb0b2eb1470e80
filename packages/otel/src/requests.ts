import { randomBytes } from 'node:crypto';
import {
  type HrTime,
  INVALID_SPAN_CONTEXT,
  isSpanContextValid,
  type Span,
  type SpanContext,
  SpanStatusCode,
} from '@opentelemetry/api';
import {
  describeRequest,
  keyOf,
  merged,
  type Report,
  rowOf,
  type SpanAttributes,
  timingOfEngineSpan,
} from '@tokenwait/core';
import type { Group } from './export/export-queue.ts';
import { requestSpans } from './export/request-spans.ts';
import { isNotable, Sampler } from './export/sampler.ts';
import { type Description, Observation, type Observer } from './observation.ts';
import type { Finished } from './options.ts';
import { inferenceRoute, type Route } from './routes.ts';
import { after, amended, later, type SpanData } from './spans.ts';

export interface ObserveOptions {
  /** The route on the inference server, such as `/v1/chat/completions`. */
  path: string;
  tenant?: string;
  /** The span was started just now, for this request alone. The observation then names it and ends it. */
  ownsSpan?: boolean;
}

interface Listener {
  enqueue(group: Group): void;
  onRequest(finished: Finished): void;
}

interface Entry {
  key: string;
  startedAt: number;
  startTime: HrTime;
  observation: Observation;
  ownsSpan: boolean;
  /** Absent where there is nothing to export. */
  span?: SpanData;
  description?: Description;
  report?: Report;
  isBlocker?: boolean;
  /** vLLM's own spans, while they wait for its fate. */
  engineSpans: SpanData[];
}

/** Seconds: for the application to end its span after the reply, and to end an observation of its span at all. */
const [MAX_SPAN_WAIT, MAX_OPEN_AGE] = [30, 3600];
const [MAX_OPEN, MAX_AWAITING_SPAN, MAX_ENGINE_SPANS, RECENT_REQUESTS] = [100_000, 10_000, 256, 10_000];
const OTHER_ROUTE: Route = { path: 'other', operation: 'inference' };
const EXPANDED: SpanAttributes = { 'tokenwait.expanded': true };

/** Joins each request's span, report and engine spans, which come in any order, and lets sampling decide on them. */
export class Requests {
  readonly counts = { requestsStarted: 0, requestsSampledOut: 0 };
  readonly #observer: Observer;
  readonly #listener: Listener;
  readonly #sampler: Sampler;
  readonly #sampling: boolean;
  /** Until their fate is final. */
  readonly #entries = new Map<string, Entry>();
  /** Without a report yet, oldest first. */
  readonly #open = new Set<Entry>();
  /** With a report, and since when, but with a span that has not ended. */
  readonly #awaitingSpan = new Map<Entry, number>();
  /** The key of each span that we export in our own time, or have exported. */
  readonly #claimed = new WeakMap<SpanData, string>();
  /** Settled requests, for vLLM's spans that come after them. The older half is forgotten at once. */
  #recent: Map<string, { replica?: string; kept: boolean }>[] = [new Map()];

  constructor(observer: Observer, sampleRate: number, listener: Listener) {
    this.#observer = observer;
    this.#listener = listener;
    this.#sampler = new Sampler(sampleRate);
    this.#sampling = sampleRate < 1;
  }

  /** `data` is `span` as the SDK gave it to the processor, if it is to be exported. */
  observe(span: Span | undefined, data: SpanData | undefined, options: ObserveOptions): Observation {
    const { path, tenant, ownsSpan = false } = options;
    const id = this.#idOf(span?.spanContext() ?? INVALID_SPAN_CONTEXT);
    const key = keyOf(id);
    const exportable = data && !this.#claimed.has(data) ? data : undefined;
    const onEnd = (description: Description): void => {
      entry.description = description;
      if (!ownsSpan || !span) return;
      if (description.failed) span.setStatus({ code: SpanStatusCode.ERROR });
      span.updateName(description.name).setAttributes(description.attributes).end();
    };
    const wallClock = after([0, 0], Date.now() / 1000);
    const entry: Entry = {
      key,
      startedAt: this.#observer.now(),
      startTime: !exportable ? wallClock : ownsSpan ? exportable.startTime : later(exportable.startTime, wallClock),
      observation: new Observation(
        this.#observer,
        inferenceRoute('POST', path) ?? OTHER_ROUTE,
        { tenant, ...id },
        onEnd,
      ),
      ownsSpan,
      span: exportable,
      engineSpans: [],
    };
    if (exportable) this.#claimed.set(exportable, key);
    this.#entries.set(key, entry);
    this.#open.add(entry);
    this.counts.requestsStarted++;
    return entry.observation;
  }

  /** Returns whether the span is a request's, and so is not the caller's to export. */
  spanEnded(span: SpanData): boolean {
    const key = this.#claimed.get(span);
    const entry = this.#entries.get(key ?? '');
    if (entry && this.#awaitingSpan.has(entry)) this.#finish(entry);
    return key !== undefined;
  }

  reported(key: string, report: Report): void {
    for (const blocker of [report.verdict?.culprit, report.decode?.blocker]) {
      const named = blocker && this.#entries.get(keyOf(blocker));
      if (!named) continue;
      named.isBlocker = true;
      this.#sampler.keep(named.key);
    }
    const entry = this.#entries.get(key);
    if (!entry) return;
    entry.report = report;
    this.#open.delete(entry);
    if (entry.span && !entry.span.ended) this.#awaitingSpan.set(entry, this.#observer.now());
    else this.#finish(entry);
  }

  /** Takes the timings of a span of vLLM's own, if it belongs to a request of ours, whose fate it then shares. */
  engineSpan(span: SpanData): void {
    const key = span.name === 'llm_request' && span.parentSpanContext ? keyOf(span.parentSpanContext) : '';
    const [entry, settled] = [this.#entries.get(key), this.#settled(key)];
    if (!entry && !settled) {
      this.#pass(span);
      return;
    }
    const marked = amended(span, { attributes: merged(span.attributes, EXPANDED) });
    if (!this.#sampling || settled?.kept) this.#pass(marked);
    else if (entry && entry.engineSpans.length < MAX_ENGINE_SPANS) entry.engineSpans.push(marked);
    const timing = timingOfEngineSpan(span.attributes);
    const replica = settled?.replica ?? entry?.report?.record.replica;
    if (timing) this.#observer.emit({ type: 'engine_span', key, at: this.#observer.now(), timing, replica });
  }

  tick(now: number): void {
    let surplus = this.#open.size - MAX_OPEN;
    for (const { observation, ownsSpan, startedAt } of this.#open) {
      const tooMany = surplus-- > 0;
      if (!tooMany && now - startedAt < MAX_OPEN_AGE) break;
      if (tooMany || !ownsSpan) observation.end({ kind: 'timeout', errorType: 'never_ended' });
    }
    for (const [entry, since] of this.#awaitingSpan) {
      if (now - since < MAX_SPAN_WAIT && this.#awaitingSpan.size <= MAX_AWAITING_SPAN) break;
      this.#finish(entry);
    }
    const [oldest] = this.#open;
    this.#sampler.tick(now, oldest?.startedAt ?? Number.POSITIVE_INFINITY);
  }

  flush(): void {
    this.#sampler.flush();
  }

  /** `report` must have the tracker report all that has ended. */
  close(report: () => void): void {
    for (const { observation } of this.#open) observation.end({ kind: 'truncated', errorType: 'shutdown' });
    report();
    this.tick(Number.POSITIVE_INFINITY);
  }

  #finish(entry: Entry): void {
    const { key, span, startTime, ownsSpan, description } = entry;
    const report = entry.report as Report;
    const { record } = report;
    this.#awaitingSpan.delete(entry);
    // What the application has said of its own span stands, such as its route and the status that it answered.
    const attributes = describeRequest(report, Object.assign({}, description?.attributes, span?.attributes));
    const notable = isNotable(report) || entry.isBlocker === true;

    const settle = (kept: boolean, weight?: number): void => {
      this.#remember(entry, kept);
      if (!span) return;
      if (kept) {
        const measured = { report, startTime, attributes, ownsSpan, failed: description?.failed === true };
        const spans = [...requestSpans(span, measured, weight), ...entry.engineSpans];
        this.#listener.enqueue({ spans, isRequest: true, notable: notable || entry.isBlocker === true });
      } else if (!ownsSpan) {
        // Without it the application's trace would have a hole, so it leaves as any other span does.
        this.#claimed.delete(span);
        if (span.ended) this.#pass(span);
      }
    };
    if (!span) settle(false);
    const candidate = { key, traceId: record.traceId, notable, urgent: !ownsSpan, settle };
    const exported = span !== undefined && this.#sampler.offer(candidate, this.#observer.now());
    const times = { startMs: startTime[0] * 1e3 + startTime[1] / 1e6, duration: record.endedAt - record.startedAt };
    const row = rowOf({ traceId: record.traceId, spanId: record.spanId, ...times }, attributes);
    this.#listener.onRequest({ report, attributes, row, exported });
  }

  #remember(entry: Entry, kept: boolean): void {
    const { key, report } = entry;
    const [newer = new Map()] = this.#recent;
    // The entry is old by now, and even as garbage it would take the young report into V8's old generation.
    entry.report = entry.description = undefined;
    this.#entries.delete(key);
    if (!kept) this.counts.requestsSampledOut++;
    if (newer.set(key, { replica: report?.record.replica, kept }).size >= RECENT_REQUESTS) {
      this.#recent = [new Map(), newer];
    }
  }

  #settled(key: string): { replica?: string; kept: boolean } | undefined {
    return this.#recent[0]?.get(key) ?? this.#recent[1]?.get(key);
  }

  #pass(span: SpanData): void {
    this.#listener.enqueue({ spans: [span], isRequest: false, notable: false });
  }

  /** A span that is not recording may have no id, or its parent's, and a span may be observed twice. */
  #idOf(context: SpanContext): { traceId: string; spanId: string } {
    const valid = isSpanContextValid(context);
    const taken = !valid || context.isRemote || this.#entries.has(keyOf(context)) || this.#settled(keyOf(context));
    return {
      traceId: valid ? context.traceId : randomBytes(16).toString('hex'),
      spanId: taken ? randomBytes(8).toString('hex') : context.spanId,
    };
  }
}
