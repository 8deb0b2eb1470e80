// Measures where a request's wait for its first token went, in the segments that causes take from.
import { cacheMissOf } from '../causes/cache-miss.ts';
import type { Hold, WaitFacts, WaitSegments } from '../causes/cause.ts';
import type { Evidence, Interval, Neighbour } from '../engine/evidence.ts';
import { prefillSeconds, prefillSizesOf } from '../engine/prefill-cost.ts';
import { MIN_MIXED_SLOWDOWN_RATIO } from '../engine/step-mixed.ts';
import { clamp, sum } from '../numbers.ts';
import { headersCameLate } from '../phases.ts';
import type { RequestRecord } from '../record.ts';
import { adapterLoadsIn } from './adapter-loads.ts';
import { heldSlices } from './admission.ts';
import { withoutDoubtfulMiss } from './inferred-miss.ts';
import { NO_LAG, type OwnLag, ownLagOf, spentIn } from './own-lag.ts';
import type { Placement } from './placements.ts';
import { mostlyIn, usualShareOf } from './slices.ts';
import { placementOf, prefillSecondsBy, type Timeline, timelineOf } from './timeline.ts';

const ENGINE_SUMS = ['total', 'baseline', 'slowdown', 'stall', 'unclaimed'] as const;

/** Where a waiting request's time in the engine went. */
interface EngineTime extends Record<(typeof ENGINE_SUMS)[number], number> {
  prefills: Map<Neighbour, number>;
  holds: Map<string, Hold>;
}

/** A time range as anyone far back in the queue spent it. */
export type QueuedTime = Interval & { time: EngineTime };

/** A prefill that computed less than this share of what may have been cached is within the cost model's error of a hit. */
const MIN_RECOMPUTED_SHARE = 0.25;

/** Without a timeline, as behind a load balancer, only what the request's own numbers show is measured. */
export function waitTimeOf(
  record: RequestRecord,
  waitEnd: number,
  evidence: Evidence,
  timeline: Timeline | undefined,
  queued: readonly QueuedTime[],
): { facts: WaitFacts; others: Map<Neighbour, number>; overrunSeconds: number } {
  const own = timeline && placementOf(timeline, record);
  const sentAt = record.sentAt ?? waitEnd;
  const lag = ownLagOf(record, { from: sentAt, to: waitEnd });
  const arrivedAt = clamp(lag.headersFrom ?? arrivalOf(record, waitEnd, evidence, timeline, own), sentAt, waitEnd);
  const rest = { from: Math.max(arrivedAt, queued.at(-1)?.to ?? arrivedAt), to: waitEnd };
  const time = noTime();
  for (const range of timeline ? queued : [])
    addTime(time, range.time, spentIn(range, { from: arrivedAt, to: waitEnd }, lag) / (range.to - range.from));
  if (timeline && own) addTime(time, engineTimeOf(rest, own, timeline, evidence, lag), 1);

  const sizes = prefillSizesOf(record, evidence.learned.tokensPerByte);
  const cost = timeline?.cost ?? evidence.learned.prefillCost;
  const [ifCached = 0, ifNot = 0] = cost && sizes ? sizes.map((size) => prefillSeconds(cost, size)) : [];
  const ownPrefill = own ? (time.prefills.get(own.request) ?? 0) : Math.min(ifNot, record.timing?.prefill ?? 0);
  if (own) time.prefills.delete(own.request);
  // A frozen process sends no headers either, which is no fault of its API server's.
  const beforeEngine = { from: sentAt, to: arrivedAt };
  const frozen = sum(evidence.stalls.map((stall) => spentIn(stall, beforeEngine, lag)));
  const segments: WaitSegments = {
    ingress: sentAt - record.startedAt,
    ownLag: lag.seconds,
    apiServer: arrivedAt - sentAt - lag.within(beforeEngine) - frozen,
    notAdmitted: sum([...time.holds.values()].map((hold) => hold.seconds)),
    otherPrefills: sum(time.prefills.values()),
    ownPrefill,
    slowdown: time.slowdown,
    stall: time.stall + frozen,
    unclaimed: time.unclaimed,
    unobserved: 0,
  };
  segments.unobserved = Math.max(0, waitEnd - record.startedAt - time.baseline - sum(Object.values(segments)));
  const facts: WaitFacts = {
    record,
    evidence,
    segments,
    own: own?.request,
    adapterLoads: timeline ? adapterLoadsIn(rest, timeline, evidence, own?.request) : { own: 0, others: 0 },
    holds: time.holds,
    engineSeconds: time.total,
    baselineSeconds: time.baseline,
    slowPart: timeline?.slices.findLast((slice) => slice.slowPart)?.slowPart,
  };

  if (sizes && ownPrefill > 0) {
    // Where vLLM does not count cache hits, the time that the prefill took says how much of the prompt was computed.
    const taken = withoutDoubtfulMiss(
      ownPrefill * (timeline ? (evidence.sibling?.slowdown ?? 1) : 1),
      record,
      evidence,
    );
    const recomputed = ifNot > ifCached ? clamp((taken - ifCached) / (ifNot - ifCached), 0, 1) : 0;
    const cached = sizes[0].cached * (recomputed < MIN_RECOMPUTED_SHARE ? 1 : 1 - recomputed);
    const tokens = sizes[1].tokens + sizes[1].cached;
    const { prefixCaching = true, engines = 1 } = evidence.scheduler.at(-1) ?? {};
    facts.newTokens = tokens - cached;
    // Unless we know what its own rank had served, another rank may be the one that served the prefix.
    const knowsCache = engines === 1 || record.prompt?.reuse?.prefixOnRank !== undefined;
    const oneCache = prefixCaching && knowsCache && !evidence.severalEngines;
    facts.miss = cacheMissOf(record, tokens, cached, oneCache ? evidence : undefined);
  }
  // An API server that is backed up also delivers chunks late, which blurs whose prefill a step held.
  const others = segments.apiServer > segments.otherPrefills ? new Map() : time.prefills;
  const overran = ifNot > 0 && ownPrefill > MIN_MIXED_SLOWDOWN_RATIO * ifNot;
  return { facts, others, overrunSeconds: overran ? ownPrefill - ifNot : 0 };
}

export function queuedTimeOf(range: Interval, evidence: Evidence): QueuedTime {
  return { ...range, time: engineTimeOf(range, undefined, timelineOf(evidence), evidence, NO_LAG) };
}

function noTime(): EngineTime {
  return { total: 0, baseline: 0, slowdown: 0, stall: 0, unclaimed: 0, prefills: new Map(), holds: new Map() };
}

/** Without `own`, for a request that is behind all those in the timeline. */
function engineTimeOf(
  wait: Interval,
  own: Placement | undefined,
  timeline: Timeline,
  evidence: Evidence,
  lag: OwnLag,
): EngineTime {
  const time = noTime();
  const held = heldSlices(timeline, own, evidence);
  const weights = timeline.slices.map((slice, index) => {
    const spent = spentIn(slice, wait, lag);
    if (spent === 0) return 0;
    if (mostlyIn(slice, evidence.stalls)) {
      time.stall += spent;
      return 0;
    }
    const againstSibling = spent / (evidence.sibling?.slowdown ?? 1);
    const atUsualSpeed = againstSibling * usualShareOf(slice);
    time.total += spent;
    time.slowdown += spent - atUsualSpeed;
    const hold = held.get(index);
    if (hold) {
      addHold(time, hold.cause, hold, atUsualSpeed);
      return 0;
    }
    const weight = againstSibling / slice.slowdown / (slice.to - slice.from);
    time.unclaimed += (timeline.unclaimed[index] ?? 0) * weight;
    time.baseline += atUsualSpeed - slice.excess * weight;
    return weight;
  });
  time.prefills = prefillSecondsBy(timeline, weights);
  return time;
}

function addTime(total: EngineTime, part: EngineTime, share: number): void {
  for (const name of ENGINE_SUMS) total[name] += part[name] * share;
  for (const [request, seconds] of part.prefills)
    total.prefills.set(request, (total.prefills.get(request) ?? 0) + seconds * share);
  for (const [cause, hold] of part.holds) addHold(total, cause, hold, hold.seconds * share);
}

function addHold({ holds }: EngineTime, cause: string, { rule, queue }: Omit<Hold, 'seconds'>, seconds: number): void {
  holds.set(cause, { rule, queue, seconds: (holds.get(cause)?.seconds ?? 0) + seconds });
}

/** When the API server had passed the request to the engine. */
function arrivalOf(
  record: RequestRecord,
  waitEnd: number,
  evidence: Evidence,
  timeline?: Timeline,
  own?: Placement,
): number {
  const { streamed, outcome, headersAt = waitEnd, firstTokenAt, timing } = record;
  if (streamed && !record.otherEngine && !headersCameLate(headersAt, firstTokenAt))
    return outcome === 'rejected' ? waitEnd : headersAt;
  if (record.firstTokenEstimated && own) return own.request.arrivedAt ?? waitEnd;
  if (!timing || !timeline) return record.sentAt ?? waitEnd;
  // The engine stamps a request as queued only after the step in which it came. Where that step held a prefill it was
  // long, and must not count as the API server's time. So we go back to its start: at most two full chunks, since with
  // async scheduling two steps can be in flight.
  const queuedAt = waitEnd - timing.prefill - timing.queue;
  const longest = 2 * (evidence.learned.fullChunkSeconds ?? Infinity);
  let arrivedAt = queuedAt;
  for (let index = timeline.slices.findLastIndex((slice) => slice.from < queuedAt - 1e-6); index >= 0; index--) {
    const slice = timeline.slices[index];
    if (!slice) break;
    if (slice.isStep && slice.to - queuedAt > queuedAt - slice.from) continue;
    if (slice.isStep) return Math.min(arrivedAt, slice.from);
    // With no prefill, the step in which it came was a decode step. A prefill engine runs none, and was idle.
    if ((timeline.unclaimed[index] ?? 0) > (slice.to - slice.from) / 2)
      return arrivedAt - (record.leg === 'prefill' ? 0 : slice.decodeStepSeconds);
    arrivedAt = Math.max(slice.from, queuedAt - longest * slice.slowdown);
  }
  return arrivedAt;
}
