/** What one scheduler step computes. */
export interface StepWork {
  sequences: number;
  /** The tokens that its sequences already have in the KV cache, which attention reads. */
  contextTokens: number;
  prefillTokens: number;
  /** Pairs of a token of a prefill chunk and a token before it. */
  attentionPairs: number;
}

/** What a scheduler step costs on one GPU with one model, in seconds. The parts add up, and each can change alone. */
export interface CostModel {
  /** For each step, whatever it holds: reading the weights, and the host's work. */
  step: number;
  /** For each sequence in the step, which covers the one token of a decode. */
  perSequence: number;
  /** For each token of a prefill chunk. */
  perToken: number;
  perContextToken: number;
  perAttentionPair: number;
  /** A count of tokens. A GPU computes while it reads the weights, so the first tokens of a step's prefills add no time. */
  hiddenTokens?: number;
  /** More for each token of context in a step that has a prefill, whose attention kernel is not tuned for decodes. */
  perMixedContextToken?: number;
}

export function memorySeconds(costs: CostModel, work: StepWork): number {
  const mixed = work.prefillTokens > 0 ? (costs.perMixedContextToken ?? 0) : 0;
  return costs.step + work.contextTokens * (costs.perContextToken + mixed);
}

export function stepSeconds(costs: CostModel, work: StepWork): number {
  return (
    memorySeconds(costs, work) +
    work.sequences * costs.perSequence +
    Math.max(0, work.prefillTokens - (costs.hiddenTokens ?? 0)) * costs.perToken +
    work.attentionPairs * costs.perAttentionPair
  );
}
