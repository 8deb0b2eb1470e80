// GuideLLM's benchmarks.json. See `GenerativeBenchmarksReport` in its source. Version 0.4 moved a request's times from
// the request itself to `info.timings`, and both are read.
import type { Outcome } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import { numberOf } from '../spans/formats.ts';
import { type Json, listOf } from '../spans/span.ts';
import { type BenchmarkRequest, type BenchmarkRun, countOf, engineTimingOf, nameOf, outcomeOfError } from './run.ts';

const STATUSES = ['successful', 'incomplete', 'errored'] as const;
type Status = (typeof STATUSES)[number];

/** Gives nothing for any other document. The benchmarks of a sweep went to one server in turn, so they are one run. */
export function guidellmRun(report: Json): BenchmarkRun | undefined {
  const benchmarks = listOf(report.benchmarks).filter((each) => each?.metrics);
  if (benchmarks.length === 0) return undefined;
  const requests = benchmarks.flatMap((benchmark) => STATUSES.flatMap((status) => requestsOf(benchmark, status)));
  if (requests.length > 0) return { tool: 'GuideLLM', requests };
  throw new SourceError(
    "it has only the totals of a benchmark. Give GuideLLM's benchmarks.json, from a run without --sample-requests, --output-sampling or sample_size.",
  );
}

function requestsOf(benchmark: Json, status: Status): BenchmarkRequest[] {
  const model = nameOf(benchmark.config?.backend?.model ?? benchmark.worker?.backend_model);
  const [from, to] = [numberOf(benchmark.start_time), numberOf(benchmark.end_time)];
  const requests = listOf(benchmark.requests?.[status]).flatMap((stats) => {
    const request = requestOf(stats ?? {}, status);
    // GuideLLM measures the requests that overlap the time between its warm-up and its cool-down.
    return request
      ? { ...request, model, unmeasured: request.sentAt + request.duration < from || request.sentAt > to }
      : [];
  });
  const total = countOf((benchmark.metrics.request_totals ?? benchmark.request_totals)?.[status]) ?? 0;
  const isSample = total > listOf(benchmark.requests?.[status]).length;
  const measured = requests.filter(({ unmeasured }) => !unmeasured);
  if (isSample) for (const request of measured) request.weight = total / measured.length;
  return requests;
}

/** Gives nothing for a request that was still in GuideLLM's own queue when the benchmark ended. */
function requestOf(stats: Json, status: Status): BenchmarkRequest | undefined {
  const timings = (stats.info ?? stats.scheduler_info)?.timings ?? {};
  const start = timings.request_start ?? timings.resolve_start ?? stats.start_time;
  if (status === 'incomplete' && (timings.request_start ?? stats.start_time ?? undefined) === undefined)
    return undefined;
  const after = (at: unknown): number => numberOf(at) - numberOf(start);
  const first = timings.first_token_iteration ?? stats.first_token_time;
  const last = timings.last_token_iteration ?? stats.last_token_time ?? first;
  const engineSeconds = (name: string): number => numberOf(stats.response_metrics?.[name]) / 1000;
  return {
    requestId: nameOf(stats.request_id),
    responseId: nameOf(stats.response_id),
    sentAt: numberOf(start),
    chunksAfter: first ? [after(first), after(last)] : [],
    onlyFirstAndLast: true,
    duration: after(timings.request_end ?? timings.resolve_end ?? stats.end_time),
    outcome: outcomeOf(status, String(stats.info?.error ?? stats.error)),
    timing: engineTimingOf(engineSeconds('queue_time_ms'), engineSeconds('time_to_first_token_ms')),
    inputTokens: countOf(stats.prompt_tokens),
    cachedTokens: countOf(stats.cached_tokens),
    outputTokens: countOf(stats.output_tokens),
  };
}

/** An error is the text of an exception of httpx, as in `Client error '400 Bad Request' for url …`. */
function outcomeOf(status: Status, error: string): Outcome {
  if (status !== 'errored') return status === 'successful' ? 'ok' : 'client_closed';
  return /^\w*Timeout/.test(error) ? 'timeout' : outcomeOfError(/error \\?'(\d{3}) /.exec(error)?.[1]);
}
