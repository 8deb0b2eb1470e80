import { createHash } from 'node:crypto';
import type { Job } from '@tokenwait/core';
import { jobOf } from './engine.ts';
import { MODEL, REPLY, tokenize } from './model.ts';

export interface ChatRequest extends Job {
  finishReason: 'stop' | 'length';
  stream: boolean;
  includeUsage: boolean;
  /** A hash of its JSON schema, which takes time to compile and does not constrain the answer. */
  grammar?: string;
}

export interface Refusal {
  code: 400 | 404 | 413;
  message: string;
}

type Fields = Record<string, unknown>;

/** An answer is exactly as long as the request's token limit. Without a limit, it is one sentence. */
export function parseChatRequest(text: string, maxModelLen: number): ChatRequest | Refusal {
  let body: Fields;
  try {
    body = fieldsOf(JSON.parse(text));
  } catch {
    return { code: 400, message: 'The body is not JSON.' };
  }
  if (!Array.isArray(body.messages) || body.messages.length === 0) {
    return { code: 400, message: '`messages` must be a list of one message or more.' };
  }
  if ((body.model ?? MODEL) !== MODEL) return { code: 404, message: `The only model is \`${MODEL}\`.` };
  if ((body.n ?? 1) !== 1) return { code: 400, message: 'The simulated engine supports only `n: 1`.' };
  if (body.stream_options && body.stream !== true) {
    return { code: 400, message: '`stream_options` needs `stream: true`.' };
  }
  const limit = body.max_completion_tokens ?? body.max_tokens;
  const outputTokens = limit ?? REPLY.length;
  if (typeof outputTokens !== 'number' || !Number.isInteger(outputTokens) || outputTokens < 1) {
    return { code: 400, message: '`max_tokens` must be a whole number of at least 1.' };
  }
  const tokens = body.messages
    .map(fieldsOf)
    .flatMap(({ role, content }) => [`<${textOf(role)}>`, ...tokenize(textOf(content))]);
  if (tokens.length + outputTokens > maxModelLen) {
    const asked = `${tokens.length} of prompt and ${outputTokens} of output`;
    return { code: 400, message: `The maximum context length is ${maxModelLen} tokens. This request has ${asked}.` };
  }
  const schema = fieldsOf(body.response_format).json_schema;
  return {
    grammar: schema ? createHash('sha256').update(JSON.stringify(schema)).digest('base64') : undefined,
    ...jobOf(tokens, outputTokens, textOf(body.cache_salt)),
    finishReason: outputTokens === limit ? 'length' : 'stop',
    stream: body.stream === true,
    includeUsage: fieldsOf(body.stream_options).include_usage === true,
  };
}

function fieldsOf(value: unknown): Fields {
  return typeof value === 'object' && value !== null ? (value as Fields) : {};
}

function textOf(content: unknown): string {
  if (Array.isArray(content)) return content.map((part) => textOf(fieldsOf(part).text)).join('\n');
  return typeof content === 'string' ? content : '';
}
