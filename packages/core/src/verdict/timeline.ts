import type { Evidence, Neighbour, PrefillCost } from '../evidence/evidence.ts';
import { type PrefillSample, type PrefillSize, prefillSeconds } from '../evidence/prefill-cost.ts';
import { promptTokens, reusableShare } from '../evidence/tokens.ts';
import { sum } from '../numbers.ts';
import type { RequestId } from '../record.ts';
import { type Placement, placementsOf } from './placements.ts';
import { type Claim, rangeSums, type Shares, shareRoom } from './share-room.ts';
import { type Slice, slicesOf } from './slices.ts';

/** Whose prefill the engine ran, and when. */
export interface Timeline extends Shares {
  slices: Slice[];
  placements: Placement[];
  cost?: PrefillCost;
}

/** How far a prefill's time may be from the learned cost: with its tokens counted, or guessed from its bytes. */
const [COUNTED, GUESSED] = [1.08, 1.4];
/** Where we see all traffic, a long step can only be ours, so the cost model gets the benefit of the doubt. */
const [STRETCH_ALL_SEEN, STRETCH_SOME_UNSEEN] = [2, 1.1];

export function timelineOf(evidence: Evidence): Timeline {
  const slices = slicesOf(evidence);
  const placements = placementsOf(evidence, slices);
  const { tokensPerByte } = evidence.learned;
  const cost = evidence.learned.prefillCost ?? costWithin(slices, placements, tokensPerByte);
  const claims = placements.map((placement) => claimOf(placement, slices, cost, tokensPerByte));
  const rooms = slices.map((slice) => slice.room);
  const shares = shareRoom(rooms, claims, evidence.unseenTraffic ? STRETCH_SOME_UNSEEN : STRETCH_ALL_SEEN);
  return { slices, placements, cost, ...shares };
}

export function placementOf({ placements }: Timeline, { traceId, spanId }: RequestId): Placement | undefined {
  return placements.find(({ request }) => request.spanId === spanId && request.traceId === traceId);
}

/** Each request's prefill seconds, with each slice counted by its weight. */
export function workBy(timeline: Timeline, weights: readonly number[]): Map<Neighbour, number> {
  const weighted = rangeSums(timeline.bySlice.map((share, index) => share * (weights[index] ?? 0)));
  const work = new Map<Neighbour, number>();
  timeline.placements.forEach((placement, index) => {
    const seconds = weighted(placement) * (timeline.byClaim[index] ?? 0);
    if (seconds > 0) work.set(placement.request, seconds);
  });
  return work;
}

/** The least and the most that the engine computed for a request. They differ where cache hits are not reported. */
export function sizesOf(
  request: Pick<Neighbour, 'prompt' | 'inputTokens' | 'cachedTokens'>,
  tokensPerByte: number,
): [PrefillSize, PrefillSize] | undefined {
  const tokens = promptTokens(request, tokensPerByte);
  if (tokens === undefined || (request.prompt?.opaque && request.inputTokens === undefined)) return undefined;
  const size = (cached: number): PrefillSize => ({ tokens: Math.max(1, tokens - cached), cached });
  return [size(request.cachedTokens ?? tokens * reusableShare(request)), size(request.cachedTokens ?? 0)];
}

/** What a request teaches about the cost of prefill, where it led a run of prefills that are all known. */
export function prefillSampleOf(timeline: Timeline, own: Placement, tokensPerByte: number): PrefillSample | undefined {
  const placed = timeline.placements.filter(({ first, last }) => first <= last).sort((a, b) => a.first - b.first);
  let run: Placement[] = [];
  let last = -1;
  for (const placement of placed) {
    if (placement.first > last && run.includes(own)) break;
    if (placement.first > last) run = [];
    run.push(placement);
    last = Math.max(last, placement.last);
  }
  const sizes = run.flatMap(({ request, whole }) => {
    const [least, most] = sizesOf(request, tokensPerByte) ?? [];
    return whole && least && most && most.tokens < least.tokens * COUNTED ? [{ request, ...most }] : [];
  });
  const tokensOf = (some: typeof sizes): number => sum(some.map(({ tokens }) => tokens));
  const guessed = tokensOf(sizes.filter(({ request }) => request.inputTokens === undefined));
  const leads = sizes.toSorted((a, b) => b.tokens - a.tokens)[0]?.request === own.request;
  const slices = timeline.slices.slice(run[0]?.first, last + 1);
  const usual = slices.every(({ slowdown, usualStep }) => slowdown === 1 && usualStep > 0);
  if (sizes.length < run.length || !leads || !usual || guessed > tokensOf(sizes) / 3) return undefined;
  return {
    sizes: sizes.map(({ tokens, cached }) => ({ tokens, cached })),
    seconds: sum(slices.map((slice) => slice.room)),
    noise: slices[0]?.usualStep ?? 0,
  };
}

function claimOf(placement: Placement, slices: Slice[], cost: PrefillCost | undefined, tokensPerByte: number): Claim {
  const { request, first, last, whole } = placement;
  const sizes = sizesOf(request, tokensPerByte);
  if (!sizes || !cost) return { first, last, least: 0, likely: Number.MAX_VALUE, most: Number.MAX_VALUE };
  const [least, most] = sizes.map((size) => prefillSeconds(cost, size) * (slices[last]?.slowdown ?? 1)) as [
    number,
    number,
  ];
  const doubt = request.inputTokens === undefined ? GUESSED : COUNTED;
  return { first, last, least: whole ? least / doubt : 0, likely: most, most: most * doubt };
}

/** Until a cost has been learned, the prefills in view set it: their room over their tokens. */
function costWithin(slices: Slice[], placements: Placement[], tokensPerByte: number): PrefillCost | undefined {
  let [seconds, tokens, counted] = [0, 0, 0];
  for (const { request, first, last, whole } of placements.toSorted((a, b) => a.first - b.first)) {
    const size = whole ? sizesOf(request, tokensPerByte)?.[0] : undefined;
    if (!size) continue;
    tokens += size.tokens;
    seconds += sum(slices.slice(Math.max(first, counted), last + 1).map(({ room, slowdown }) => room / slowdown));
    counted = Math.max(counted, last + 1);
  }
  return seconds > 0 ? { perToken: seconds / tokens, doublesAt: Number.MAX_SAFE_INTEGER } : undefined;
}
