import type { HrTime } from '@opentelemetry/api';
import {
  describeRequest,
  type EngineTiming,
  keyOf,
  merged,
  type Report,
  rowOf,
  type SpanAttributes,
  timingOfEngineSpan,
} from '@tokenwait/core';
import type { Ended, PipelineEvent, Started } from '../events.ts';
import type { Finished, PipelineOptions } from '../options.ts';
import type { Group } from './export-queue.ts';
import { requestSpans } from './request-spans.ts';
import { isNotable, Sampler } from './sampler.ts';
import { amended, type SpanData } from './span-data.ts';

/** The span that a request's report is written on. */
export interface RequestSpan {
  /** Absent where there is nothing to export, as when the application's sampler dropped it. */
  span?: SpanData;
  /** The one reading of the wall clock. All other times are offsets from it, so a step of that clock bends nothing. */
  startTime: HrTime;
  /** Only on a span of the application's own. Called if sampling leaves the request out, so that its trace has no hole. */
  release?(): void;
}

/** Gives a request's span to `use`, at once or when the application has ended it. */
export type SpanSource = (started: Started, ended: Ended, use: (span: RequestSpan) => void) => void;

interface Listener {
  enqueue(group: Group): void;
  onRequest(finished: Finished): void;
}

interface Entry {
  started: Started;
  ended?: Ended;
  replica?: string;
  isBlocker?: boolean;
  /** vLLM's own spans, while they wait for sampling to decide. */
  engineSpans: SpanData[];
}

/** vLLM sends one for each sequence. This is twice the largest `n` that OpenAI's API takes. */
const MAX_ENGINE_SPANS = 256;
/** vLLM exports every 5 s, so this covers late spans at up to 2,000 requests a second. */
const REMEMBERED_REQUESTS = 10_000;
const EXPANDED: SpanAttributes = { 'tokenwait.expanded': true };

/** Joins each request's span, report and engine spans, which come in any order, and lets sampling decide on them. */
export class SpanSink {
  kept = 0;
  sampledOut = 0;
  readonly #sampler: Sampler;
  readonly #sampling: boolean;
  /** Where ordinary requests get one span, this holds their phases, which follow if a later verdict names a blocker. */
  readonly #withheldPhases: Sampler | undefined;
  readonly #spanOf: SpanSource;
  readonly #listener: Listener;
  /** Until sampling has decided. */
  readonly #entries = new Map<string, Entry>();
  /** Without a report yet, oldest first. */
  readonly #open = new Set<Entry>();
  /** Decided requests, for vLLM's spans that come after them. The older of the two maps is forgotten at once. */
  #decided: Map<string, { replica?: string; kept: boolean }>[] = [new Map()];
  #now = 0;

  constructor({ sampleRate = 1, phaseSpans }: PipelineOptions, spanOf: SpanSource, listener: Listener) {
    this.#sampler = new Sampler(sampleRate);
    this.#sampling = sampleRate < 1;
    this.#withheldPhases = phaseSpans === 'notable' ? new Sampler(0) : undefined;
    this.#spanOf = spanOf;
    this.#listener = listener;
  }

  /** Takes an event before the tracker does, which may answer it with a report at once. */
  before(event: PipelineEvent): void {
    if (event.type === 'started') {
      const entry = { started: event, engineSpans: [] };
      this.#entries.set(event.key, entry);
      this.#open.add(entry);
    } else if (event.type === 'ended' || event.type === 'lost') {
      const entry = this.#entries.get(event.key);
      if (!entry) return;
      if (event.type === 'ended') [entry.ended, this.#now] = [event, event.record.endedAt];
      else if (this.#open.delete(entry)) this.#entries.delete(event.key);
    }
  }

  /** Takes an event after the tracker, whose reports may name a request that sampling is holding. */
  after(event: PipelineEvent): void {
    if (event.type === 'flush') this.#sampler.flush();
    if (event.type !== 'tick') return;
    const [oldest] = this.#open;
    this.#now = event.at;
    for (const sampler of [this.#sampler, this.#withheldPhases])
      sampler?.tick(event.at, oldest?.started.at ?? Number.POSITIVE_INFINITY);
  }

  reported(key: string, report: Report): void {
    for (const blocker of [report.verdict?.culprit, report.decode?.blocker]) {
      if (blocker) this.#withheldPhases?.keep(keyOf(blocker));
      const named = blocker && this.#entries.get(keyOf(blocker));
      if (!named) continue;
      named.isBlocker = true;
      this.#sampler.keep(named.started.key);
    }
    const entry = this.#entries.get(key);
    if (!entry?.ended) return;
    const { started, ended } = entry;
    this.#open.delete(entry);
    entry.replica = report.record.replica;
    this.#spanOf(started, ended, (span) => this.#finish(entry, ended, report, span));
  }

  /** Exports a span of vLLM's own. One that belongs to a request of ours is sampled with it, and gives its timings. */
  engineSpan(span: SpanData): { key: string; timing: EngineTiming; replica?: string } | undefined {
    const key = span.name === 'llm_request' && span.parentSpanContext ? keyOf(span.parentSpanContext) : '';
    const [entry, decided] = [this.#entries.get(key), this.#decisionOn(key)];
    const pass = (each: SpanData): void => this.#listener.enqueue({ spans: [each], isRequest: false, notable: false });
    if (!entry && !decided) return void pass(span);
    const marked = amended(span, { attributes: merged(span.attributes, EXPANDED) });
    if (!this.#sampling || decided?.kept) pass(marked);
    else if (entry && entry.engineSpans.length < MAX_ENGINE_SPANS) entry.engineSpans.push(marked);
    const timing = timingOfEngineSpan(span.attributes);
    return timing && { key, timing, replica: (decided ?? entry)?.replica };
  }

  knows(key: string): boolean {
    return this.#entries.has(key) || this.#decisionOn(key) !== undefined;
  }

  /** Decides on all that sampling still holds. */
  close(): void {
    this.#sampler.tick(Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY);
  }

  #finish(entry: Entry, { key, description }: Ended, report: Report, { span, startTime, release }: RequestSpan): void {
    const { traceId, spanId, startedAt, endedAt } = report.record;
    // What the application has said of its own span stands, such as its route and the status that it answered.
    const attributes = describeRequest(report, Object.assign({}, description.attributes, span?.attributes));
    const notable = isNotable(report) || entry.isBlocker === true;

    const decide = (kept: boolean, weight?: number): void => {
      this.#remember(entry, kept);
      if (!kept || !span) return void release?.();
      const measured = { report, startTime, attributes, ownsSpan: !release, failed: description.failed };
      const spans = requestSpans(span, measured, weight);
      const isWhole = notable || entry.isBlocker === true;
      if (!isWhole && this.#withheldPhases) this.#withhold(key, traceId, spans.splice(1));
      this.#listener.enqueue({ spans: [...spans, ...entry.engineSpans], isRequest: true, notable: isWhole });
    };
    if (!span) decide(false);
    // The proxies of a request's two legs must choose alike, even where the router does not pass the trace on.
    const legId = attributes['tokenwait.leg.prefill_id'] ?? attributes['gen_ai.response.id'];
    const candidate = {
      key,
      traceId: (report.record.leg && legId) || traceId,
      notable,
      urgent: release !== undefined,
      decide,
    };
    const exported = span !== undefined && this.#sampler.offer(candidate, this.#now);
    const startMs = startTime[0] * 1e3 + startTime[1] / 1e6;
    const row = rowOf({ traceId, spanId, startMs, duration: endedAt - startedAt }, attributes);
    this.#listener.onRequest({ report, attributes, row, exported });
  }

  #withhold(key: string, traceId: string, spans: SpanData[]): void {
    const decide = (isBlocker: boolean): void => {
      if (isBlocker && spans.length > 0) this.#listener.enqueue({ spans, isRequest: false, notable: false });
    };
    this.#withheldPhases?.offer({ key, traceId, notable: false, urgent: false, decide }, this.#now);
  }

  #remember(entry: Entry, kept: boolean): void {
    const { key } = entry.started;
    const [newer = new Map()] = this.#decided;
    this.#entries.delete(key);
    if (kept) this.kept++;
    else this.sampledOut++;
    if (newer.set(key, { replica: entry.replica, kept }).size >= REMEMBERED_REQUESTS)
      this.#decided = [new Map(), newer];
  }

  #decisionOn(key: string): { replica?: string; kept: boolean } | undefined {
    return this.#decided[0]?.get(key) ?? this.#decided[1]?.get(key);
  }
}
