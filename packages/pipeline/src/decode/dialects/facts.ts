import { type EngineTiming, isDuration } from '@tokenwait/core';
import { asCode, asNumber, asObject, type Json } from '@tokenwait/wire';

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
  /** The engine's first token may have been held back, with no event to mark it. */
  mayHideFirstToken?: boolean;
  acceptanceLength?: number;
  /** vLLM's version, its parallelism, and a hash of many of its settings. */
  fingerprint?: string;
  error?: { type?: string; code?: number };
}

/**
 * The Messages and Responses APIs name an error, and give no status. See `translate_error_type` in
 * vllm/entrypoints/anthropic/protocol.py. All other names count as the server's own failure.
 */
const STATUS_OF_ERROR = new Map([
  ['invalid_request_error', 400],
  ['invalid_prompt', 400],
  ['authentication_error', 401],
  ['permission_error', 403],
  ['not_found_error', 404],
  ['request_too_large', 413],
  ['rate_limit_error', 429],
  ['rate_limit_exceeded', 429],
  ['overloaded_error', 503],
]);

export function readError(error: Json): Facts['error'] {
  const code = asCode(error.code);
  // Where the fields are at the top level, `type` may be that of the event.
  const type = (error.type === 'error' ? undefined : asCode(error.type)) ?? code;
  // LiteLLM gives the status as a string.
  const status = /^[45]\d\d$/.test(code ?? '') ? Number(code) : undefined;
  return { type, code: status ?? STATUS_OF_ERROR.get(code ?? '') ?? STATUS_OF_ERROR.get(type ?? '') };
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
