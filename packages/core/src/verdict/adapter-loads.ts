// Finds the time in which the engine read a LoRA adapter from disk. It does so inside the first step of the request that
// needs it, and everyone waits: see `add_adapter` in vllm/lora/worker_manager.py. That shows as a step far longer than its
// prefills account for, just before the first token of a request whose adapter was not on the GPU.
import type { AdapterLoads } from '../causes/cause.ts';
import { type Evidence, type Interval, type Neighbour, overlap } from '../engine/evidence.ts';
import type { Slice } from './slices.ts';
import type { Timeline } from './timeline.ts';

/** Less can be the jitter of a step, or the error of a prefill's cost. */
const MIN_LOAD_SECONDS = 0.1;
/** The last sign of a step before a load can be a scrape earlier than the load's start. */
const MAX_SCRAPE_GAP_SECONDS = 0.5;
/** With async scheduling, a load also holds back the output of the step before. */
const SLICES_BEFORE_PREFILL = 2;

export function adapterLoadsIn(
  range: Interval,
  { slices, placements, unclaimed }: Timeline,
  { stalls }: Evidence,
  own: Neighbour | undefined,
): AdapterLoads {
  const loadedFor = new Map<number, Neighbour>();
  for (const { request, first, last } of placements) {
    if (!request.unprepared?.adapter || (request.endedAt !== undefined && request.firstTokenAt === undefined)) continue;
    // A request that still waits may lack a slot, and an engine that stands still meanwhile may simply hang.
    if (request.streamed && request.firstTokenAt === undefined) continue;
    const { sentAt } = request;
    const otherStalls = stalls.filter(({ from, asleep }) => asleep || from < sentAt - MAX_SCRAPE_GAP_SECONDS);
    for (let index = Math.max(0, first - SLICES_BEFORE_PREFILL); index <= last; index++) {
      const slice = slices[index] as Slice;
      const long = (unclaimed[index] ?? 0) > Math.max(MIN_LOAD_SECONDS, (slice.to - slice.from) / 2);
      const afterArrival = slice.from > sentAt - 2 * slice.decodeStepSeconds;
      if (!long || !afterArrival || otherStalls.some((stall) => overlap(stall, slice) > 0)) continue;
      if (request === own || !loadedFor.has(index)) loadedFor.set(index, request);
    }
  }
  const loads = { own: 0, others: 0 };
  for (const [index, request] of loadedFor) {
    const slice = slices[index] as Slice;
    loads[request === own ? 'own' : 'others'] +=
      ((unclaimed[index] ?? 0) * overlap(slice, range)) / (slice.to - slice.from);
  }
  return loads;
}
