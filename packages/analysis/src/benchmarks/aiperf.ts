// AIPerf's profile_export.jsonl, which has a line for each request. See `MetricRecordInfo` in its source.
import type { Outcome } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import { numberOf } from '../spans/formats.ts';
import { type Json, listOf } from '../spans/span.ts';
import { type BenchmarkRequest, chunkTimesOf, countOf, nameOf, outcomeOfError } from './run.ts';

const SECONDS_PER_UNIT: Record<string, number> = { ns: 1e-9, us: 1e-6, ms: 1e-3, sec: 1 };
/** AIPerf gives this status to a request that it cancelled itself. */
const CLIENT_CLOSED_STATUS = 499;

/** Gives nothing for any other document. Throws for the summary that AIPerf writes beside its records. */
export function aiperfRequest(record: Json): BenchmarkRequest | undefined {
  if (record.request_latency?.unit || record.aiperf_version)
    throw new SourceError(
      'it has only the totals of a benchmark. Give the profile_export.jsonl that AIPerf writes with --export-level records.',
    );
  const { metadata, metrics, error } = record;
  if (metadata?.request_start_ns === undefined || !metrics) return undefined;

  const secondsUntil = (ns: unknown): number => (numberOf(ns) - numberOf(metadata.request_start_ns)) / 1e9;
  const secondsOf = ({ value, unit }: Json = {}): number[] =>
    listOf([value ?? []].flat()).map((each) => numberOf(each) * (SECONDS_PER_UNIT[unit] ?? Number.NaN));
  const [ttft] = secondsOf(metrics.time_to_first_token ?? {});
  const [latency] = secondsOf(metrics.request_latency ?? {});
  const gaps = secondsOf(metrics.inter_chunk_latency ?? {});
  const onlyFirstAndLast = gaps.length === 0 && ttft !== undefined && latency !== undefined && latency > ttft;
  const chunksAfter = ttft === undefined ? [] : onlyFirstAndLast ? [ttft, latency] : chunkTimesOf(ttft, gaps);
  return {
    requestId: nameOf(metadata.x_request_id),
    sentAt: numberOf(metadata.request_start_ns) / 1e9,
    headersAfter: secondsUntil(metadata.request_ack_ns) || undefined,
    chunksAfter,
    onlyFirstAndLast,
    duration: chunksAfter.at(-1) ?? latency ?? secondsUntil(metadata.request_end_ns),
    outcome: outcomeOf(error),
    // The server's own counts, where it gave them. The others are from AIPerf's tokenizer, without the chat template.
    inputTokens: countOf((metrics.usage_prompt_tokens ?? metrics.input_sequence_length)?.value),
    cachedTokens: countOf(metrics.usage_prompt_cache_read_tokens?.value),
    outputTokens: countOf((metrics.usage_completion_tokens ?? metrics.output_sequence_length)?.value),
    unmeasured: (metadata.phase_kind ?? metadata.benchmark_phase) === 'warmup',
  };
}

function outcomeOf(error: Json): Outcome {
  if (!error) return 'ok';
  if (error.code === CLIENT_CLOSED_STATUS) return 'client_closed';
  return /Timeout/.test(error.type) ? 'timeout' : outcomeOfError(error.code);
}
