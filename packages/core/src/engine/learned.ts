// Everything that has been learned about an engine's hardware, model and settings. None of it is configured, and a
// restart can change all of it, so the engine model then replaces this value with a new one.
import { quantile } from '../numbers.ts';
import { type Acceptance, AcceptanceWatch } from './acceptance.ts';
import { type PrefillCost, PrefillCostFit, prefillSeconds, promptTokens, type SizedRequest } from './prefill-cost.ts';
import { SkipWatch } from './skips.ts';
import { SlowdownWatch } from './step-slowdown.ts';
import { StreamInterval } from './stream-interval.ts';

/** The current estimates, as plain data. */
export interface Learned {
  tokensPerByte: number;
  prefillCost?: PrefillCost;
  /** The seconds that chunked prefill adds to a step when it fills the token budget (--max-num-batched-tokens). */
  fullChunkSeconds?: number;
  /** Steps that the scheduler plans before the running one ends: 1 with async scheduling, else 0. */
  stepsPlannedAhead: number;
  /** --max-num-seqs, once the sequence slots have been seen to run out. */
  slots?: number;
  mostRunning?: number;
  /** The most that have run while others waited for room. */
  mostRunningWithQueue?: number;
  /** Under speculative decoding. */
  acceptance?: Acceptance;
}

/** Four bytes to a token is the rule of thumb for English. It serves until the first usage arrives. */
const DEFAULT_TOKENS_PER_BYTE = 0.25;
/** A thousand tokens a second is slow for any GPU, so it bounds a prefill until the cost has been learned. */
const SLOW_PREFILL_SECONDS_PER_TOKEN = 0.001;
/** Enough for a stable quartile, and few enough to follow a change in the traffic within a minute or so. */
const RECENT_VALUES = 64;

class RecentValues {
  readonly #values: number[] = [];

  add(value: number): void {
    if (this.#values.push(value) > RECENT_VALUES) this.#values.shift();
  }

  quantile(share: number): number | undefined {
    return quantile(this.#values, share);
  }
}

export class EngineProfile {
  /** The names under which it has answered requests. */
  readonly models = new Set<string>();
  readonly slowdown = new SlowdownWatch();
  readonly streamInterval = new StreamInterval();
  readonly skips = new SkipWatch();
  readonly acceptance = new AcceptanceWatch();
  readonly prefillCost = new PrefillCostFit();
  readonly fullChunkSeconds = new RecentValues();
  readonly stepsToFirstToken = new RecentValues();
  readonly #tokenRatios = new RecentValues();
  tokensPerByte = DEFAULT_TOKENS_PER_BYTE;
  slots: number | undefined;
  mostRunning: number | undefined;
  mostRunningWithQueue: number | undefined;

  addTokensPerByte(ratio: number): void {
    this.#tokenRatios.add(ratio);
    this.tokensPerByte = this.#tokenRatios.quantile(0.5) ?? ratio;
  }

  /** For the whole prompt, with nothing cached. */
  prefillSecondsOf(request: SizedRequest): number {
    const tokens = promptTokens(request, this.tokensPerByte) ?? 0;
    const { cost } = this.prefillCost;
    return cost ? prefillSeconds(cost, { tokens, cached: 0 }) : tokens * SLOW_PREFILL_SECONDS_PER_TOKEN;
  }

  get learned(): Learned {
    return {
      tokensPerByte: this.tokensPerByte,
      prefillCost: this.prefillCost.cost,
      // A chunk costs more the deeper it lies in its prompt, so the lower quartile stands for the early ones.
      fullChunkSeconds: this.fullChunkSeconds.quantile(0.25),
      // A short prompt waits out the step that it arrives in, and is computed in the next: two steps. If even the
      // quickest take three, the next one had been planned before they came, which is what async scheduling does.
      stepsPlannedAhead: (this.stepsToFirstToken.quantile(0.25) ?? 2) > 2 ? 1 : 0,
      slots: this.slots,
      mostRunning: this.mostRunning,
      mostRunningWithQueue: this.mostRunningWithQueue,
      acceptance: this.acceptance.learned,
    };
  }
}
