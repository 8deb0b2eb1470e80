import type { Evidence, Interval, Neighbour } from '../evidence/evidence.ts';
import { prefillSeconds } from '../evidence/prefill-cost.ts';
import { clamp, sum } from '../numbers.ts';
import { headersCameLate } from '../phases.ts';
import type { RequestRecord } from '../record.ts';
import { type CacheMiss, cacheMissOf } from './cache-miss.ts';
import { CAUSES, type Cause } from './causes.ts';
import { type Hold, heldSlices } from './held-back.ts';
import type { Placement } from './placements.ts';
import { overlap } from './slices.ts';
import { placementOf, sizesOf, type Timeline, workBy } from './timeline.ts';

export interface WaitSplit {
  /** They add up to the wait. `baseline` is what its steps would have taken with no prefill in them. */
  seconds: Record<Cause | 'baseline', number>;
  /** Seconds lost to each other request's prefill. */
  others: Map<Neighbour, number>;
  /** The last sight of each limit that held it back. */
  holds: Partial<Record<Hold['cause'], Hold>>;
  /** Computed for it, by count or estimate. */
  newTokens?: number;
  miss?: CacheMiss;
  /** The engine's mean slowdown over the wait, against its own past. */
  slowdown: number;
  stalledSeconds: number;
}

/** Without a timeline, as behind a load balancer, only what the request's own numbers show is explained. */
export function splitWait(record: RequestRecord, waitEnd: number, evidence: Evidence, timeline?: Timeline): WaitSplit {
  const seconds = Object.fromEntries([...CAUSES, 'baseline'].map((cause) => [cause, 0])) as WaitSplit['seconds'];
  const split: WaitSplit = { seconds, others: new Map(), holds: {}, slowdown: 1, stalledSeconds: 0 };
  const own = timeline && placementOf(timeline, record);
  const sentAt = record.sentAt ?? waitEnd;
  const arrivedAt = clamp(arrivalOf(record, waitEnd, evidence, timeline), sentAt, waitEnd);
  seconds.proxy = sentAt - record.startedAt;
  seconds.frontend = arrivedAt - sentAt;

  const sizes = sizesOf({ ...record, sentAt }, evidence.learned.tokensPerByte);
  const cost = timeline?.cost ?? evidence.learned.prefillCost;
  const [least, most] = cost && sizes ? sizes.map((size) => prefillSeconds(cost, size)) : [];
  const ownSeconds =
    timeline && own
      ? splitInEngine(split, { from: arrivedAt, to: waitEnd }, own, timeline, evidence)
      : Math.min(most ?? 0, record.engine?.prefill ?? 0);

  if (sizes && ownSeconds > 0) {
    const [fewest, all] = sizes;
    // Where vLLM does not count cache hits, the time that the prefill took says how much was computed.
    const taken = ownSeconds * (timeline ? (evidence.learned.sibling?.slowdown ?? 1) : 1);
    const computed =
      least !== undefined && most !== undefined && most > least ? clamp((taken - least) / (most - least), 0, 1) : 0;
    const cached = computed < 0.25 ? fewest.cached : fewest.cached * (1 - computed);
    const caching = evidence.scheduler.at(-1)?.prefixCaching !== false;
    split.newTokens = all.tokens + all.cached - cached;
    split.miss = cacheMissOf(record, all.tokens + all.cached, cached, caching && !evidence.severalEngines);
  }
  seconds.cache_miss = ownSeconds * (split.miss?.share ?? 0);
  seconds.long_prompt = ownSeconds - seconds.cache_miss;
  seconds.unexplained += Math.max(0, waitEnd - record.startedAt - sum(Object.values(seconds)));
  return split;
}

/** Adds each slice of the wait to `split`, and returns the seconds of the request's own prefill. */
function splitInEngine(
  split: WaitSplit,
  wait: Interval,
  own: Placement,
  timeline: Timeline,
  evidence: Evidence,
): number {
  const { seconds } = split;
  const held = heldSlices(timeline, own, evidence);
  const siblingSlowdown = evidence.learned.sibling?.slowdown ?? 1;
  let atOwnPace = 0;

  const weights = timeline.slices.map((slice, index) => {
    const spent = overlap(slice, wait);
    if (spent === 0) return 0;
    const usual = spent / slice.slowdown / siblingSlowdown;
    const weight = usual / (slice.to - slice.from);
    const unclaimed = (timeline.unclaimed[index] ?? 0) * weight;
    const stalled = evidence.stalls.some((stall) => overlap(stall, slice) > (slice.to - slice.from) / 2);
    const hold = stalled ? undefined : held.get(index);
    atOwnPace += spent / slice.slowdown;
    seconds.slow_engine += spent - usual;
    if (hold) {
      seconds[hold.cause] += usual;
      split.holds[hold.cause] = hold;
      return 0;
    }
    if (stalled) split.stalledSeconds += spent;
    // With traffic that we cannot see, a long step that none of ours explains is its prefill.
    seconds[stalled ? 'slow_engine' : evidence.unseenTraffic ? 'blocked_by_prefill' : 'unexplained'] += unclaimed;
    seconds.baseline += usual - slice.room * weight;
    return weight;
  });

  split.slowdown = (wait.to - wait.from) / atOwnPace || 1;
  split.others = workBy(timeline, weights);
  const ownSeconds = split.others.get(own.request) ?? 0;
  split.others.delete(own.request);
  seconds.blocked_by_prefill += sum(split.others.values());
  return ownSeconds;
}

/** When the API server had passed the request to the engine. */
function arrivalOf(record: RequestRecord, waitEnd: number, evidence: Evidence, timeline?: Timeline): number {
  const { streamed, outcome, headersAt = waitEnd, firstTokenAt } = record;
  if (streamed && !headersCameLate(headersAt, firstTokenAt)) return outcome === 'rejected' ? waitEnd : headersAt;
  if (!record.engine || !timeline) return record.sentAt ?? waitEnd;
  // The engine stamps a request only after the step in which it came. Where that step held a prefill, it was long.
  const queuedAt = waitEnd - record.engine.prefill - record.engine.queue;
  const longest = 2 * (evidence.learned.fullStepWork ?? Number.POSITIVE_INFINITY);
  let arrivedAt = queuedAt;
  for (let index = timeline.slices.findLastIndex((slice) => slice.from < queuedAt - 1e-6); index >= 0; index--) {
    const slice = timeline.slices[index];
    if (!slice) break;
    if (slice.isStep && slice.to - queuedAt > queuedAt - slice.from) continue;
    if (slice.isStep) return Math.min(arrivedAt, slice.from);
    if ((timeline.unclaimed[index] ?? 0) > (slice.to - slice.from) / 2) return arrivedAt - slice.usualStep;
    arrivedAt = Math.max(slice.from, queuedAt - longest * slice.slowdown);
  }
  return arrivedAt;
}
