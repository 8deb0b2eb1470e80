import type { EngineConfig, GpuSelector, KnownServer, Transport } from '@tokenwait/signals';
import { TokenCounter } from './decode/token-counter.ts';

export interface ReplicaOptions extends Transport {
  /** By default its host and port. */
  name?: string;
  /** The server's address, with or without `/v1`. */
  url: URL | string;
  /** For its `/metrics`, `/version` and `/v1/models`. */
  headers?: Record<string, string>;
  scrapeIntervalMs?: number;
  /** `source` is the URL of a GPU exporter, or `nvidia-smi`. `select` is as in `0,1` or `pod=vllm-0`. */
  gpu?: { source: URL | string; select?: GpuSelector | string };
}

const MAX_MODELS = 256;

/** One vLLM server, and what we have learned that it is. */
export class Replica {
  readonly name: string;
  readonly url: URL;
  /** @internal Its place among the processor's replicas. */
  readonly index: number;
  /** @internal */
  readonly server: KnownServer;
  /** @internal Its `/metrics` has vLLM's series. */
  isVllm = false;
  /** @internal How many data-parallel ranks the last scrape showed, or 0 if it failed. */
  ranks = 0;
  /** @internal One that the queue to the worker lost stays counted, which costs only some scrapes. */
  openRequests = 0;
  /** @internal Called when a request comes, and none was open. */
  onFirstRequest = (): void => {};
  /** @internal */
  config: EngineConfig = {};
  /** @internal */
  readonly outputTokens = new TokenCounter();
  readonly #models = new Set<string>();
  /** The base model's other `--served-model-name`s. */
  readonly #aliases = new Set<string>();
  readonly #socketPath: string | undefined;
  #fingerprint: string | undefined;

  /** @internal */
  constructor(name: string, url: URL, index: number, server: KnownServer, socketPath?: string) {
    this.name = name;
    this.url = url;
    this.index = index;
    this.server = server;
    this.#socketPath = socketPath;
  }

  /** @internal */
  get address(): { host: string; port?: number } {
    if (this.#socketPath) return { host: this.#socketPath };
    const { hostname, port, protocol } = this.url;
    return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || (protocol === 'https:' ? 443 : 80)) };
  }

  /** Lets span names take this model before a request for it has succeeded. */
  addModel(model: string): void {
    if (this.#models.size < MAX_MODELS) this.#models.add(model);
  }

  /** @internal vLLM answers under an adapter's own name, but under the first name of the base model. */
  answered(requested: string | undefined, reply: { model?: string; fingerprint?: string }): void {
    this.#fingerprint = reply.fingerprint ?? this.#fingerprint;
    if (requested === undefined || reply.model === undefined) return;
    if (reply.model === requested) this.#aliases.delete(requested);
    else if (this.#aliases.size < MAX_MODELS) this.#aliases.add(requested);
  }

  /** @internal Set where the server is an engine with a scheduler and flags of its own. A gateway may have vLLM behind it. */
  get otherEngine(): string | undefined {
    const product = this.server.identity?.product;
    return product === 'SGLang' || product === 'TensorRT-LLM' || product === 'llama.cpp' ? product : undefined;
  }

  /** @internal What vLLM has said of how it was started, as `name=value` pairs. */
  get settings(): string | undefined {
    if (this.otherEngine) return `server=${this.otherEngine}`;
    const { cacheSettings, adapterSlots } = this.config;
    // Other servers' fingerprints can differ from one reply to the next.
    const fingerprint = /^vllm-\S+$/.test(this.#fingerprint ?? '') && `system_fingerprint=${this.#fingerprint}`;
    return (
      [fingerprint, cacheSettings, adapterSlots && `max_loras=${adapterSlots}`].filter(Boolean).join(' ') || undefined
    );
  }

  /** @internal The LoRA adapter that a request for this model uses, if the server has adapters. */
  adapterOf(model: string | undefined): string | undefined {
    const { baseModel = model } = this.config;
    return model === undefined || model === baseModel || this.#aliases.has(model) ? undefined : model;
  }

  /** @internal Span names take only such models, so that clients cannot invent names without bound. */
  serves(model: string): boolean {
    return this.#models.has(model);
  }
}
