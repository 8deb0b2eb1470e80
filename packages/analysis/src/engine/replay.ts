import {
  describeRequest,
  keyOf,
  type RequestRecord,
  type RequestRow,
  rowOf,
  Tracker,
  type TrackerSettings,
} from '@tokenwait/core';
import type { EngineRequest } from './engine-request.ts';

/** As often as a proxy reads the gauges. */
const SAMPLE_INTERVAL_SECONDS = 0.25;
/** Spans place an event to within a step or two, so a queue that stood for less time may never have been held. */
const MIN_HOLD_SECONDS = 0.1;
const STAGES = ['sent', 'queued', 'scheduled', 'first_token', 'ended'] as const;

/** How many of an engine's sequences are at each stage, and since when its queue has stood with no prefill running. */
interface Gauges {
  waiting: number;
  prefilling: number;
  decoding: number;
  heldSince?: number;
}

/**
 * Gives vLLM's own spans their verdicts, by turning them into the events that a proxy would have had without streams.
 * All `sequences`, in order of arrival, are evidence. Those in `wanted` become rows.
 */
export function replay(
  sequences: readonly EngineRequest[],
  wanted: ReadonlySet<EngineRequest>,
  settings: TrackerSettings,
): RequestRow[] {
  const rows: RequestRow[] = [];
  const open = new Map<string, EngineRequest>();
  const tracker = new Tracker(settings, {
    onNotice: () => {},
    onReport(key, report) {
      const sequence = open.get(key) as EngineRequest;
      open.delete(key);
      if (!wanted.has(sequence)) return;
      const row = rowOf(sequence, describeRequest(report));
      [row.responseId, row.model] = [sequence.id, sequence.model];
      row.evidence &&= flat(row.evidence);
      if (row.decode?.evidence) row.decode.evidence = flat(row.decode.evidence);
      rows.push(row);
    },
  });

  const originMs = sequences[0]?.startMs ?? 0;
  const times = new Float64Array(sequences.length * STAGES.length);
  sequences.forEach(({ startMs, ttft, queue, prefill, duration }, index) => {
    const offsets = [0, Math.max(0, ttft - prefill - queue), Math.max(0, ttft - prefill), ttft, duration];
    times.set(
      offsets.map((offset) => (startMs - originMs) / 1000 + offset),
      index * STAGES.length,
    );
  });
  const timeOf = (event: number): number => times[event] as number;
  const gauges = new Map<string, Gauges>();
  const sample = (
    replica: string,
    { waiting, prefilling, decoding, heldSince = Infinity }: Gauges,
    at: number,
  ): void => {
    const fromSpans = { decoding, queueHeld: at - heldSince >= MIN_HOLD_SECONDS };
    tracker.apply({ type: 'scheduler', replica, sample: { at, waiting, running: prefilling + decoding, fromSpans } });
  };
  let [sampleAt, awaitingToken] = [0, 0];

  for (const event of Uint32Array.from(times.keys()).sort((a, b) => timeOf(a) - timeOf(b) || a - b)) {
    const [at, index] = [timeOf(event), Math.floor(event / STAGES.length)];
    // While all are decoding, nothing changes between events.
    if (awaitingToken === 0) sampleAt = Math.max(sampleAt, at - SAMPLE_INTERVAL_SECONDS);
    for (; sampleAt < at; sampleAt += SAMPLE_INTERVAL_SECONDS) {
      for (const [replica, gauge] of gauges) sample(replica, gauge, sampleAt);
      tracker.apply({ type: 'tick', at: sampleAt });
    }

    const sequence = sequences[index] as EngineRequest;
    const gauge = gauges.get(sequence.sender.engine) ?? { waiting: 0, prefilling: 0, decoding: 0 };
    const stage = STAGES[event % STAGES.length];
    // A hold that ends now may have fallen between two samples.
    if (stage === 'scheduled' && at - (gauge.heldSince ?? at) >= MIN_HOLD_SECONDS)
      sample(sequence.sender.engine, gauge, at);
    if (stage === 'sent') {
      gauges.set(sequence.sender.engine, gauge);
      awaitingToken++;
      open.set(keyOf(sequence), sequence);
      tracker.apply({ type: 'sent', key: keyOf(sequence), at, request: recordOf(sequence, at) });
    } else if (stage === 'queued') gauge.waiting++;
    else if (stage === 'scheduled') {
      gauge.waiting--;
      gauge.prefilling++;
    } else if (stage === 'first_token') {
      gauge.prefilling--;
      gauge.decoding++;
      awaitingToken--;
    } else {
      gauge.decoding--;
      tracker.apply({ type: 'ended', key: keyOf(sequence), record: recordOf(sequence, timeOf(index * STAGES.length)) });
    }
    const held = gauge.waiting > 0 && gauge.prefilling === 0 && gauge.decoding > 0;
    gauge.heldSince = held ? (gauge.heldSince ?? at) : undefined;
  }
  tracker.apply({ type: 'flush' });
  return rows;
}

/** V8 keeps a sentence as the pieces that it was joined from, which take several times its size. */
const flat = (text: string): string => Buffer.from(text).toString();

function recordOf(sequence: EngineRequest, startedAt: number): RequestRecord {
  const { traceId, spanId, sender, model, ttft, queue, prefill, duration, inputTokens, outputTokens } = sequence;
  return {
    traceId,
    spanId,
    replica: sender.engine,
    model,
    generates: true,
    streamed: false,
    outcome: 'ok',
    startedAt,
    sentAt: startedAt,
    firstTokenAt: startedAt + ttft,
    endedAt: startedAt + duration,
    timing: { source: 'engine_span', queue, prefill, decode: duration - ttft },
    inputTokens,
    outputTokens,
  };
}
