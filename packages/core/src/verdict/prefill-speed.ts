// Where decoding was slow, finds whether prefills were slow too.
//
// A slow GPU lengthens both. A slow host, or weights that are fetched from it, add the same time to every step, which a
// long prefill hardly notices. So prefills count as slow only as far as they show it, against their usual cost.
import type { Evidence, Neighbour } from '../engine/evidence.ts';
import { prefillSeconds, prefillSizesOf } from '../engine/prefill-cost.ts';
import { MIN_SLOWDOWN_RATIO } from '../engine/step-baseline.ts';
import { MIN_MIXED_SLOWDOWN_RATIO } from '../engine/step-mixed.ts';
import { highest, lowest, sum } from '../numbers.ts';
import { boundaryNear, type Slice } from './slices.ts';

/** A jump in the steps also holds the growth of the batch, so it can exceed a true slowdown by this much. */
const MAX_DISAGREEMENT_RATIO = 1.5;

/** `unproven` are the slices in which decoding may have been slow. That counts only if the prefills bear it out. */
export function setPrefillSlowdown(slices: readonly Slice[], unproven: ReadonlySet<Slice>, evidence: Evidence): void {
  const firstSlow = slices.find((slice) => slice.decodeSlowdown > 1);
  if (!firstSlow) return;
  const { ratio, inPrefill } = prefillSpeedSince(firstSlow, slices, evidence);
  // One slow MoE rank lengthens every step but only its own prefills, so there the two need not agree.
  const mustAgree = evidence.lockstepRank === undefined && evidence.stepTimes.some(({ jump }) => jump);
  for (const [index, slice] of slices.entries()) {
    const leastRatio = Math.max(
      MIN_MIXED_SLOWDOWN_RATIO,
      mustAgree ? slice.decodeSlowdown / MAX_DISAGREEMENT_RATIO : 1,
    );
    if (unproven.has(slice) && (ratio ?? 1) < leastRatio) slice.slowdown = slice.decodeSlowdown = 1;
    if (slice.decodeSlowdown === 1 || ratio === undefined) continue;
    slice.slowPart = ratio >= MIN_SLOWDOWN_RATIO ? 'gpu' : 'host';
    // Where no stream shows the steps and no prefill ran, the excess is decoding.
    if (!slice.isStep && !inPrefill[index]) continue;
    // Decoding is measured the more exactly, so its slowdown stands where the two agree. But it is measured against the
    // longest that a healthy step can take, so it can also be far too low. The rest would then be blamed on blockers.
    const less = ratio * MIN_SLOWDOWN_RATIO < slice.decodeSlowdown;
    const more = ratio > slice.decodeSlowdown * MIN_SLOWDOWN_RATIO && !evidence.unseenTraffic;
    if (slice.slowPart === 'host') slice.slowdown = 1;
    else if (less || more) slice.slowdown = ratio;
  }
}

function prefillSpeedSince(
  firstSlow: Slice,
  slices: readonly Slice[],
  { neighbours, learned: { prefillCost, tokensPerByte }, from, to, lockstepRank, stepTimes }: Evidence,
): { ratio?: number; inPrefill: Uint8Array } {
  const slowFrom = Math.max(from, firstSlow.from);
  const ended = neighbours.filter(({ firstTokenAt = Infinity }) => firstTokenAt > slowFrom && firstTokenAt <= to);
  // Prompts are served in order. So from one first token on, the engine computes the prompts that end after it.
  const firstTokens = (requests: readonly Neighbour[]) => requests.map(({ firstTokenAt }) => firstTokenAt);
  const start =
    highest(firstTokens(neighbours.filter(({ firstTokenAt = Infinity }) => firstTokenAt <= slowFrom))) ??
    lowest(firstTokens(ended.filter(({ arrivedAt = from }) => arrivedAt < from))) ??
    from;
  const inPrefill = new Uint8Array(slices.length);
  /** By the slice in which prefills ended, and by rank. Ranks that step together compute theirs side by side. */
  const costs = new Map<number, Map<number | undefined, number>>();
  for (const request of ended) {
    const { arrivedAt = start, firstTokenAt = start, prefillSeconds: measured } = request;
    const size = prefillSizesOf(request, tokensPerByte)?.[0];
    if (!size || !prefillCost || firstTokenAt <= start) continue;
    const end = boundaryNear(slices, firstTokenAt);
    const byRank = costs.get(end) ?? new Map<number | undefined, number>();
    const rank = lockstepRank === undefined ? undefined : request.rank;
    costs.set(end, byRank.set(rank, (byRank.get(rank) ?? 0) + prefillSeconds(prefillCost, size)));
    const since = Math.max(start, measured === undefined ? arrivedAt : firstTokenAt - measured);
    inPrefill.fill(1, boundaryNear(slices, since), end);
  }
  const usualSeconds = sum([...costs.values()].map((byRank) => Math.max(...byRank.values())));
  // Prefills that cost less than a step are lost in its jitter.
  if (usualSeconds <= firstSlow.decodeStepSeconds / firstSlow.decodeSlowdown) return { inPrefill };
  // A jump came at some step before its first reading, and from there on it must not pass for prefill.
  const stepSeconds = highest(stepTimes.map(({ jump, seconds }) => jump && seconds)) ?? 0;
  const secondsIn = ({ excess, decodeStepSeconds }: Slice): number =>
    Math.max(0, excess - Math.max(0, stepSeconds - decodeStepSeconds));
  return { ratio: sum(slices.filter((_, index) => inPrefill[index]).map(secondsIn)) / usualSeconds, inPrefill };
}
