import type { Evidence, Interval, Neighbour } from '../evidence/evidence.ts';
import { sum } from '../numbers.ts';
import { type Cause, PARTS } from './causes.ts';
import { type Hold, heldSlices } from './held-back.ts';
import { NO_LAG, type OwnLag, spentIn } from './own-lag.ts';
import type { Placement } from './placements.ts';
import { overlap } from './slices.ts';
import { type Timeline, timelineOf, workBy } from './timeline.ts';

/** Where a waiting request's time in the engine went. */
export interface EngineTime {
  /** `baseline` is what the steps would have taken with no prefill in them. */
  seconds: Record<Cause | 'baseline', number>;
  /** Its own prefill, which is not in `seconds`. */
  own: number;
  /** Seconds lost to each other request's prefill. */
  others: Map<Neighbour, number>;
  /** The last sight of each limit that held it back. */
  holds: Partial<Record<Hold['cause'], Hold>>;
  spent: number;
  /** What the engine's own past says that `spent` should have been. */
  atOwnPace: number;
  stalled: number;
}

/** A stretch of time as anyone far back in the queue spent it. */
export interface QueuedTime extends Interval {
  time: EngineTime;
}

const NO_SECONDS = Object.fromEntries(PARTS.map((cause) => [cause, 0])) as EngineTime['seconds'];

export function noTime(): EngineTime {
  return { seconds: { ...NO_SECONDS }, own: 0, others: new Map(), holds: {}, spent: 0, atOwnPace: 0, stalled: 0 };
}

/** Without `own`, for a request behind all that are in the timeline. */
export function engineTime(
  wait: Interval,
  own: Placement | undefined,
  timeline: Timeline,
  evidence: Evidence,
  lag: OwnLag = NO_LAG,
): EngineTime {
  const time = noTime();
  const { seconds } = time;
  const held = heldSlices(timeline, own, evidence);
  const siblingSlowdown = evidence.learned.sibling?.slowdown ?? 1;

  const weights = timeline.slices.map((slice, index) => {
    const spent = spentIn(slice, wait, lag);
    if (spent === 0) return 0;
    const usual = spent / slice.slowdown / siblingSlowdown;
    const weight = usual / (slice.to - slice.from);
    const unclaimed = (timeline.unclaimed[index] ?? 0) * weight;
    const stalled = evidence.stalls.some((stall) => overlap(stall, slice) > (slice.to - slice.from) / 2);
    const hold = stalled ? undefined : held.get(index);
    time.spent += spent;
    time.atOwnPace += spent / slice.slowdown;
    seconds.slow_engine += spent - usual;
    if (hold) {
      seconds[hold.cause] += usual;
      time.holds[hold.cause] = hold;
      return 0;
    }
    if (stalled) time.stalled += spent;
    // With traffic that we cannot see, a long step that none of ours explains is its prefill.
    seconds[stalled ? 'slow_engine' : evidence.unseenTraffic ? 'blocked_by_prefill' : 'unexplained'] += unclaimed;
    seconds.baseline += usual - slice.room * weight;
    return weight;
  });

  time.others = workBy(timeline, weights);
  if (own) {
    time.own = time.others.get(own.request) ?? 0;
    time.others.delete(own.request);
  }
  seconds.blocked_by_prefill += sum(time.others.values());
  return time;
}

export function queuedTime(stretch: Interval, evidence: Evidence): QueuedTime {
  return { ...stretch, time: engineTime(stretch, undefined, timelineOf(evidence), evidence) };
}

export function addTime(total: EngineTime, part: EngineTime, share: number): void {
  for (const cause of PARTS) total.seconds[cause] += part.seconds[cause] * share;
  for (const name of ['own', 'spent', 'atOwnPace', 'stalled'] as const) total[name] += part[name] * share;
  for (const [other, seconds] of part.others) total.others.set(other, (total.others.get(other) ?? 0) + seconds * share);
  Object.assign(total.holds, part.holds);
}
