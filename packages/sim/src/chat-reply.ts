import type { Sequence } from '@tokenwait/core';
import type { ChatRequest } from './chat-request.ts';
import { MODEL, replyToken } from './model.ts';

const FINGERPRINT = { system_fingerprint: 'vllm-simulated' };

export interface Reply {
  id: string;
  created: number;
  request: ChatRequest;
  timings: boolean;
}

/** The server-sent events for one token. */
export function streamEvents(reply: Reply, progress: Sequence): string[] {
  const { id, created, request } = reply;
  const event = (fields: object): string =>
    `data: ${JSON.stringify({ id, object: 'chat.completion.chunk', created, model: MODEL, ...fields })}\n\n`;
  const choice = (delta: object, reason: string | null): object => ({
    choices: [{ index: 0, delta, logprobs: null, finish_reason: reason }],
  });
  const events: string[] = [];
  const delta = { content: replyToken(progress.generated - 1) };

  if (progress.generated === 1) {
    events.push(event({ ...choice({ role: 'assistant', content: '' }, null), prompt_token_ids: null }));
  }
  if (progress.generated < request.outputTokens) return [...events, event(choice(delta, null))];

  // Asking for usage moves the fingerprint to the usage chunk.
  events.push(event({ ...choice(delta, request.finishReason), ...(!request.includeUsage && FINGERPRINT) }));
  if (request.includeUsage) {
    const withoutNulls = JSON.parse(JSON.stringify(totals(reply, progress), (_key, value) => value ?? undefined));
    events.push(event({ choices: [], ...FINGERPRINT, ...withoutNulls }));
  }
  return [...events, 'data: [DONE]\n\n'];
}

export function wholeReply(reply: Reply, progress: Sequence): object {
  const { id, created, request } = reply;
  const content = Array.from({ length: progress.generated }, (_, index) => replyToken(index)).join('');
  return {
    id,
    object: 'chat.completion',
    created,
    model: MODEL,
    choices: [
      { index: 0, message: { role: 'assistant', content }, logprobs: null, finish_reason: request.finishReason },
    ],
    ...FINGERPRINT,
    ...totals(reply, progress),
    prompt_token_ids: null,
  };
}

function totals({ request, timings }: Reply, progress: Sequence): object {
  const { generated, cachedTokens, queuedAt, scheduledAt, firstTokenAt, tokenAt } = progress;
  const prefillMs = 1000 * (firstTokenAt - scheduledAt);
  const decodeMs = 1000 * (tokenAt - firstTokenAt);
  const usage = {
    prompt_tokens: request.promptTokens,
    total_tokens: request.promptTokens + generated,
    completion_tokens: generated,
    prompt_tokens_details: timings ? { cached_tokens: cachedTokens } : null,
  };
  const metrics = {
    time_to_first_token_ms: prefillMs, // vLLM's name for its prefill time.
    generation_time_ms: decodeMs,
    queue_time_ms: 1000 * (scheduledAt - queuedAt),
    mean_itl_ms: generated > 1 ? decodeMs / (generated - 1) : null,
    tokens_per_second: (1000 * generated) / (prefillMs + decodeMs),
  };
  return { usage, metrics: timings ? metrics : null };
}
