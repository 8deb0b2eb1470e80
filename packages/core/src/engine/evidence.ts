// What an engine model hands to a verdict: a read-only view of one engine over a time range. Times are in seconds.
import type { Prompt, RequestId, RequestStart } from '../record.ts';
import type { GpuSample, SchedulerSample } from '../samples.ts';
import type { Learned } from './learned.ts';

export interface Interval {
  from: number;
  to: number;
}

export function overlap(a: Interval, b: Interval): number {
  return Math.max(0, Math.min(a.to, b.to) - Math.max(a.from, b.from));
}

/** A request on the same engine, as far as we know it so far. */
export interface Neighbour
  extends RequestId,
    Pick<RequestStart, 'tenant' | 'rank' | 'leg' | 'streamed' | 'adapter' | 'grammar' | 'priority'> {
  sentAt: number;
  /** When it came, we had not seen its grammar served, or its adapter was not among the last to have run. */
  unprepared?: { grammar: boolean; adapter: boolean };
  /** When the engine had it. Absent while a stream is still being tokenized, and if it never got there. */
  arrivedAt?: number;
  firstTokenAt?: number;
  endedAt?: number;
  /** For an unstreamed request that has not ended: the time by which it presumably had its first token. */
  presumedFirstTokenBy?: number;
  /** For the subject of a provisional verdict: the gauges show that its prefill had not begun by then. */
  queuedUntil?: number;
  /** As vLLM reported it. */
  prefillSeconds?: number;
  prompt?: Prompt;
  inputTokens?: number;
  cachedTokens?: number;
  outputTokens?: number;
}

/** A time in which the engine had work and made no step, or in which vLLM said that it was in sleep mode. */
export interface Stall extends Interval {
  asleep?: boolean;
}

/** A scheduler step, seen as chunks that arrive together at its end. */
export interface Step {
  at: number;
  /** Its start. Known only where some stream had a token in the step before as well. */
  from?: number;
}

/** How long a decode-only step took, over the few steps between `from` and `at`. */
export interface DecodeStepTime {
  from: number;
  at: number;
  seconds: number;
  /** As a multiple of the engine's own baseline at a similar batch size. 1 where it is as usual. */
  slowdown: number;
  /**
   * How many times as long steps became all at once, at a batch size never seen. That is a slowdown only if prefills
   * slowed by as much. Otherwise it is how this engine's steps grow with the batch.
   */
  jump?: number;
  /** In place of `slowdown`, while that has not lasted long enough to count without other evidence. */
  suspectedSlowdown?: number;
}

/** Each list is in order of time. */
export interface Evidence extends Interval {
  neighbours: readonly Readonly<Neighbour>[];
  steps: readonly Step[];
  stepTimes: readonly DecodeStepTime[];
  scheduler: readonly SchedulerSample[];
  gpu: readonly GpuSample[];
  stalls: readonly Stall[];
  learned: Learned;
  /** When vLLM last restarted, if we saw it do so. */
  restartedAt?: number;
  /** The fastest other engine of the same model, where this one's baseline is clearly slower. */
  sibling?: { name: string; slowdown: number };
  /** The engine had requests that bypassed the proxy, or that the proxy did not observe. */
  unseenTraffic: boolean;
  /** These requests went to several engines, so their streams do not step together and need not delay each other. */
  severalEngines: boolean;
  /** Where data-parallel ranks step together: the one whose queue and gauges these are. The neighbours are of all ranks. */
  lockstepRank?: number;
}
