/** Each stream that ends leaves this share of the weight to those before it, so about the last 20 count. */
const KEPT_WEIGHT = 0.95;

/**
 * Estimates the tokens of a stream that was cut, to which vLLM sends no usage. An event holds one token by default, but
 * several under speculative decoding, with --stream-interval, or when a busy API server merges them. So the ratio is a
 * moving average over the replica's whole streams. The first event always holds one token, and is left out of it.
 */
export class TokenCounter {
  #tokens = 0;
  #events = 0;

  learn(events: number, tokens: number): void {
    if (events < 2 || tokens < events) return;
    this.#tokens = this.#tokens * KEPT_WEIGHT + tokens - 1;
    this.#events = this.#events * KEPT_WEIGHT + events - 1;
  }

  tokensIn(events: number): number {
    const tokensPerEvent = this.#events > 0 ? this.#tokens / this.#events : 1;
    return events === 0 ? 0 : Math.round(1 + (events - 1) * tokensPerEvent);
  }
}
