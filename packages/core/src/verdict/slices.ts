import type { Evidence, Interval, Pace } from '../evidence/evidence.ts';
import { SHORT_STEP } from '../evidence/step-log.ts';
import { partitionPoint } from '../series.ts';

/** One engine step where streams show it, or else a stretch between two things that we know of. */
export interface Slice extends Interval {
  isStep: boolean;
  /** What a step without prefill took at the time. */
  usualStep: number;
  /** Against the engine's own past. */
  slowdown: number;
  /** Its time beyond the steps' usual time: the room for prefills. */
  room: number;
}

/** Cuts the evidence's stretch of time into slices, with no gap between them. */
export function slicesOf(evidence: Evidence): Slice[] {
  const { steps, neighbours, paces, learned } = evidence;
  const fullStepAt = (pace: Pace | undefined): number =>
    (learned.fullStepWork ?? Number.POSITIVE_INFINITY) * (pace?.slowdown ?? 1) + (pace?.step ?? 0);
  const withinStep = (time: number): boolean =>
    (steps[partitionPoint(steps, (step) => step.at < time)]?.from ?? time) < time;

  const marks = [evidence.from, evidence.to];
  for (const { arrivedAt, firstTokenAt, prefill, endedAt } of neighbours) {
    if (arrivedAt === undefined) continue;
    marks.push(arrivedAt, firstTokenAt ?? endedAt ?? arrivedAt);
    if (firstTokenAt === undefined) continue;
    if (prefill !== undefined) marks.push(firstTokenAt - prefill);
    // The last step of a prefill is the one that it can share with those behind it.
    marks.push(Math.max(arrivedAt, firstTokenAt - fullStepAt(paceAt(paces, firstTokenAt))));
  }
  const inside = (time: number): boolean => time >= evidence.from && time <= evidence.to;
  const cuts = new Float64Array(
    steps.map((step) => step.at).concat(marks.filter((time) => inside(time) && !withinStep(time))),
  ).sort();

  const slices: Slice[] = [];
  for (let index = 1; index < cuts.length; index++) {
    const [from, to] = [cuts[index - 1] as number, cuts[index] as number];
    if (to === from || to <= evidence.from || from >= evidence.to) continue;
    const pace = paceAt(paces, (from + to) / 2);
    const usualStep = pace?.step ?? 0;
    const isStep = withinStep((from + to) / 2);
    const stepCount = isStep ? 1 : (to - from) / fullStepAt(pace);
    slices.push({
      from,
      to,
      isStep,
      usualStep,
      slowdown: pace?.slowdown ?? 1,
      room: to - from - stepCount * usualStep,
    });
  }

  const endsPrefill = new Set(
    neighbours.map(({ firstTokenAt }) => firstTokenAt && boundaryNear(slices, firstTokenAt) - 1),
  );
  for (const [index, slice] of slices.entries()) {
    const seconds = slice.to - slice.from;
    if (endsPrefill.has(index)) slice.room = Math.max(0, Math.min(slice.room, seconds - slice.usualStep));
    else if (slice.isStep && seconds <= SHORT_STEP * slice.usualStep) slice.room = 0;
  }
  return slices;
}

/** The index of the slice that starts nearest to `time`. The slices' count stands for their end. */
export function boundaryNear(slices: readonly Slice[], time: number): number {
  return partitionPoint(slices, ({ from, to }) => (from + to) / 2 < time);
}

export function overlap(a: Interval, b: Interval): number {
  return Math.max(0, Math.min(a.to, b.to) - Math.max(a.from, b.from));
}

function paceAt(paces: readonly Pace[], time: number): Pace | undefined {
  const index = partitionPoint(paces, (pace) => pace.at < time);
  const [before, after] = [paces[index - 1], paces[index]];
  return before && after && time - before.at < after.from - time ? before : (after ?? before);
}
