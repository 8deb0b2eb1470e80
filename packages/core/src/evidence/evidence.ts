import type { Prompt, RequestId } from '../record.ts';
import type { GpuSample, SchedulerSample } from '../samples.ts';

export interface Interval {
  from: number;
  to: number;
}

/** A request on the same engine, as far as we know it so far. */
export interface Neighbour extends RequestId {
  tenant?: string;
  streamed: boolean;
  sentAt: number;
  /** When the engine had it. Absent while a stream is still being tokenized. */
  arrivedAt?: number;
  firstTokenAt?: number;
  endedAt?: number;
  /** Without a stream or timings yet: by when it presumably had its first token. */
  waitedUntil?: number;
  /** The engine's own figure. */
  prefill?: number;
  prompt?: Prompt;
  inputTokens?: number;
  cachedTokens?: number;
}

/** The end of an engine step, seen as chunks that arrive together. */
export interface Step {
  at: number;
  /** Its start. Known only where a stream had a token in the step before as well. */
  from?: number;
}

/** How long a step without prefill took, over a few steps that end at `at`. */
export interface Pace {
  from: number;
  at: number;
  step: number;
  /** Against the engine's own past at like load. 1 where it is as usual. */
  slowdown: number;
}

/** A prefill takes `perToken × new tokens × (1 + mean context / doublesAt)` seconds, on top of its steps' usual time. */
export interface PrefillCost {
  perToken: number;
  doublesAt: number;
}

/** What has been learned of an engine. Nothing here is configured. */
export interface Learned {
  tokensPerByte: number;
  prefillCost?: PrefillCost;
  /** What a prefill adds to a step when it fills the token budget. */
  fullStepWork?: number;
  /** Steps that the scheduler plans ahead: 1 with async scheduling. */
  plannedAhead: number;
  /** The sequence slots, once they have been seen to run out. */
  slots?: number;
  mostRunning?: number;
  /** The fastest other replica, where this one's usual steps are clearly longer. */
  sibling?: { name: string; slowdown: number };
}

/** What happened on one replica in a stretch of time. Each list is in order of time. */
export interface Evidence extends Interval {
  neighbours: Neighbour[];
  steps: Step[];
  paces: Pace[];
  scheduler: SchedulerSample[];
  gpu: GpuSample[];
  /** In which the engine made no progress although it had work. */
  stalls: Interval[];
  learned: Learned;
  /** The engine had requests that we did not see. */
  unseenTraffic: boolean;
  /** The upstream is not one engine, so its streams do not beat together and need not delay each other. */
  severalEngines: boolean;
}
