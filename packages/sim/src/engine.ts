// The engine that the demo serves: the sizes and costs that it gives the simulator, and how a prompt becomes a job.
import { createHash } from 'node:crypto';
import type { CostModel, Job, Limits } from '@tokenwait/core';

export const BLOCK_TOKENS = 16;

/** Small, so that a few dozen requests can fill the engine. */
export const DEFAULT_LIMITS: Limits = { slots: 16, kvTokens: 65_536, tokenBudget: 2048, blockTokens: BLOCK_TOKENS };

/** Invented figures with a real engine's proportions: decode is bound by memory bandwidth, and prefill by compute. */
export const DEFAULT_COSTS: CostModel = {
  step: 0.012,
  perSequence: 8e-5,
  perToken: 8.3e-5,
  perContextToken: 8e-8,
  perAttentionPair: 3e-9,
};

/** Each full block has a hash that covers all before it, so an early change misses the prefix cache from there on. */
export function jobOf(tokens: readonly string[], outputTokens: number, cacheSalt = ''): Job {
  const prefixes: { key: string; endToken: number }[] = [];
  for (let endToken = BLOCK_TOKENS; endToken <= tokens.length; endToken += BLOCK_TOKENS) {
    const text = [prefixes.at(-1)?.key ?? cacheSalt, ...tokens.slice(endToken - BLOCK_TOKENS, endToken)].join(' ');
    prefixes.push({ key: createHash('sha256').update(text).digest('base64'), endToken });
  }
  return { promptTokens: tokens.length, outputTokens, prefixes };
}
