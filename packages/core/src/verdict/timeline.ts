// Works out whose prefill the engine ran, and when: the time is cut into slices, each prefill is placed in the slices
// that it can have run in, and what the slices took beyond decoding is apportioned among the prefills.
import type { Evidence, Neighbour } from '../engine/evidence.ts';
import {
  ESTIMATED_SIZE_TOLERANCE,
  type PrefillCost,
  type PrefillSample,
  prefillSeconds,
  prefillSizesOf,
} from '../engine/prefill-cost.ts';
import { sum } from '../numbers.ts';
import type { RequestId, RequestRecord } from '../record.ts';
import { groupBy } from '../summary/weighted.ts';
import { apportionPrefillTime, type Claim, rangeSums, type Shares } from './apportion.ts';
import { type Placement, placementsOf } from './placements.ts';
import { type Slice, slicesOf } from './slices.ts';

export interface Timeline extends Shares {
  slices: Slice[];
  placements: Placement[];
  cost?: PrefillCost;
  /** Where ranks step together: the seconds of each slice that the prefills of the other ranks took. */
  ofOtherRanks?: number[];
}

/** Where we see all traffic, a long step can only be our prefills', so they may take this multiple of their cost. */
const MAX_OVERRUN_RATIO = 2;
/** Where we do not, anything past the cost model's own error may be someone else's. */
const MAX_OVERRUN_RATIO_WITH_UNSEEN = 1.1;
/** A sample of the cost may be unsure of this share of its tokens: about the cost model's own error. */
const MAX_UNSURE_TOKEN_SHARE = 0.1;
/** A step costs about as much as this many prompt tokens, at which a GPU's arithmetic catches up with its memory. */
const TOKENS_PER_STEP_COST = 256;

/**
 * MoE ranks compute their prefills side by side, and a step lasts as long as the longest. So another rank's prefill costs
 * only what the rank's own leave over, which a claim of this small weight gets.
 */
const OTHER_RANK_WEIGHT = 0.1;

/**
 * Where vLLM does not count cache hits, a prefix that the engine has served is taken to be cached, and gives way to prompts
 * that surely were computed. This share of its cost is enough for it to get the time that those leave unexplained.
 */
const MISS_CHANCE = 0.03;

export function timelineOf(evidence: Evidence): Timeline {
  const slices = slicesOf(evidence);
  const placements = queuesOf(evidence).flatMap((queue) => placementsOf(queue, slices));
  const { tokensPerByte } = evidence.learned;
  const cost = evidence.learned.prefillCost ?? costWithin(slices, placements, tokensPerByte);
  const shares = apportionPrefillTime(
    slices.map((slice) => slice.excess),
    placements.map((placement) => {
      const claim = claimOf(placement, slices, cost, tokensPerByte);
      return onOwnRank(placement.request, evidence) ? claim : { ...claim, least: 0, weight: OTHER_RANK_WEIGHT };
    }),
    evidence.unseenTraffic ? MAX_OVERRUN_RATIO_WITH_UNSEEN : MAX_OVERRUN_RATIO,
  );
  if (evidence.lockstepRank === undefined) return { slices, placements, cost, ...shares };
  const ofOtherRanks = slices.map(() => 0);
  for (const [claim, { request, first, last }] of placements.entries()) {
    const weight = onOwnRank(request, evidence) ? 0 : (shares.byClaim[claim] as number);
    for (let index = first; weight > 0 && index <= last; index++)
      (ofOtherRanks[index] as number) += weight * (shares.bySlice[index] as number);
  }
  return { slices, placements, cost, ...shares, ofOtherRanks };
}

/** A request whose rank is not known yet is mostly still queued, and claims nothing while those ahead of it wait. */
function onOwnRank({ rank }: Neighbour, { lockstepRank }: Evidence): boolean {
  return lockstepRank === undefined || rank === undefined || rank === lockstepRank;
}

/** Each rank serves its own queue in order. The first is the one that the evidence is about. */
function queuesOf(evidence: Evidence): Evidence[] {
  if (evidence.lockstepRank === undefined) return [evidence];
  const own = evidence.neighbours.filter((request) => onOwnRank(request, evidence));
  const others = evidence.neighbours.filter((request) => !onOwnRank(request, evidence));
  return [own, ...groupBy(others, ({ rank }) => String(rank)).values()].map((neighbours) => ({
    ...evidence,
    neighbours,
  }));
}

export function placementOf({ placements }: Timeline, { traceId, spanId }: RequestId): Placement | undefined {
  return placements.find(({ request }) => request.spanId === spanId && request.traceId === traceId);
}

/** Each request's prefill seconds, with each slice counted by its weight. */
export function prefillSecondsBy(timeline: Timeline, weights: readonly number[]): Map<Neighbour, number> {
  const weighted = rangeSums(timeline.bySlice.map((share, index) => share * (weights[index] ?? 0)));
  const byRequest = new Map<Neighbour, number>();
  timeline.placements.forEach((placement, index) => {
    const seconds = weighted(placement) * (timeline.byClaim[index] ?? 0);
    if (seconds > 0) byRequest.set(placement.request, seconds);
  });
  return byRequest;
}

/**
 * Prefills that share steps form a run, whose time is known only as a whole. The run is a sample of the prefill cost if
 * all of its sizes are known and the engine was at its usual speed. Only its largest request gives it, so it counts once.
 */
export function prefillSampleOf(
  record: RequestRecord,
  timeline: Timeline | undefined,
  evidence: Evidence,
): PrefillSample | undefined {
  const { tokensPerByte } = evidence.learned;
  if (record.leg === 'decode') return undefined;
  if (!timeline) {
    // With several engines there are no steps to subtract, so vLLM's prefill time stands for the cost.
    const size = record.inputTokens === undefined ? undefined : prefillSizesOf(record, tokensPerByte)?.[0];
    const seconds = record.timing?.prefill;
    return size && seconds
      ? { sizes: [size], seconds, noiseSeconds: (seconds * TOKENS_PER_STEP_COST) / size.tokens }
      : undefined;
  }
  const own = placementOf(timeline, record);
  if (!own) return undefined;
  let run: Placement[] = [];
  let last = -1;
  for (const placement of timeline.placements
    .filter((each) => each.first <= each.last)
    .sort((a, b) => a.first - b.first)) {
    if (placement.first > last && run.includes(own)) break;
    if (placement.first > last) run = [];
    run.push(placement);
    last = Math.max(last, placement.last);
  }
  const sizes = run.flatMap(({ request, whole }) => {
    const [least, most] = prefillSizesOf(request, tokensPerByte) ?? [];
    const sure = least && most && most.tokens < least.tokens * (1 + MAX_UNSURE_TOKEN_SHARE);
    return whole && sure ? [{ request, ...most }] : [];
  });
  const tokensOf = (some: typeof sizes): number => sum(some.map(({ tokens }) => tokens));
  const estimatedShare = tokensOf(sizes.filter(({ request }) => request.inputTokens === undefined)) / tokensOf(sizes);
  const leads = sizes.toSorted((a, b) => b.tokens - a.tokens)[0]?.request === own.request;
  const slices = timeline.slices.slice(run[0]?.first, last + 1);
  const usual = slices.every(({ slowdown, decodeStepSeconds }) => slowdown === 1 && decodeStepSeconds > 0);
  if (sizes.length < run.length || !leads || !usual) return undefined;
  if (estimatedShare * (1 - 1 / ESTIMATED_SIZE_TOLERANCE) > MAX_UNSURE_TOKEN_SHARE) return undefined;
  return {
    sizes: sizes.map(({ tokens, cached }) => ({ tokens, cached })),
    seconds: sum(slices.map((slice) => slice.excess)),
    noiseSeconds: slices[0]?.decodeStepSeconds ?? 0,
  };
}

function claimOf(placement: Placement, slices: Slice[], cost: PrefillCost | undefined, tokensPerByte: number): Claim {
  const { request, first, last, whole } = placement;
  const sizes = prefillSizesOf(request, tokensPerByte);
  if (!sizes || !cost) return { first, last, least: 0, likely: Number.MAX_VALUE, most: Number.MAX_VALUE };
  const [least = 0, most = 0] = sizes.map((size) => prefillSeconds(cost, size) * (slices[last]?.slowdown ?? 1));
  const tolerance = request.inputTokens === undefined ? ESTIMATED_SIZE_TOLERANCE : cost.tolerance;
  return {
    first,
    last,
    least: whole ? least / tolerance : 0,
    likely: least + MISS_CHANCE * (most - least),
    most: most * tolerance,
  };
}

/** Until a cost has been learned, the prefills in view set it: their slices' excess time over their tokens. */
function costWithin(slices: Slice[], placements: Placement[], tokensPerByte: number): PrefillCost | undefined {
  let [seconds, tokens, counted] = [0, 0, 0];
  for (const { request, first, last, whole } of placements.toSorted((a, b) => a.first - b.first)) {
    const size = whole ? prefillSizesOf(request, tokensPerByte)?.[0] : undefined;
    if (!size) continue;
    tokens += size.tokens;
    seconds += sum(slices.slice(Math.max(first, counted), last + 1).map(({ excess, slowdown }) => excess / slowdown));
    counted = Math.max(counted, last + 1);
  }
  return seconds > 0 ? { perToken: seconds / tokens, perTokenPair: 0, tolerance: ESTIMATED_SIZE_TOLERANCE } : undefined;
}
