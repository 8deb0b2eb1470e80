import { highest, lowest, sum } from './numbers.ts';

/** One engine's part of a scrape of vLLM's `/metrics`. The samples of one scrape have the same `at`. */
export interface SchedulerSample {
  /** Seconds on the monotonic clock, like every time in this package. */
  at: number;
  running?: number;
  waiting?: number;
  /**
   * Of those that wait: the requests that the scheduler has skipped, as for an adapter or a grammar. One stays counted
   * until it is admitted, even if it now lacks only a slot, and one with a grammar is counted from its arrival.
   */
  deferred?: number;
  /** The engine model adds these: how many of those still lack more than a slot or KV blocks, and the adapters in use. */
  skipped?: number;
  adapters?: readonly AdapterInUse[];
  kvCacheUsage?: number;
  preemptionsTotal?: number;
  generationTokensTotal?: number;
  /** With data parallelism: the prompt tokens of all requests that have had a first token, and of all that have finished. */
  prefilledTokensTotal?: number;
  finishedPromptTokensTotal?: number;
  /** Of those that wait: the requests whose KV blocks are on their way, and those whose blocks have arrived. */
  kvLoading?: number;
  kvLoaded?: number;
  /** Prompt tokens whose KV blocks came through a connector, counted as each load is planned. */
  loadedTokensTotal?: number;
  /** How many data-parallel engines the server has, and this one's rank. A lone engine has a rank only if that is not 0. */
  engines?: number;
  rank?: number;
  kvCacheTokens?: number;
  /** The flag of vLLM's that would enlarge the KV cache if it were raised. Absent where the cache has all the memory. */
  kvCacheLimitedBy?: string;
  /** Set where the KV cache already has 8 bits a value, or fewer. */
  kvCacheQuantized?: boolean;
  prefixCaching?: boolean;
  /** Set where the engine runs speculative decoding, so that a step can give a sequence several tokens. */
  speculative?: boolean;
  /** The steps of single sequences that had draft tokens, those tokens, and the ones that were accepted. */
  draftsTotal?: number;
  draftTokensTotal?: number;
  acceptedTokensTotal?: number;
  /** How many LoRA adapters can run at once (--max-loras). */
  adapterSlots?: number;
  /** Set while the engine is in sleep mode. */
  asleep?: boolean;
  /**
   * Set where the sample was worked out from vLLM's spans, which show what no gauge does: how many requests are past their
   * first token, and whether requests have been queued for several steps with no prefill running.
   */
  fromSpans?: { decoding: number; queueHeld: boolean };
}

/** A LoRA adapter that one of our open requests names. */
export interface AdapterInUse {
  name: string;
  /** A stream of it is having tokens, so it has a slot. */
  certain: boolean;
  /** The engine has answered under this name. */
  served: boolean;
}

/** The requests that wait for a sequence slot, KV blocks or token budget, and for nothing of their own. */
export function waitingForRoom({ waiting = 0, skipped = 0, kvLoading = 0 }: SchedulerSample): number {
  return Math.max(0, waiting - skipped - kvLoading);
}

/**
 * vLLM sets its gauges after a step's finished requests have left, and before the next ones are admitted. With answers of
 * twenty tokens or more, at most this share of the sequences finish in one step.
 */
const MAX_FINISHING_SHARE = 0.05;

export function slotsLookFull(sample: SchedulerSample, slots = Infinity, leeway = 0): boolean {
  const [running, waiting] = [sample.running ?? 0, waitingForRoom(sample)];
  return running >= slots || (waiting > 0 && running >= Math.min(slots - leeway, slots * (1 - MAX_FINISHING_SHARE)));
}

/** By how much vLLM's counter of output tokens rose. NaN where a sample lacks it, which fails every comparison. */
export function tokensBetween(before: SchedulerSample | undefined, after: SchedulerSample): number {
  return (after.generationTokensTotal ?? Number.NaN) - (before?.generationTokensTotal ?? Number.NaN);
}

/** The steps that all sequences took together. Each gives one token, and under speculative decoding its accepted drafts. */
export function sequenceStepsBetween(before: SchedulerSample | undefined, after: SchedulerSample): number {
  if (!after.speculative) return tokensBetween(before, after);
  const accepted = (after.acceptedTokensTotal ?? Number.NaN) - (before?.acceptedTokensTotal ?? Number.NaN);
  // Drafts that are accepted beyond the end of an answer are not output.
  return Math.max(0, tokensBetween(before, after) - accepted);
}

/** One sample for a whole server. Counts are summed, and KV usage is the highest. */
export function sumOverEngines(samples: readonly SchedulerSample[]): SchedulerSample {
  const first = samples[0] as SchedulerSample;
  if (samples.length === 1) return first;
  // Unknown if any part is: a counter summed over some of the engines would seem to fall, and then to leap.
  const total = (
    name: 'running' | 'waiting' | 'deferred' | (`${string}Total` & keyof SchedulerSample),
  ): number | undefined =>
    samples.every((sample) => sample[name] !== undefined) ? sum(samples.map((sample) => sample[name] ?? 0)) : undefined;
  return {
    at: first.at,
    running: total('running'),
    waiting: total('waiting'),
    kvCacheUsage: highest(samples.map((sample) => sample.kvCacheUsage)),
    preemptionsTotal: total('preemptionsTotal'),
    generationTokensTotal: total('generationTokensTotal'),
    loadedTokensTotal: total('loadedTokensTotal'),
    engines: samples.length,
    kvCacheTokens: lowest(samples.map((sample) => sample.kvCacheTokens)),
    kvCacheLimitedBy: first.kvCacheLimitedBy,
    kvCacheQuantized: first.kvCacheQuantized,
    prefixCaching: first.prefixCaching,
    speculative: first.speculative,
    deferred: total('deferred'),
    draftsTotal: total('draftsTotal'),
    draftTokensTotal: total('draftTokensTotal'),
    acceptedTokensTotal: total('acceptedTokensTotal'),
    asleep: first.asleep,
  };
}

/** One reading of a replica's GPUs. Over several, it is the worst: the highest share and the lowest clock. */
export interface GpuSample {
  /** When these values were first seen. Exporters repeat old values, and a repeat is no newer. */
  at: number;
  utilization?: number;
  memoryBandwidthUtilization?: number;
  tensorUtilization?: number;
  smOccupancy?: number;
  smClockMhz?: number;
  memoryClockMhz?: number;
  /** Only reasons that slow a busy GPU, such as `power_cap` or `sw_thermal`. Empty means none; absent, unknown. */
  throttleReasons?: string[];
}
