import type { Work } from './scheduler.ts';

// Invented figures. They give a real engine's shape: decode is bound by memory, and prefill by arithmetic.
const READ_WEIGHTS_MS = 12;
const READ_CONTEXT_TOKEN_MS = 8e-5;
const NEW_TOKEN_MS = 0.08;
const ATTENTION_PAIR_MS = 3e-6;

/** A step takes the sum of the two. */
export interface Cost {
  memoryMs: number;
  computeMs: number;
}

export function stepCost(batch: readonly Work[]): Cost {
  const cost = { memoryMs: READ_WEIGHTS_MS, computeMs: 0 };
  for (const { context, tokens } of batch) {
    cost.memoryMs += context * READ_CONTEXT_TOKEN_MS;
    cost.computeMs += tokens * (NEW_TOKEN_MS + (context + tokens / 2) * ATTENTION_PAIR_MS);
  }
  return cost;
}
