// Finds the slices in which a limit of the scheduler kept a request in the queue. A step that had token budget to spare
// would have admitted it otherwise. The causes that have a `limit` then say from the gauges which limit it was.
import { type QueueState, SKIPPED } from '../causes/cause.ts';
import { WAIT_CAUSES } from '../causes/index.ts';
import type { Evidence } from '../engine/evidence.ts';
import { promptTokens } from '../engine/prefill-cost.ts';
import { highest } from '../numbers.ts';
import { type SchedulerSample, slotsLookFull, waitingForRoom } from '../samples.ts';
import { partitionPoint } from '../series.ts';
import { isLoading } from './kv-loads.ts';
import type { Placement } from './placements.ts';
import type { Slice } from './slices.ts';
import type { Timeline } from './timeline.ts';

interface Limit {
  cause: string;
  rule: string;
  queue: QueueState;
}

/** Full chunks vary by the 30% that any steps do. A step with less prefill than this share of one had budget left. */
const MAX_SPARE_CHUNK_SHARE = 0.7;
/** The scraper backs off to one attempt in 5 s. A sample from further off says nothing about a step. */
const MAX_SAMPLE_DISTANCE_SECONDS = 5;
const LIMITS = WAIT_CAUSES.filter((cause) => cause.limit);

/** By the index of the slice. Prefills between two held steps count too: the limit stood while others were let in. */
export function heldSlices(timeline: Timeline, own: Placement | undefined, evidence: Evidence): Map<number, Limit> {
  const { slices, placements, unclaimed } = timeline;
  const { fullChunkSeconds = 0, slots = Infinity, tokensPerByte } = evidence.learned;
  const held = new Map<number, Limit>();
  let head = 0;
  let lastHeld: number | undefined;

  const admitted = own ? Math.min(own.first, own.last + 1) : slices.length;
  for (let index = own?.earliest ?? 0; index < admitted; index++) {
    const slice = slices[index] as Slice;
    const samples = samplesAround(evidence.scheduler, slice);
    // Another rank's prefill makes a step long, and takes none of this rank's token budget.
    const excess = slice.excess - (timeline.ofOtherRanks?.[index] ?? 0);
    const noPrefill = slice.isStep
      ? excess <= slice.decodeStepSeconds / 2
      : slice.onlyDecoding ||
        (unclaimed[index] ?? 0) > (slice.to - slice.from) / 2 ||
        samples.some(({ fromSpans }) => fromSpans?.queueHeld);
    const spareBudget = slice.isStep && excess < MAX_SPARE_CHUNK_SHARE * fullChunkSeconds * slice.slowdown;
    const slotsTaken = samples.length > 0 && samples.every((sample) => slotsLookFull(sample, slots));
    const loading = isLoading(own?.request, (slice.from + slice.to) / 2, samples, evidence.neighbours);
    if (!noPrefill && !spareBudget && !slotsTaken && !loading) continue;

    for (let next = placements[head]; next && next !== own && Math.min(next.first, next.last + 1) <= index; )
      next = placements[++head];
    const queue: QueueState = {
      samples,
      running: highest(samples.map((sample) => sample.running)) ?? 0,
      kvCacheUsage: highest(samples.map((sample) => sample.kvCacheUsage)),
      neededTokens: promptTokens((placements[head] ?? own)?.request ?? {}, tokensPerByte),
      evidence,
    };
    if (loading) {
      held.set(index, { cause: 'kv_transfer', rule: 'load_in_progress', queue });
      lastHeld = undefined;
      continue;
    }
    // Where no stream shows the steps, time that none of our prefills claims may still be an unseen one's.
    const limit = limitOf(queue, slotsTaken || (noPrefill && (slice.isStep || !evidence.unseenTraffic)));
    if (limit) {
      // A grammar begins to compile as its request arrives, whatever the steps hold.
      if (limit.cause === SKIPPED && own?.request.unprepared?.grammar) lastHeld ??= own.earliest - 1;
      for (let each = (lastHeld ?? index - 1) + 1; each <= index; each++) held.set(each, limit);
      lastHeld = index;
    } else if (noPrefill && slice.isStep) held.set(index, { cause: 'unexplained', rule: 'unknown_limit', queue });
  }
  return held;
}

function samplesAround(samples: readonly SchedulerSample[], { from, to }: Slice): SchedulerSample[] {
  const middle = (from + to) / 2;
  const next = partitionPoint(samples, (sample) => sample.at < middle);
  return samples
    .slice(Math.max(0, next - 1), next + 1)
    .filter(({ at }) => Math.abs(at - middle) < MAX_SAMPLE_DISTANCE_SECONDS);
}

/** `stepsShowLimit` says that some limit certainly held, so that the gauges need only suggest which. */
function limitOf(queue: QueueState, stepsShowLimit: boolean): Limit | undefined {
  const skip = queue.samples.some(({ skipped }) => skipped) ? { cause: SKIPPED, rule: 'deferred', queue } : undefined;
  if (queue.running === 0 || !(stepsShowLimit || queue.samples.some((sample) => sample.waiting))) return skip;
  let suggested: Limit | undefined;
  for (const { name, limit } of LIMITS) {
    const found = limit?.(queue);
    if (found?.proven) return { cause: name, rule: found.rule, queue };
    if (found && stepsShowLimit) suggested ??= { cause: name, rule: found.rule, queue };
  }
  // Where all who wait are being skipped, nothing suggests that the engine is short of room.
  return queue.samples.some(waitingForRoom) ? (suggested ?? skip) : (skip ?? suggested);
}
