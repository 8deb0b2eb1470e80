import { type EngineTiming, isDuration } from '@tokenwait/core';
import type { Dialect } from '../routes.ts';
import { asCode, asCount, asName, asNumber, asObject, isFilled, type Json } from '../untrusted.ts';

export type OutputKind = 'text' | 'reasoning' | 'tool_call';

export interface Usage {
  input?: number;
  cached?: number;
  output?: number;
  reasoning?: number;
}

/** What one event, or one whole reply, says. Never any of its text. */
export interface Facts {
  id?: string;
  model?: string;
  /** It comes from generation, with or without visible output. */
  generated?: boolean;
  /** It has a key that only vLLM writes. */
  fromVllm?: boolean;
  output?: OutputKind;
  finishReasons?: string[];
  usage?: Usage;
  timing?: EngineTiming;
  error?: { type?: string; code?: number };
}

const READERS: Record<Dialect, (event: Json) => Facts> = {
  chat: readChoices,
  completions: readChoices,
  responses: readResponses,
  messages: readMessages,
};

export function factsOf(dialect: Dialect, event: Json): Facts {
  // Before 0.10.1 the error's fields are at the top level.
  if (!event.error && event.object !== 'error' && event.type !== 'error') return READERS[dialect](event);
  return { error: readError(asObject(event.error) ?? event) };
}

function readError(error: Json): Facts['error'] {
  return { type: asCode(error.type) ?? asCode(error.code), code: asCount(error.code) };
}

function readChoices(event: Json): Facts {
  const choices = Array.isArray(event.choices) ? event.choices.map((choice) => asObject(choice) ?? {}) : [];
  const usage = asObject(event.usage);
  return {
    id: asName(event.id),
    model: asName(event.model),
    generated: choices.length > 0,
    fromVllm: 'prompt_token_ids' in event,
    output: choices.map(outputOfChoice).find((kind) => kind !== undefined),
    finishReasons: choices.filter((choice) => choice.finish_reason).map((choice) => reasonOf(choice.finish_reason)),
    usage: usage && {
      input: asCount(usage.prompt_tokens),
      cached: asCount(asObject(usage.prompt_tokens_details)?.cached_tokens),
      output: asCount(usage.completion_tokens),
      reasoning: asCount(asObject(usage.completion_tokens_details)?.reasoning_tokens),
    },
    timing: readMetrics(event.metrics),
  };
}

function outputOfChoice(choice: Json): OutputKind | undefined {
  const delta = asObject(choice.delta) ?? {};
  if (isFilled(choice.text) || isFilled(delta.content) || isFilled(delta.refusal)) return 'text';
  if (isFilled(delta.tool_calls) || delta.function_call) return 'tool_call';
  return isFilled(delta.reasoning) || isFilled(delta.reasoning_content) ? 'reasoning' : undefined;
}

function readResponses(event: Json): Facts {
  const type = asName(event.type);
  const response = type === undefined ? event : asObject(event.response);
  if (!response) {
    const kind = type?.includes('reasoning') ? 'reasoning' : type?.includes('call') ? 'tool_call' : 'text';
    return { generated: true, output: isFilled(event.delta) ? kind : undefined };
  }
  const status = type?.replace('response.', '') ?? response.status;
  const usage = asObject(response.usage);
  const reason = asObject(response.incomplete_details)?.reason ?? status;
  return {
    id: asName(response.id),
    model: asName(response.model),
    finishReasons: status === 'completed' || status === 'incomplete' ? [reasonOf(reason)] : [],
    error: status === 'failed' ? readError(asObject(response.error) ?? {}) : undefined,
    usage: usage && {
      input: asCount(usage.input_tokens),
      cached: asCount(asObject(usage.input_tokens_details)?.cached_tokens),
      output: asCount(usage.output_tokens),
      reasoning: asCount(asObject(usage.output_tokens_details)?.reasoning_tokens),
    },
    timing: readMetrics(response.metrics),
  };
}

function readMessages(event: Json): Facts {
  const opens = event.type === 'message_start';
  const message = asObject(event.message) ?? event;
  const delta = asObject(event.delta) ?? {};
  const reason = delta.stop_reason ?? message.stop_reason;
  const usage = asObject(message.usage) ?? {};
  const [fresh, cached] = [asCount(usage.input_tokens), asCount(usage.cache_read_input_tokens)];
  const startsTool = asObject(event.content_block)?.type === 'tool_use';
  const output = isFilled(delta.text) ? 'text' : isFilled(delta.thinking) ? 'reasoning' : undefined;
  return {
    id: asName(message.id),
    model: asName(message.model),
    generated: opens || event.type === 'content_block_delta' || event.type === 'content_block_start',
    output: startsTool || isFilled(delta.partial_json) ? 'tool_call' : output,
    finishReasons: reason ? [reasonOf(reason)] : [],
    usage: {
      // Here alone, `input_tokens` leaves out the cache's.
      input:
        fresh === undefined ? undefined : fresh + (cached ?? 0) + (asCount(usage.cache_creation_input_tokens) ?? 0),
      cached,
      output: opens ? undefined : asCount(usage.output_tokens),
    },
  };
}

function reasonOf(value: unknown): string {
  return asCode(value) ?? 'other';
}

function readMetrics(value: unknown): EngineTiming | undefined {
  const metrics = asObject(value);
  if (!metrics) return undefined;
  // vLLM's `time_to_first_token_ms` starts at scheduling: it is prefill, not TTFT.
  const [queue, prefill, decode] = [
    metrics.queue_time_ms,
    metrics.time_to_first_token_ms,
    metrics.generation_time_ms,
  ].map((ms) => (asNumber(ms) ?? Number.NaN) / 1000);
  if (!isDuration(queue) || !isDuration(prefill)) return undefined;
  return { source: 'response', queue, prefill, decode: isDuration(decode) ? decode : undefined };
}
