import type { Neighbour } from './evidence.ts';

/** The rule of thumb for English, until the first usage arrives. */
export const DEFAULT_TOKENS_PER_BYTE = 0.25;

/** vLLM's count, or else an estimate from the prompt's text. */
export function promptTokens(
  { inputTokens, prompt }: Pick<Neighbour, 'inputTokens' | 'prompt'>,
  tokensPerByte: number,
): number | undefined {
  if (inputTokens !== undefined || !prompt) return inputTokens;
  return Math.min(prompt.bytes * tokensPerByte, prompt.maxTokens ?? Number.POSITIVE_INFINITY);
}

/** The share of a prompt that this replica may still have in its cache. */
export function reusableShare({ prompt }: Pick<Neighbour, 'prompt'>): number {
  return prompt?.reuse && prompt.bytes > 0 ? prompt.reuse.prefixHere / prompt.bytes : 0;
}
