import type { SpanAttributes } from '@tokenwait/core';
import { documentStart, items, members, parseAt, type Range } from '../json-walk.ts';
import type { Dialect } from '../routes.ts';
import { asCount, asName, asNumber } from '../untrusted.ts';

/** A JSON request body, with the places of its top-level fields. */
export interface RequestBody {
  bytes: Buffer;
  fields: Map<string, Range>;
}

const MAX_FIELD_BYTES = 4096;
const MAX_PROMPTS = 4096;

export function indexBody(bytes: Buffer): RequestBody | undefined {
  const fields = members(bytes, documentStart(bytes));
  return fields && { bytes, fields };
}

export function field({ bytes, fields }: RequestBody, name: string): unknown {
  return parseAt(bytes, fields.get(name), MAX_FIELD_BYTES);
}

/** An allow-list. Stop sequences and `user` are the client's text, so they stay out. */
export function describeBody(body: RequestBody): SpanAttributes {
  const [choices, seed] = [asCount(field(body, 'n')), field(body, 'seed')];
  return {
    'gen_ai.request.model': asName(field(body, 'model')),
    'gen_ai.request.stream': field(body, 'stream') === true || undefined,
    'gen_ai.request.choice.count': choices === 1 ? undefined : choices,
    'gen_ai.request.max_tokens': asCount(
      field(body, 'max_completion_tokens') ?? field(body, 'max_output_tokens') ?? field(body, 'max_tokens'),
    ),
    'gen_ai.request.temperature': asNumber(field(body, 'temperature')),
    'gen_ai.request.top_p': asNumber(field(body, 'top_p')),
    'gen_ai.request.frequency_penalty': asNumber(field(body, 'frequency_penalty')),
    'gen_ai.request.presence_penalty': asNumber(field(body, 'presence_penalty')),
    'gen_ai.request.seed': Number.isSafeInteger(seed) ? asNumber(seed) : undefined,
  };
}

/** A completions request can hold a list of prompts. A list of numbers is one prompt, as token ids. */
export function countPrompts({ bytes, fields }: RequestBody, dialect: Dialect): number {
  const prompt = fields.get('prompt');
  if (dialect !== 'completions' || !prompt) return 1;
  let count = 0;
  for (const { start } of items(bytes, prompt)) {
    if (!'"['.includes(bytes.toString('latin1', start, start + 1)) || ++count === MAX_PROMPTS) break;
  }
  return count || 1;
}
