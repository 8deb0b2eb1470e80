const MAX_MODELS = 256;

/** One vLLM server, and what we have learned that it is. */
export class Replica {
  readonly name: string;
  readonly url: URL;
  /** Its place among the processor's replicas. */
  readonly index: number;
  /** Its `/metrics` has vLLM's series. */
  isVllm = false;
  readonly #models = new Set<string>();

  constructor(name: string, url: URL, index: number) {
    this.name = name;
    this.url = url;
    this.index = index;
  }

  get address(): { host: string; port: number } {
    const { hostname, port, protocol } = this.url;
    return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || (protocol === 'https:' ? 443 : 80)) };
  }

  addModel(model: string): void {
    if (this.#models.size < MAX_MODELS) this.#models.add(model);
  }

  /** Span names take only such models, so that clients cannot invent names without bound. */
  serves(model: string): boolean {
    return this.#models.has(model);
  }
}
