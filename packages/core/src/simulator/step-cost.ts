/** What one scheduler step computes. */
export interface StepWork {
  sequences: number;
  /** Of prefills and decodes together. */
  tokens: number;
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
  /**
   * A matrix product is computed in whole tiles, so a step's time rises in stairs ("tile quantization" in NVIDIA's Matrix
   * Multiplication Background User's Guide). Each cost is for a token that pads the last tile of that size. Mixed traffic
   * evens the stairs out, but a token budget fills its tiles exactly, and a threshold plus a few decodes just begins one.
   */
  perPaddingTo64?: number;
  perPaddingTo128?: number;
  perPaddingTo256?: number;
}

export function memorySeconds(costs: CostModel, work: StepWork): number {
  const mixed = work.prefillTokens > 0 ? (costs.perMixedContextToken ?? 0) : 0;
  return costs.step + work.contextTokens * (costs.perContextToken + mixed);
}

/** Beyond the mean padding of half a tile, so that the other costs are the same with stairs and without. */
const extraPaddingTokens = (tokens: number, tileTokens: number): number =>
  tokens > tileTokens ? Math.ceil(tokens / tileTokens) * tileTokens - tokens - tileTokens / 2 : 0;

export function stepSeconds(costs: CostModel, work: StepWork): number {
  const prefillSeconds =
    (work.prefillTokens - (costs.hiddenTokens ?? 0)) * costs.perToken +
    extraPaddingTokens(work.tokens, 64) * (costs.perPaddingTo64 ?? 0) +
    extraPaddingTokens(work.tokens, 128) * (costs.perPaddingTo128 ?? 0) +
    extraPaddingTokens(work.tokens, 256) * (costs.perPaddingTo256 ?? 0);
  return (
    memorySeconds(costs, work) +
    work.sequences * costs.perSequence +
    Math.max(0, prefillSeconds) +
    work.attentionPairs * costs.perAttentionPair
  );
}
