import { STATUS_CODES } from 'node:http';
import { type EngineTiming, isDuration, type Outcome } from '@tokenwait/core';
import { numberOf } from '../spans/formats.ts';

/** One request, as a load generator saw it. Durations are seconds from its sending. */
export interface BenchmarkRequest {
  requestId?: string;
  responseId?: string;
  model?: string;
  /** Seconds since the epoch. */
  sentAt: number;
  headersAfter?: number;
  /** When its chunks of output came, in order. Empty where it had none, or was not streamed. */
  chunksAfter: number[];
  /** `chunksAfter` has only the first chunk and the last. */
  onlyFirstAndLast?: boolean;
  duration: number;
  outcome: Outcome;
  timing?: EngineTiming;
  inputTokens?: number;
  cachedTokens?: number;
  outputTokens?: number;
  /** It was sent to warm up or cool down. It loaded the engine, but is in no figure. */
  unmeasured?: boolean;
  /** How many requests it stands for, where the file holds only a sample. */
  weight?: number;
}

/** Requests that went to one server, on one clock. */
export interface BenchmarkRun {
  tool: 'vllm bench serve' | 'AIPerf' | 'GuideLLM';
  requests: BenchmarkRequest[];
  /** Set where the file has no date, so that its times count from the epoch. */
  undated?: boolean;
}

export function countOf(value: unknown): number | undefined {
  const count = numberOf(value);
  return Number.isSafeInteger(count) && count >= 0 ? count : undefined;
}

export const nameOf = (value: unknown): string | undefined =>
  typeof value === 'string' && value !== '' ? value.slice(0, 256) : undefined;

/** A first chunk after `ttft`, and one more after each of the `gaps`. */
export function chunkTimesOf(ttft: number, gaps: number[]): number[] {
  let after = 0;
  return [ttft, ...gaps].map((gap) => {
    after += gap;
    return after;
  });
}

/** From vLLM's --enable-per-request-metrics. What it calls the time to the first token starts at scheduling: it is prefill. */
export function engineTimingOf(queue: number, prefill: number): EngineTiming | undefined {
  return isDuration(queue) && isDuration(prefill) ? { source: 'response', queue, prefill } : undefined;
}

/** As in the proxy, a 4xx is a refusal, and so is vLLM's 503 for a full queue. Some tools keep only the status's phrase. */
export function outcomeOfError(statusOrPhrase: unknown): Outcome {
  const status = Number(
    Object.keys(STATUS_CODES).find((code) => STATUS_CODES[code] === statusOrPhrase) ?? statusOrPhrase,
  );
  return (status >= 400 && status < 500) || status === 503 ? 'rejected' : 'upstream_error';
}
