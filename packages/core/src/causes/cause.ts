// What a cause is, and what it is given. A verdict first measures where a request's time went, in segments that name no
// cause. Each cause then takes the seconds that it has evidence for, from those that the causes before it have left.
import type { Evidence, Neighbour } from '../engine/evidence.ts';
import type { Resource } from '../engine/holdings.ts';
import { formatCount, formatSeconds } from '../numbers.ts';
import type { RequestId, RequestRecord } from '../record.ts';
import type { SchedulerSample } from '../samples.ts';

/** Seconds that the engine's steps show, both before and after the first token. */
interface StepSegments {
  /** What the steps took beyond the engine's baseline, or a sibling's. */
  slowdown: number;
  /** The engine had work and made no step. */
  stall: number;
  /** The prefills of other requests that we know. */
  otherPrefills: number;
  /** What the steps took beyond decoding, and no prefill that we know accounts for. */
  unclaimed: number;
}

/** With the time of the decode-only steps, which is never a cause, these add up to the wait. */
export interface WaitSegments extends StepSegments {
  /** Before it was sent upstream. */
  ingress: number;
  /** Our own event loop stood still. */
  ownLag: number;
  /** From its sending until the engine had it. */
  apiServer: number;
  /** The scheduler stepped without admitting it. */
  notAdmitted: number;
  ownPrefill: number;
  /** Of which the evidence says nothing. */
  unobserved: number;
}

export interface DecodeSegments extends StepSegments {
  /** The whole decode, if it met its target. All other segments are then zero. */
  onTarget: number;
  /** Backpressure from its client kept us from reading. */
  clientStall: number;
  /** Other streams had tokens, and this one had none. */
  absent: number;
  /** For an unstreamed request: what neither its own steps nor any other segment accounts for. */
  remainder: number;
  /** Under speculative decoding: the steps that it would not have needed at the expected acceptance length. */
  extraSteps: number;
}

export interface Blocker extends RequestId {
  tenant?: string;
  /** Of the victim's time. */
  seconds: number;
  tokens?: number;
}

/** What the gauges showed around a step in which a request stayed in the queue. */
export interface QueueState {
  /** The nearest sample on each side, and the higher of their readings. */
  samples: readonly SchedulerSample[];
  running: number;
  kvCacheUsage?: number;
  /** The prompt at the head of the queue. */
  neededTokens?: number;
  evidence: Evidence;
}

/** Time in which one limit of the scheduler kept a request in the queue. `queue` is the last sight of that limit. */
export interface Hold {
  rule: string;
  seconds: number;
  queue: QueueState;
}

/** The name of the hold in which the scheduler skipped requests. What this one lacked is for the causes to say. */
export const SKIPPED = 'skipped';

/** Seconds of `unclaimed` or `stall` in which the engine read a LoRA adapter, for this request or for others. */
export interface AdapterLoads {
  own: number;
  others: number;
}

export interface CacheMiss {
  /** Absent where the upstream's engines or settings hide it. */
  reason?: 'changed' | 'evicted' | 'other_replica' | 'restarted';
  /** With `other_replica`: it was another data-parallel rank of this replica. */
  otherRank?: boolean;
  /** Served before, and computed again. */
  tokens: number;
  /** Of all the tokens computed for this request. */
  share: number;
  /** Where a changed prompt first differs from the earlier one. */
  at?: { message: number; offset: number };
}

export interface WaitFacts {
  record: RequestRecord;
  evidence: Evidence;
  segments: WaitSegments;
  /** This request, among the evidence's neighbours. */
  own?: Neighbour;
  adapterLoads: AdapterLoads;
  /** The part of `notAdmitted` that each cause's `limit` recognised, by the cause's name. */
  holds: ReadonlyMap<string, Hold>;
  /** Its time in the engine, and the part of that which decode-only steps would have taken. */
  engineSeconds: number;
  baselineSeconds: number;
  /** What the steps show to be slow, where they were slow and show that. */
  slowPart?: 'gpu' | 'host';
  /** Computed for it, by count or estimate. */
  newTokens?: number;
  miss?: CacheMiss;
  /** As it may be shown. It is chosen after detection, so only `evidence` has it. */
  blocker?: Blocker;
  /** Say nothing that could tell of another tenant. */
  isolateTenants?: boolean;
}

export interface DecodeFacts {
  record: RequestRecord;
  /** Gathered only for a decode that missed its target. */
  evidence?: Evidence;
  segments: DecodeSegments;
  /** vLLM's counter of preemptions rose meanwhile. */
  preemptions: boolean;
  /** Where there is no such counter: the KV cache was full, and the requests beside it had their tokens faster. */
  outrun?: boolean;
  adapterLoads?: AdapterLoads;
  /** Where its tokens for each step were clearly fewer than expected: than is `usual`, or else than makes drafts pay. */
  acceptance?: { length: number; expected: number; usual: boolean };
  slowPart?: WaitFacts['slowPart'];
  blocker?: Blocker;
}

export interface Finding<Segments> {
  /** The name of the rule that decided, so that a wrong verdict can be traced. */
  rule: string;
  /** The seconds that it asks of each segment. It gets what is left of them, so `ALL` takes the rest. */
  takes: Partial<Segments>;
}

export const ALL = Number.POSITIVE_INFINITY;

export interface Explanation<Facts extends { segments: object }> {
  /** One sentence of Markdown, for the reference. */
  meaning: string;
  detect(facts: Facts): Finding<Facts['segments']> | undefined;
  /** From the request's own numbers, and with no text of any client's. `part` is like "1.20 s of its 2.00 s wait". */
  evidence(facts: Facts, part: string, rule: string): string;
  remedy: string;
  /** A narrower remedy, where the facts allow one. */
  remedyFor?(facts: Facts): string | undefined;
}

export interface CauseDefinition {
  name: string;
  /** For the terminal and the page. It reads well after a duration, and gets a capital where it stands alone. */
  label: string;
  /** For a cause of a slow first token. */
  wait?: Explanation<WaitFacts> & {
    /** On the page. `path` is SVG in a box of 12 around the origin: a shape of its own, so colour is not the only sign. */
    mark: { light: string; dark: string; path: string };
    /**
     * For a limit of the scheduler: whether it is what keeps the queue waiting. A rule that is not `proven` counts only
     * where the steps show that some limit held, and no cause has a proven one.
     */
    limit?(queue: QueueState): { rule: string; proven: boolean } | undefined;
    /** For a wait for something that other requests hold. `words` follow "held 94% of". */
    resource?: { kind: Resource; words: string };
  };
  /** For a cause of slow decoding. Its sentence follows "200 tokens came at 12.0 a second". */
  decode?: Explanation<DecodeFacts>;
}

export const defineCause = <const Definition extends CauseDefinition>(cause: Definition): Definition => cause;

/** The `detect` of a cause that has a `limit`. */
export function heldBy(name: string): (facts: WaitFacts) => Finding<WaitSegments> | undefined {
  return ({ holds }) => {
    const hold = holds.get(name);
    return hold && { rule: hold.rule, takes: { notAdmitted: hold.seconds } };
  };
}

/** The samples of its wait in which the scheduler was skipping some request. */
export function skipsDuring({ record, evidence }: WaitFacts): SchedulerSample[] {
  const { startedAt, firstTokenAt = record.endedAt } = record;
  return evidence.scheduler.filter(({ at, skipped }) => skipped && at > startedAt && at < firstTokenAt);
}

/** For example "12 requests running and the KV cache 40% full". */
export function occupancyClause({ running, kvCacheUsage }: QueueState): string {
  const cache = kvCacheUsage === undefined ? '' : ` and the KV cache ${Math.round(kvCacheUsage * 100)}% full`;
  return `${running} requests running${cache}`;
}

export function blockerClause({ blocker, evidence }: WaitFacts | DecodeFacts): string {
  if (!blocker) return evidence?.unseenTraffic ? ', some from traffic that this proxy did not see' : '';
  const size = blocker.tokens ? ` of about ${formatCount(blocker.tokens)} tokens` : '';
  return `, ${formatSeconds(blocker.seconds)} of that for one prompt${size}`;
}

/** With traffic that we cannot see, a long step that none of our requests explains is its prefill. */
export function otherPrefills({ evidence }: WaitFacts | DecodeFacts): Finding<StepSegments> {
  return evidence?.unseenTraffic
    ? { rule: 'known_and_unseen_prefills', takes: { otherPrefills: ALL, unclaimed: ALL } }
    : { rule: 'known_prefills', takes: { otherPrefills: ALL } };
}

export const MORE_CPU_LORAS =
  'Raise --max-cpu-loras, so that host memory holds every adapter in use, or keep the adapters on a faster disk.';

/**
 * Names only the flags that vLLM's `cache_config_info` shows to have room. By default the cache takes all of the free
 * memory, so any --gpu-memory-utilization would shrink it.
 */
export function moreKvCache(evidence?: Evidence): string {
  const { kvCacheLimitedBy, kvCacheQuantized } = evidence?.scheduler.at(-1) ?? {};
  const ways = [kvCacheLimitedBy && `a higher ${kvCacheLimitedBy}`, !kvCacheQuantized && '--kv-cache-dtype fp8'];
  return `Give the KV cache more room with ${ways.filter(Boolean).join(' or ') || 'more GPUs'}, or add a replica.`;
}
