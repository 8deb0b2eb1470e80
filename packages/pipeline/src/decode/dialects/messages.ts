import { asCount, asName, asObject, isFilled, type Json } from '@tokenwait/wire';
import { type Facts, reasonOf, textLengthOf } from './facts.ts';

/** Anthropic's Messages API. vLLM gives no timings on it. */
export function readMessages(event: Json): Facts {
  const opens = event.type === 'message_start';
  const message = asObject(event.message) ?? event;
  const delta = asObject(event.delta) ?? {};
  // vLLM has no stop reason for two of its finish reasons. One is `repetition`, for which this API cannot ask, and so an
  // end without one is an abort. See `_to_anthropic_stop_reason` in vllm/entrypoints/anthropic/serving.py.
  const aborted = event.type === 'message' ? !event.stop_reason : delta.stop_reason === null;
  const reason = aborted ? 'abort' : (delta.stop_reason ?? message.stop_reason);
  const usage = asObject(message.usage) ?? {};
  const [fresh, cached] = [asCount(usage.input_tokens), asCount(usage.cache_read_input_tokens)];
  const startsTool = asObject(event.content_block)?.type === 'tool_use';
  const output = isFilled(delta.text) ? 'text' : isFilled(delta.thinking) ? 'reasoning' : undefined;
  return {
    id: asName(message.id),
    model: asName(message.model),
    generated: opens || event.type === 'content_block_delta' || event.type === 'content_block_start',
    output: startsTool || isFilled(delta.partial_json) ? 'tool_call' : output,
    textLength: textLengthOf(delta.text, delta.thinking),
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
