// Finds the slices in which each request's prefill can have run: from vLLM's prefill time where we have it, and otherwise
// from the order of the queue, which the scheduler serves first come, first served.
import type { Evidence, Neighbour } from '../engine/evidence.ts';
import { leastPrefillSeconds } from '../engine/prefill-cost.ts';
import { partitionPoint } from '../series.ts';
import { rangeSums } from './apportion.ts';
import { boundaryNear, type Slice } from './slices.ts';

/** The slices in which a request's prefill can have run. There are none where `first` is past `last`. */
export interface Placement {
  request: Neighbour;
  /** The first slice that the engine planned after it had the request. */
  earliest: number;
  first: number;
  last: number;
  /** All of its prefill is in these slices. */
  whole: boolean;
}

/** An estimate of how long the API server had a request can be twice too long, but its queue keeps the error this small. */
const MAX_ARRIVAL_ERROR_SECONDS = 0.25;

/** In order of arrival. */
export function placementsOf({ neighbours, learned, from, to }: Evidence, slices: readonly Slice[]): Placement[] {
  // A step that was planned before a request was admitted counts in vLLM's prefill time, but holds none of its work.
  const afterPlanned = (index: number): number => index + (slices[index]?.isStep ? learned.stepsPlannedAhead : 0);
  const containing = (time: number): number => partitionPoint(slices, (slice) => slice.to < time);
  const startingAfter = (time: number): number => partitionPoint(slices, (slice) => slice.from < time);
  const leastSecondsOf = (request: Neighbour): number => leastPrefillSeconds(request, learned);

  const placements = neighbours
    .filter((request): request is Neighbour & { arrivedAt: number } => request.arrivedAt !== undefined)
    .sort((a, b) => a.arrivedAt - b.arrivedAt)
    .map((request) => {
      const { sentAt, arrivedAt, firstTokenAt, prefillSeconds: prefill, endedAt, presumedFirstTokenBy } = request;
      const done = firstTokenAt !== undefined && firstTokenAt <= to;
      const last = done
        ? boundaryNear(slices, firstTokenAt) - 1
        : Math.min(containing(Math.min(endedAt ?? to, presumedFirstTokenBy ?? to)), slices.length - 1);
      // Without a stream, an arrival that vLLM reported is the engine's own stamp, which it takes between two steps.
      const stamped = !request.streamed && prefill !== undefined;
      const error = request.streamed ? 0 : Math.min((arrivedAt - sentAt) / 2, MAX_ARRIVAL_ERROR_SECONDS);
      const next = stamped ? boundaryNear(slices, arrivedAt) : startingAfter(arrivedAt - error);
      const earliest = arrivedAt < from ? 0 : afterPlanned(next);
      const scheduledAt = firstTokenAt === undefined || prefill === undefined ? undefined : firstTokenAt - prefill;
      const measured = scheduledAt === undefined ? undefined : afterPlanned(boundaryNear(slices, scheduledAt));
      return {
        request,
        earliest,
        next,
        first: measured ?? earliest,
        last,
        done,
        measured,
        whole: false,
        since: scheduledAt ?? arrivedAt,
      };
    });

  const isChunked = ({ request, last }: Placement): boolean => {
    const slice = slices[last];
    return !slice || !learned.prefillCost || leastSecondsOf(request) > slice.excess + 2 * slice.decodeStepSeconds;
  };
  const excessIn = rangeSums(slices.map((slice) => slice.excess));

  // Looking back from the end of the queue: admission is in order, so nobody starts later than one behind it did.
  let [laterStart, laterEnd] = [slices.length, slices.length];
  // With --long-prefill-token-threshold, prefills run side by side, which shows as a later one ending first.
  let interleaved = false;
  const latestStarts = new Map<Placement, number>();
  for (const placement of placements.toReversed()) {
    const { request, done, measured } = placement;
    if (request.firstTokenAt !== undefined) {
      // A first token that is merely delivered late looks the same, so only a prompt that takes several steps counts.
      interleaved ||= placement.last > laterEnd + 1 && isChunked(placement);
    } else if (!request.streamed && laterEnd < placement.last) {
      // An unstreamed prefill ended before the next one did. But a short prompt can pass a long one, in the API server or
      // in the engine, and the long one's cost then does not fit into the steps so far.
      const soFar = { ...placement, first: placement.next, last: laterEnd };
      const passed = placement.since >= from && isChunked(soFar) && excessIn(soFar) < leastSecondsOf(request) / 2;
      if (!passed) placement.last = laterEnd;
    }
    latestStarts.set(placement, laterStart);
    if (done) laterEnd = Math.min(laterEnd, placement.last);
    laterStart = Math.min(laterStart, measured ?? laterEnd);
  }

  // Looking forward: a prefill starts when the one before it ends or, where they run side by side, when that one starts.
  const runStarts = runStartsOf(slices);
  let [earlierStart, earlierEnd] = [0, 0];
  for (const placement of placements) {
    const { request, last, done, measured, earliest, since } = placement;
    const visible = request.streamed || request.firstTokenAt !== undefined;
    if (measured === undefined && visible) {
      const passed = earlierEnd > last + (done ? 0 : slices.length);
      const turn =
        (interleaved || passed) && isChunked(placement) ? earlierStart : Math.min(earlierEnd, done ? last : Infinity);
      const latest = latestStarts.get(placement) ?? last;
      placement.first = Math.max(earliest, Math.min(latest, turn), runStarts[last] ?? 0);
    }
    if (request.queuedUntil) placement.first = Math.max(placement.first, startingAfter(request.queuedUntil));
    if (done) placement.first = Math.min(placement.first, last);
    // Two steps whose chunks came together look like one. The step that we took for planned ahead was then its own.
    if (done && placement.first === earliest && excessIn(placement) < leastSecondsOf(request))
      placement.first = placement.earliest = Math.min(earliest, placement.next);
    placement.whole = done && last >= 0 && (placement.first > 0 || since >= from);
    earlierStart = Math.max(earlierStart, measured ?? 0);
    if (visible) earlierEnd = Math.max(earlierEnd, done || (request.endedAt ?? to) < to ? last : slices.length);
  }
  return placements;
}

/** For each slice, where the unbroken run of slices with excess time began. A chunked prefill skips no step. */
function runStartsOf(slices: readonly Slice[]): number[] {
  let start = 0;
  return slices.map((slice, index) => {
    const own = start;
    if (slice.isStep && slice.excess === 0) start = index + 1;
    return Math.max(own, start);
  });
}
