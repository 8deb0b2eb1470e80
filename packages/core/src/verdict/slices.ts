// Cuts a time range into slices, and says how much of each is more than decoding would have taken.
import { type DecodeStepTime, type Evidence, type Interval, overlap } from '../engine/evidence.ts';
import { MAX_DECODE_STEP_RATIO, MIN_STEPS_PER_READING } from '../engine/step-timer.ts';
import { type SchedulerSample, sequenceStepsBetween } from '../samples.ts';
import { partitionPoint } from '../series.ts';
import { setPrefillSlowdown } from './prefill-speed.ts';

/** One scheduler step where streams show it, or else the time between two events of the engine's requests. */
export interface Slice extends Interval {
  isStep: boolean;
  /** It is not one step, but the gauges show that its steps held no prefill to speak of. */
  onlyDecoding: boolean;
  /** What a decode-only step took at the time. */
  decodeStepSeconds: number;
  /** How many times as long as usual the prefills in it took, and how many times as long decoding did. */
  slowdown: number;
  decodeSlowdown: number;
  /** Where decoding was slow and prefills can be compared with their cost: what that says is slow. */
  slowPart?: 'gpu' | 'host';
  /** Its seconds beyond those of decode-only steps. Prefills are charged with these. */
  excess: number;
}

/** They cover the evidence's time range with no gap. */
export function slicesOf(evidence: Evidence): Slice[] {
  const { steps, neighbours, stepTimes, learned } = evidence;
  const fullStepAt = (stepTime: DecodeStepTime | undefined): number =>
    (learned.fullChunkSeconds ?? Number.POSITIVE_INFINITY) * (stepTime?.slowdown ?? 1) + (stepTime?.seconds ?? 0);
  const withinStep = (time: number): boolean =>
    (steps[partitionPoint(steps, (step) => step.at < time)]?.from ?? time) < time;

  const decoding = decodingRangesOf(evidence);
  const marks = [evidence.from, evidence.to];
  for (const { from, to } of [...decoding, ...evidence.stalls.filter(({ asleep }) => asleep)]) marks.push(from, to);
  for (const { arrivedAt, firstTokenAt, prefillSeconds: prefill, endedAt } of neighbours) {
    if (arrivedAt === undefined) continue;
    marks.push(arrivedAt, firstTokenAt ?? endedAt ?? arrivedAt);
    if (firstTokenAt === undefined) continue;
    if (prefill !== undefined) marks.push(firstTokenAt - prefill);
    // The last step of a prefill is the one that it can share with those behind it.
    marks.push(Math.max(arrivedAt, firstTokenAt - fullStepAt(stepTimeAt(stepTimes, firstTokenAt))));
  }
  const inside = (time: number): boolean => time >= evidence.from && time <= evidence.to;
  const cuts = new Float64Array(
    steps.map((step) => step.at).concat(marks.filter((time) => inside(time) && !withinStep(time))),
  ).sort();

  const slices: Slice[] = [];
  const unproven = new Set<Slice>();
  const anySlow = stepTimes.some((stepTime) => slowdownOf(stepTime) > 1);
  // The first step, and the first reading, that end after the middle of the slice.
  let [nextStep, nextReading] = [0, 0];
  for (let index = 1; index < cuts.length; index++) {
    const from = cuts[index - 1] as number;
    const to = cuts[index] as number;
    if (to === from || to <= evidence.from || from >= evidence.to) continue;
    const middle = (from + to) / 2;
    while ((steps[nextStep]?.at ?? middle) < middle) nextStep++;
    while ((stepTimes[nextReading]?.at ?? middle) < middle) nextReading++;
    const stepTime = stepTimeAt(stepTimes, middle, nextReading);
    const decodeStepSeconds = stepTime?.seconds ?? 0;
    const isStep = (steps[nextStep]?.from ?? middle) < middle;
    // Where the steps are not seen, we take them to be full chunks, which leaves the most time for prefills.
    const stepCount = isStep ? 1 : (to - from) / fullStepAt(stepTime);
    const proven = stepTime?.slowdown ?? 1;
    const slowdown = proven > 1 || !anySlow ? proven : possibleSlowdownAt(stepTimes, middle, nextReading);
    const counted = isStep ? undefined : decoding[partitionPoint(decoding, (range) => range.to < to)];
    const slice: Slice = {
      from,
      to,
      isStep,
      onlyDecoding: counted !== undefined && counted.from <= from,
      decodeStepSeconds,
      slowdown,
      decodeSlowdown: slowdown,
      slowPart: undefined,
      excess: to - from - stepCount * decodeStepSeconds,
    };
    slices.push(slice);
    if (slowdown > proven) unproven.add(slice);
  }

  // Steps that came sooner than any can take were catching up, so the steps before them were delivered late, not long.
  let caughtUpSeconds = 0;
  for (let index = slices.length - 1; index >= 0; index--) {
    const slice = slices[index] as Slice;
    const catchesUp = slice.isStep && slice.to - slice.from < slice.decodeStepSeconds / MAX_DECODE_STEP_RATIO;
    if (slice.isStep && !catchesUp) slice.excess = Math.max(0, slice.excess - caughtUpSeconds);
    caughtUpSeconds = catchesUp ? caughtUpSeconds - slice.excess : 0;
  }

  // A step within the jitter of a decode-only one holds no prefill, unless a first token shows that it did.
  const endsPrefill = new Set(
    neighbours.map(({ firstTokenAt }) => firstTokenAt && boundaryNear(slices, firstTokenAt) - 1),
  );
  for (let index = 0; index < slices.length; index++) {
    const slice = slices[index] as Slice;
    const seconds = slice.to - slice.from;
    if (endsPrefill.has(index)) slice.excess = Math.max(0, Math.min(slice.excess, seconds - slice.decodeStepSeconds));
    else if (slice.isStep ? seconds <= MAX_DECODE_STEP_RATIO * slice.decodeStepSeconds : slice.onlyDecoding)
      slice.excess = 0;
  }
  setPrefillSlowdown(slices, unproven, evidence);
  return slices;
}

/**
 * Between which scrapes the token counter rose as fast as decode-only steps make it. Where no stream shows the steps, that
 * is how we know that no prefill ran.
 */
function decodingRangesOf({ scheduler, stepTimes, neighbours }: Evidence): Interval[] {
  const afterFirstToken = new Set(
    neighbours.map(({ firstTokenAt = Infinity }) => partitionPoint(scheduler, (sample) => sample.at < firstTokenAt)),
  );
  const ranges: Interval[] = [];
  for (let index = 1; index < scheduler.length; index++) {
    const [before, after] = [scheduler[index - 1] as SchedulerSample, scheduler[index] as SchedulerSample];
    if (afterFirstToken.has(index)) continue;
    // What is unknown becomes NaN, which fails the comparison.
    const taken = sequenceStepsBetween(before, after);
    const stepCount = taken / Math.max(before.running ?? Number.NaN, after.running ?? Number.NaN, 1);
    const seconds = stepCount * (stepTimeAt(stepTimes, after.at)?.seconds ?? Number.NaN);
    if (after.at - before.at <= MAX_DECODE_STEP_RATIO * seconds) ranges.push({ from: before.at, to: after.at });
  }
  return ranges;
}

/** What a slice would have taken at the engine's usual speed, as a share of what it took. */
export function usualShareOf({ from, to, excess, slowdown, decodeSlowdown }: Slice): number {
  const excessShare = excess / (to - from);
  return excessShare / slowdown + (1 - excessShare) / decodeSlowdown;
}

/** The index of the slice that starts nearest to `time`. The slices' count stands for their end. */
export function boundaryNear(slices: readonly Slice[], time: number): number {
  return partitionPoint(slices, ({ from, to }) => (from + to) / 2 < time);
}

export function mostlyIn(slice: Slice, intervals: readonly Interval[]): boolean {
  return intervals.some((interval) => overlap(interval, slice) > (slice.to - slice.from) / 2);
}

const slowdownOf = (stepTime?: DecodeStepTime): number =>
  stepTime?.suspectedSlowdown ?? stepTime?.jump ?? stepTime?.slowdown ?? 1;

/** A slowdown that has not lasted yet, or that began or ended at some point between the readings around `time`. */
function possibleSlowdownAt(stepTimes: readonly DecodeStepTime[], time: number, index: number): number {
  const [before, after] = [stepTimes[index - 1], stepTimes[index]];
  return Math.max(slowdownOf(after), after && after.from <= time ? 1 : slowdownOf(before));
}

/** The reading that is nearest in time. A change of speed shows only in the first whole reading after it. */
function stepTimeAt(
  stepTimes: readonly DecodeStepTime[],
  time: number,
  index = partitionPoint(stepTimes, (stepTime) => stepTime.at < time),
): DecodeStepTime | undefined {
  const before = index > 0 ? stepTimes[index - 1] : undefined;
  const after = stepTimes[index];
  return before && after && time - before.at < after.from - MIN_STEPS_PER_READING * after.seconds - time
    ? before
    : (after ?? before);
}
