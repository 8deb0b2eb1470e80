import type { Prompt, RequestStart } from '@tokenwait/core';
import type { Dialect } from '../routes.ts';
import { asCount } from '../untrusted.ts';
import type { PrefixIndex } from './prefix-index.ts';
import { promptTextOf } from './prompt-text.ts';
import { countPrompts, field, type RequestBody } from './request-body.ts';

/** A prompt that has been measured against the index. It holds hashes, and none of the body. */
export interface WatchedPrompt {
  prompt: Prompt;
  /** Enters it in the index. Call it only once it has been computed: the retry of an abandoned request misses no cache. */
  remember(replica: number): void;
}

export function watchPrompt(
  prefixes: PrefixIndex,
  body: RequestBody,
  { dialect, replica, tenant, model }: Pick<RequestStart, 'tenant' | 'model'> & { dialect: Dialect; replica: number },
): WatchedPrompt {
  const text = promptTextOf(body);
  const chunks = prefixes.chunk(body.bytes, text, JSON.stringify([tenant, model, saltOf(body)]));
  return {
    prompt: {
      bytes: text.bytes,
      opaque: text.opaque || countPrompts(body, dialect) > 1 || undefined,
      maxTokens: asCount(field(body, 'truncate_prompt_tokens')),
      reuse: prefixes.lookUp(chunks, replica),
    },
    remember: (computedOn) => prefixes.remember(chunks, computedOn),
  };
}

/** As JSON text. To vLLM, a null salt is no salt. */
function saltOf({ bytes, fields }: RequestBody): string {
  const range = fields.get('cache_salt');
  return range ? bytes.toString('latin1', range.start, range.end) : 'null';
}
