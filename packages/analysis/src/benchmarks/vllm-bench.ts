// The result file of `vllm bench serve`. See `benchmark` and `main_async` in vllm/benchmarks/serve.py.
import { SourceError } from '@tokenwait/signals';
import { numberOf } from '../spans/formats.ts';
import { type Json, listOf } from '../spans/span.ts';
import {
  type BenchmarkRequest,
  type BenchmarkRun,
  chunkTimesOf,
  countOf,
  engineTimingOf,
  nameOf,
  outcomeOfError,
} from './run.ts';

const COLUMNS = ['start_times', 'ttfts', 'itls', 'input_lens', 'output_lens'];

/** Gives nothing for any other document. Throws where it has no requests to read. */
export function vllmBenchRun(file: Json): BenchmarkRun | undefined {
  if (!('ttfts' in file || ('completed' in file && 'total_output_tokens' in file))) return undefined;
  if (!('ttfts' in file))
    throw new SourceError('it has only the totals of a benchmark. Add --save-detailed to vllm bench serve.');
  if (!('start_times' in file))
    throw new SourceError(
      'it has no start_times, so it does not say which requests ran together. Run vllm bench serve --save-detailed from a newer vLLM; the server can stay as it is.',
    );
  const uneven = COLUMNS.find((name) => !Array.isArray(file[name]) || file[name].length !== file.ttfts?.length);
  if (uneven) throw new SourceError(`its ${uneven} is not a list with one entry for each request.`);

  const requests = listOf(file.ttfts).map((_, index) => requestOf(file, index));
  // The start times are on a monotonic clock. The date is taken as the run ends.
  const endedAt = secondsOfDate(file.date);
  const lastEnd = requests.reduce((last, { sentAt, duration }) => Math.max(last, sentAt + duration || 0), 0);
  for (const request of requests) request.sentAt += endedAt === undefined ? 0 : endedAt - lastEnd;
  return { tool: 'vllm bench serve', requests, undated: endedAt === undefined };
}

function requestOf(file: Json, index: number): BenchmarkRequest {
  const number = (column: string): number => numberOf(file[column]?.[index]);
  const [ttft, error] = [number('ttfts'), file.errors?.[index]];
  // A request that failed before a token has a TTFT of 0, and no time of its failure.
  const chunksAfter = ttft === 0 ? [] : chunkTimesOf(ttft, listOf(file.itls[index]).map(numberOf));
  const failed = Boolean(error) || ttft === 0;
  return {
    requestId: String(index),
    model: nameOf(file.model_id),
    sentAt: number('start_times'),
    chunksAfter,
    duration: chunksAfter.at(-1) ?? 0,
    outcome: failed ? outcomeOfError(error) : 'ok',
    timing: engineTimingOf(number('server_queue_times'), number('server_ttfts')),
    inputTokens: countOf(file.input_lens[index]),
    outputTokens: failed ? undefined : countOf(file.output_lens[index]),
  };
}

/** It is written as 20261224-140500, in the local time of the machine that ran the benchmark. We take that for ours. */
function secondsOfDate(date: unknown): number | undefined {
  const text = String(date);
  const iso = text.replace(/^(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d)$/, '$1-$2-$3T$4:$5:$6');
  return (iso !== text && Date.parse(iso) / 1000) || undefined;
}
