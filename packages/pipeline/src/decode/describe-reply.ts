import { CLOCK_TOLERANCE_SECONDS, type RequestRecord, type SpanAttributes, withEngineTiming } from '@tokenwait/core';
import type { ReplyReader } from './reply-reader.ts';

/** What a reply says that the span takes and the record does not. */
export function describeReply(reply: ReplyReader, streamed: boolean): SpanAttributes {
  return {
    'gen_ai.response.id': reply.id,
    'gen_ai.response.model': reply.model,
    'gen_ai.response.finish_reasons': reply.finishes ? reply.finishReasons : undefined,
    'gen_ai.usage.reasoning.output_tokens': reply.usage.reasoning,
    'tokenwait.first_output': reply.firstOutput,
    'tokenwait.output_events': streamed ? reply.outputEvents : undefined,
    'tokenwait.observed': reply.skipped && 'partly',
  };
}

/** Adds a reply's marks, counts and timings to the record of its request. */
export function withReply(request: RequestRecord, reply: ReplyReader): RequestRecord {
  const { marks, usage, skipped, timing } = reply;
  const record: RequestRecord = {
    ...request,
    inputTokens: usage.input,
    cachedTokens: usage.cached,
    outputTokens: usage.output,
    acceptanceLength: reply.acceptanceLength,
    gaps: reply.gaps.summary(),
    ...marks,
  };
  if (record.streamed && skipped === 'oversized') {
    if (marks.firstTokenAt === undefined) return { ...record, unobserved: true };
  } else if (marks.firstOutputAt === undefined) {
    const { outcome } = record;
    // An engine that fails before the first token still sends the opening event.
    if (outcome !== 'ok' && outcome !== 'client_closed') return { ...record, firstTokenAt: undefined };
    if (skipped) record.unobserved = true;
    // An answer of nothing but its end token.
    else if (outcome === 'ok') record.firstTokenAt ??= record.firstEventAt;
  }
  // The reply of a prefill leg is its one token.
  if (record.leg === 'prefill' && record.outcome === 'ok') record.firstTokenAt ??= record.endedAt;
  // Hidden reasoning and tool parsers keep tokens out of a Responses stream, and vLLM sends no event for the first. It
  // does say how long before the last one that came.
  if (record.streamed && reply.mayHideFirstToken && timing?.decode !== undefined) {
    const firstTokenAt = record.endedAt - timing.decode;
    if (firstTokenAt < (record.firstTokenAt ?? Infinity) - CLOCK_TOLERANCE_SECONDS) record.firstTokenAt = firstTokenAt;
  }
  return timing ? withEngineTiming(record, timing) : record;
}
