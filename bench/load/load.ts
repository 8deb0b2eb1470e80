import { randomInt } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import type { Target } from '../targets.ts';
import { type Call, Client } from './client.ts';
import { STEP_MS } from './engine.ts';
import { promptPart } from './prompts.ts';

export const TOKENS = 100;

type Quantiles = Record<'p50' | 'p99' | 'max', number>;

/** What one window of time showed. Times are milliseconds. */
export interface Window {
  chunksPerSecond: number;
  /** Less the engine's own part of each. */
  ttft: Quantiles;
  gap: Quantiles;
  microsPerChunk: number;
  coreShare: number;
  megabytes: number;
}

/** Keeps a number of streams open through a target: when one ends, its client sends the next. */
export class Load {
  readonly #target: Target;
  readonly #part: Buffer;
  readonly #clients: Client[] = [];
  #seen: { ttfts: number[]; gaps: number[] } | undefined;
  #failure: unknown;

  constructor(target: Target, promptBytes: number) {
    this.#target = target;
    this.#part = promptPart(promptBytes);
  }

  /** Opens streams, evenly over `rampMs`, until there are `streams`. */
  async grow(streams: number, rampMs: number): Promise<this> {
    const [from, start] = [this.#clients.length, performance.now()];
    while (this.#clients.length < streams) {
      const early = start + (rampMs * (this.#clients.length - from)) / (streams - from) - performance.now();
      if (early > 1) await delay(early);
      const client = new Client(this.#target.url, (call, at) => this.#token(call, at));
      this.#clients.push(client);
      this.#repeat(client).catch((error) => (this.#failure ??= error));
    }
    return this;
  }

  /** Measures for as long as `during` takes. */
  async measure(during: () => Promise<unknown>): Promise<Window> {
    this.#seen = { ttfts: [], gaps: [] };
    const { ttfts, gaps } = this.#seen;
    const [start, cpuBefore] = [performance.now(), this.#target.cpuMs()];
    await during();
    const [end, cpuMs] = [performance.now(), this.#target.cpuMs() - cpuBefore];
    this.#seen = undefined;
    if (this.#failure) throw this.#failure;
    const chunks = ttfts.length + gaps.length;
    // An overloaded proxy must not look better for the requests that it has not answered.
    for (const { call } of this.#clients) {
      const unanswered = call && call.tokens === 0 && this.#target.engine.slots > this.#clients.length;
      if (unanswered && end - call.startedAt > 10 * STEP_MS) ttfts.push(end - call.startedAt - STEP_MS);
    }
    return {
      chunksPerSecond: (1000 * chunks) / (end - start),
      ttft: quantilesOf(ttfts),
      gap: quantilesOf(gaps),
      microsPerChunk: (1000 * cpuMs) / chunks,
      coreShare: cpuMs / (end - start),
      megabytes: this.#target.megabytes(),
    };
  }

  stop(): void {
    for (const client of this.#clients.splice(0)) client.close();
  }

  async #repeat(client: Client): Promise<void> {
    // Answers differ in length, so that requests come evenly. After the first, they average `TOKENS`.
    const next = (): number => randomInt(TOKENS / 2, 1.5 * TOKENS + 1);
    for (let tokens = randomInt(TOKENS) + 1; this.#clients.length > 0; tokens = next()) {
      await client.chat(this.#part, tokens);
      await delay(randomInt(STEP_MS));
    }
  }

  #token({ id, startedAt, lastTokenAt }: Call, at: number): void {
    if (lastTokenAt !== undefined) return void this.#seen?.gaps.push(at - lastTokenAt);
    const { waits } = this.#target.engine;
    this.#seen?.ttfts.push(at - startedAt - (waits.get(id) ?? Number.NaN));
    waits.delete(id);
  }
}

function quantilesOf(values: number[]): Quantiles {
  const sorted = Float64Array.from(values).sort();
  const at = (share: number): number => sorted[Math.ceil(share * sorted.length) - 1] ?? Number.NaN;
  return { p50: at(0.5), p99: at(0.99), max: at(1) };
}
