import type OpenAI from 'openai';
import { MODEL, reciting } from './rig.ts';
import type { Stack } from './stack.ts';

export interface Ask {
  stream: boolean;
  reply: string;
  headers: Record<string, string>;
}

/** What a client can see of a reply. */
export interface Seen {
  text: string;
  inputTokens: number | undefined;
  outputTokens: number | undefined;
  metrics?: Metrics;
}

/** vLLM's own timings. Its `time_to_first_token_ms` starts when the request is scheduled, so it is the prefill. */
export interface Metrics {
  queue_time_ms: number;
  time_to_first_token_ms: number;
}

export const QUESTION = 'When does the café open?';
const messages = [{ role: 'user' as const, content: QUESTION }];
const WITH_USAGE = { stream: true, stream_options: { include_usage: true } } as const;

/** One question on each traced route, through that route's official client. */
export const CLIENTS = {
  async '/v1/chat/completions'({ openai }, { stream, reply, headers }) {
    const body = { model: MODEL, messages, ...reciting(reply) };
    if (!stream) {
      const whole = await openai.chat.completions.create(body, { headers });
      return seenIn(whole, whole.choices[0]?.message.content ?? '');
    }
    const chunks = await all(await openai.chat.completions.create({ ...body, ...WITH_USAGE }, { headers }));
    return seenIn(chunks.at(-1), chunks.map(({ choices }) => choices[0]?.delta.content).join(''));
  },

  async '/v1/completions'({ openai }, { stream, reply, headers }) {
    const body = { model: MODEL, prompt: QUESTION, max_tokens: 100, ...reciting(reply) };
    const chunks = stream
      ? await all(await openai.completions.create({ ...body, ...WITH_USAGE }, { headers }))
      : [await openai.completions.create(body, { headers })];
    return seenIn(chunks.at(-1), chunks.map(({ choices }) => choices[0]?.text).join(''));
  },

  async '/v1/responses'({ openai }, { stream, reply, headers }) {
    const body = { model: MODEL, input: QUESTION, ...reciting(reply) };
    const response = stream
      ? await openai.responses.stream(body, { headers }).finalResponse()
      : await openai.responses.create(body, { headers });
    const { output_text: text, usage } = response;
    return { text, inputTokens: usage?.input_tokens, outputTokens: usage?.output_tokens, metrics: metricsOf(response) };
  },

  async '/v1/messages'({ anthropic }, { stream, reply, headers }) {
    const body = { model: MODEL, messages, max_tokens: 100, ...reciting(reply) };
    const { content, usage } = stream
      ? await anthropic.messages.stream(body, { headers }).finalMessage()
      : await anthropic.messages.create(body, { headers });
    return {
      text: content.map((block) => (block.type === 'text' ? block.text : '')).join(''),
      // This API counts cached tokens apart from the rest.
      inputTokens: usage.input_tokens + (usage.cache_read_input_tokens ?? 0) + (usage.cache_creation_input_tokens ?? 0),
      outputTokens: usage.output_tokens,
    };
  },
} satisfies Record<string, (stack: Stack, ask: Ask) => Promise<Seen>>;

export async function all<T>(stream: AsyncIterable<T>): Promise<T[]> {
  const items: T[] = [];
  for await (const item of stream) items.push(item);
  return items;
}

export function metricsOf(reply: object | undefined): Metrics | undefined {
  return (reply as { metrics?: Metrics } | undefined)?.metrics;
}

function seenIn(last: { usage?: OpenAI.CompletionUsage | null } | undefined, text: string): Seen {
  const usage = last?.usage;
  return { text, inputTokens: usage?.prompt_tokens, outputTokens: usage?.completion_tokens, metrics: metricsOf(last) };
}
