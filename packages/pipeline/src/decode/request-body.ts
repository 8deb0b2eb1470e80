import type { RequestStart, SpanAttributes } from '@tokenwait/core';
import { asCount, asName, asNumber, asObject, type JsonBody } from '@tokenwait/wire';

/** The parameters list a number for each KV block, so this holds a prompt of millions of tokens. */
const MAX_TRANSFER_PARAMS_BYTES = 2 ** 20;

/** An allow-list. Stop sequences and `user` are the client's text, so they stay out. */
export function describeBody(body: JsonBody): SpanAttributes {
  const [choices, seed] = [asCount(body.get('n')), body.get('seed')];
  const maxTokens = body.get('max_completion_tokens') ?? body.get('max_output_tokens') ?? body.get('max_tokens');
  return {
    'http.request.body.size': body.length,
    'gen_ai.request.model': asName(body.get('model')),
    'gen_ai.request.stream': body.get('stream') === true || undefined,
    'gen_ai.request.choice.count': choices === 1 ? undefined : choices,
    'gen_ai.request.max_tokens': asCount(maxTokens),
    'gen_ai.request.temperature': asNumber(body.get('temperature')),
    'gen_ai.request.top_p': asNumber(body.get('top_p')),
    'gen_ai.request.frequency_penalty': asNumber(body.get('frequency_penalty')),
    'gen_ai.request.presence_penalty': asNumber(body.get('presence_penalty')),
    'gen_ai.request.seed': Number.isSafeInteger(seed) ? asNumber(seed) : undefined,
  };
}

/** Under disaggregated prefill, the router tells each engine what the other one does. */
export function legOf(body: JsonBody): { leg?: RequestStart['leg']; prefillId?: string } {
  const transfer = asObject(body.get('kv_transfer_params', MAX_TRANSFER_PARAMS_BYTES));
  if (transfer?.do_remote_decode === true) return { leg: 'prefill' };
  if (transfer?.do_remote_prefill !== true) return {};
  // This is the prefill engine's own id for the request: the id of its reply, the prompt's index for a completion, and
  // eight random digits. See `assign_request_id` in vllm/v1/engine/input_processor.py.
  const prefillId = asName(transfer.remote_request_id)
    ?.replace(/-[\da-f]{8}$/, '')
    .replace(/^(cmpl-.+)-\d+$/, '$1');
  return { leg: 'decode', prefillId };
}

/**
 * vLLM's router gives both legs an X-Request-Id that names their engines, and vLLM makes the reply's id of that. Where
 * the request came to us without it, the router is behind us. See `generate_vllm_request_id` in vllm-project/router.
 */
export function namesBothEngines(id: string | undefined): boolean {
  return id?.includes('___prefill_addr_') === true;
}
