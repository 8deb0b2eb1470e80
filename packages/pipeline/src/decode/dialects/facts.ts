import { type EngineTiming, isDuration } from '@tokenwait/core';
import { asCode, asCount, asNumber, asObject, type Json } from '@tokenwait/wire';

export type OutputKind = 'text' | 'reasoning' | 'tool_call';

/** Counts of tokens. */
export interface Usage {
  input?: number;
  cached?: number;
  output?: number;
  reasoning?: number;
}

/** What one event, or one whole reply, says in any of the API dialects. It never holds any of its text. */
export interface Facts {
  id?: string;
  model?: string;
  /** It comes from generation, with or without visible output. */
  generated?: boolean;
  /** It has a key that only vLLM writes. */
  fromVllm?: boolean;
  output?: OutputKind;
  /** Characters of text or reasoning. */
  textLength?: number;
  /** The tokens in this event, where it lists their ids. */
  tokens?: number;
  finishReasons?: string[];
  usage?: Usage;
  timing?: EngineTiming;
  acceptanceLength?: number;
  /** vLLM's version, its parallelism, and a hash of many of its settings. */
  fingerprint?: string;
  error?: { type?: string; code?: number };
}

export function readError(error: Json): Facts['error'] {
  return { type: asCode(error.type) ?? asCode(error.code), code: asCount(error.code) };
}

export function reasonOf(value: unknown): string {
  return asCode(value) ?? 'other';
}

/** The length of the first of `values` that is text and not empty. */
export function textLengthOf(...values: unknown[]): number | undefined {
  return values.find((value): value is string => typeof value === 'string' && value !== '')?.length;
}

/** The `metrics` object that vLLM adds with `--enable-per-request-metrics`. */
export function readMetrics(value: unknown): EngineTiming | undefined {
  const metrics = asObject(value);
  if (!metrics) return undefined;
  const seconds = (ms: unknown): number => (asNumber(ms) ?? Number.NaN) / 1000;
  const queue = seconds(metrics.queue_time_ms);
  // Despite its name, this starts when the request is first scheduled: it is prefill, not TTFT.
  const prefill = seconds(metrics.time_to_first_token_ms);
  const decode = seconds(metrics.generation_time_ms);
  if (!isDuration(queue) || !isDuration(prefill)) return undefined;
  return { source: 'response', queue, prefill, decode: isDuration(decode) ? decode : undefined };
}
