import { asCount, asName, asObject, isFilled, type Json } from '@tokenwait/wire';
import { type Facts, readError, readMetrics, reasonOf, textLengthOf } from './facts.ts';

const FINAL_STATUSES = new Set<unknown>(['completed', 'incomplete', 'cancelled']);

/** OpenAI's Responses API. A stream's events have a `type`, and its first and last ones hold the whole response. */
export function readResponses(event: Json): Facts {
  const type = asName(event.type);
  const response = type === undefined ? event : asObject(event.response);
  if (!response) {
    const kind = type?.includes('reasoning') ? 'reasoning' : type?.includes('call') ? 'tool_call' : 'text';
    return { generated: true, output: isFilled(event.delta) ? kind : undefined, textLength: textLengthOf(event.delta) };
  }
  // vLLM ends an aborted stream with `response.completed`, and only the status within says `cancelled`.
  const status = response.status === 'cancelled' ? 'cancelled' : (type?.replace('response.', '') ?? response.status);
  const metrics = asObject(response.metrics) ?? {};
  const heldMs = Number(metrics.time_to_first_content_token_ms ?? Infinity) - Number(metrics.time_to_first_token_ms);
  const usage = asObject(response.usage);
  const reason = asObject(response.incomplete_details)?.reason ?? status;
  return {
    id: asName(response.id),
    model: asName(response.model),
    finishReasons: FINAL_STATUSES.has(status) ? [reasonOf(reason)] : [],
    error: status === 'failed' ? readError(asObject(response.error) ?? {}) : undefined,
    usage: usage && {
      input: asCount(usage.input_tokens),
      cached: asCount(asObject(usage.input_tokens_details)?.cached_tokens),
      output: asCount(usage.output_tokens),
      reasoning: asCount(asObject(usage.output_tokens_details)?.reasoning_tokens),
    },
    timing: readMetrics(metrics),
    mayHideFirstToken: heldMs > 0,
  };
}
