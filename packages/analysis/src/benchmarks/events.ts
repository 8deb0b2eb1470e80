// Turns a benchmark's requests into the events that a proxy would have had of them.
import { createHash } from 'node:crypto';
import { keyOf, type RequestRecord, type TrackerEvent } from '@tokenwait/core';
import { estimateAdmissions, overlongWaitsOf, type Slots, slotsOf, waitEndOf } from './queue.ts';
import type { BenchmarkRequest, BenchmarkRun } from './run.ts';

/** As often as a proxy reads the gauges. */
const SAMPLE_INTERVAL_SECONDS = 0.25;
/** The files have counts and no text, while the engine model sizes an open request by its text. This ratio is usual. */
const BYTES_PER_TOKEN = 4;
/** Older benchmarks count the chat route's opening event as a chunk, though it comes with the first token. */
const MAX_OPENING_EVENT_SECONDS = 0.001;

type Timed = [at: number, event: TrackerEvent];

export interface Replay {
  requests: Map<string, ReplayedRequest>;
  /** In time order, in seconds from the first request. */
  events: Iterable<Timed>;
}

export interface ReplayedRequest {
  request: BenchmarkRequest;
  record: RequestRecord;
  /** Prefills cannot account for its wait. */
  overlong?: boolean;
}

export function replayOf(run: BenchmarkRun): Replay {
  const inOrder = run.requests.toSorted((a, b) => a.sentAt - b.sentAt);
  const origin = inOrder[0]?.sentAt ?? 0;
  const all: ReplayedRequest[] = inOrder.map((request) => ({ request, record: recordOf(request, origin) }));
  const records = all.map(({ record }) => record);
  const overlong = overlongWaitsOf(records);
  for (const each of all) each.overlong = overlong.has(each.record);
  const slots = slotsOf(records, overlong);
  // Where the chunks show the steps, the engine model finds each admission itself.
  const held = all.flatMap(({ request, record, overlong }) => (overlong && request.onlyFirstAndLast ? record : []));
  if (slots) estimateAdmissions(records, held);
  const requests = new Map(all.map((each) => [keyOf(each.record), each]));
  return { requests, events: eventsOf([...requests.values()], slots) };
}

function recordOf(request: BenchmarkRequest, origin: number): RequestRecord {
  const { requestId, chunksAfter, headersAfter = 0, duration, outcome, inputTokens } = request;
  // A file has no trace ids. With a hash, a request keeps its id, and counts once however often it is read.
  const hash = createHash('sha256').update(`${requestId} ${request.sentAt} ${duration}`).digest('hex');
  const sentAt = request.sentAt - origin;
  const at = (after: number | undefined): number | undefined => (after === undefined ? undefined : sentAt + after);
  return {
    traceId: hash.slice(0, 32),
    spanId: hash.slice(32, 48),
    model: request.model,
    generates: true,
    streamed: chunksAfter.length > 0 || outcome !== 'ok',
    prompt: inputTokens === undefined ? undefined : { bytes: inputTokens * BYTES_PER_TOKEN },
    startedAt: sentAt,
    sentAt,
    headersAt: sentAt + Math.min(headersAfter, chunksAfter[0] ?? duration),
    firstTokenAt: at(chunksAfter[0]),
    lastTokenAt: at(chunksAfter.at(-1)),
    endedAt: sentAt + Math.max(duration, chunksAfter.at(-1) ?? 0),
    outcome,
    timing: request.timing,
    inputTokens,
    cachedTokens: request.cachedTokens,
    outputTokens: request.outputTokens,
  };
}

/** A long run has millions of chunks, so the events are made and sorted for one interval at a time. */
function* eventsOf(arrivals: ReplayedRequest[], slots: Slots | undefined): Generator<Timed> {
  const open = new Set<{ record: RequestRecord; events: Iterator<Timed, undefined>; next?: Timed }>();
  for (let [at, arrived] = [0, 0]; arrived < arrivals.length || open.size > 0; at += SAMPLE_INTERVAL_SECONDS) {
    if (open.size === 0) at = Math.max(at, arrivals[arrived]?.record.startedAt ?? at);
    for (let next = arrivals[arrived]; next && next.record.startedAt <= at; next = arrivals[++arrived]) {
      const events = eventsOfRequest(next);
      open.add({ record: next.record, events, next: events.next().value });
    }
    const due: Timed[] = [];
    let [decoding, waiting] = [0, 0];
    for (const each of open) {
      for (; each.next && each.next[0] <= at; each.next = each.events.next().value) due.push(each.next);
      const waitEnd = waitEndOf(each.record);
      if (!each.next) open.delete(each);
      else if (waitEnd !== undefined && waitEnd <= at) decoding++;
      else if (waitEnd !== undefined) waiting++;
    }
    yield* due.sort((a, b) => a[0] - b[0]);
    // The gauges are worked out as from vLLM's spans. The head of the queue is in prefill, unless the slots are full.
    // An end that the client read late must not pass for one more slot.
    decoding = Math.min(decoding, slots?.count ?? decoding);
    const heldAt = slots && decoding + waiting > slots.count && slots.areFullAt(at) ? slots.count : undefined;
    const running = heldAt ?? decoding + Math.min(1, waiting);
    const fromSpans = { decoding: heldAt ?? decoding, queueHeld: heldAt !== undefined };
    const sample = { at, running, waiting: decoding + waiting - running, fromSpans };
    yield [at, { type: 'scheduler', replica: '', sample }];
    yield [at, { type: 'tick', at }];
  }
}

function* eventsOfRequest({ request, record }: ReplayedRequest): Generator<Timed, undefined> {
  const key = keyOf(record);
  const { traceId, spanId, model, prompt, startedAt, headersAt = startedAt, endedAt, outputTokens } = record;
  // A request whose wait is unknown is no evidence of what the engine did.
  if (waitEndOf(record) !== undefined) {
    const streamed = !request.onlyFirstAndLast;
    const start = { traceId, spanId, model, prompt, startedAt, sentAt: startedAt, generates: true, streamed };
    yield [startedAt, { type: 'sent', key, at: startedAt, request: start }];
    if (streamed) yield [headersAt, { type: 'headers', key, at: headersAt }];
    const [first = 0, second = Number.POSITIVE_INFINITY] = request.chunksAfter;
    const chunks = streamed ? request.chunksAfter.toSpliced(1, second - first < MAX_OPENING_EVENT_SECONDS ? 1 : 0) : [];
    // No file says which chunks held several tokens, so those after the first share them evenly.
    const tokensPerChunk = outputTokens === undefined ? 1 : (outputTokens - 1) / (chunks.length - 1);
    for (const [index, after] of chunks.entries()) {
      const textLength = Math.max(1, Math.round((index === 0 ? 1 : tokensPerChunk) * BYTES_PER_TOKEN));
      yield [startedAt + after, { type: 'output', key, at: startedAt + after, textLength }];
    }
  }
  yield [endedAt, { type: 'ended', key, record }];
}
