// Learns from mixed steps, which hold prefill beside decoding: what a full chunk of prefill costs, and whether an engine
// that has no decode-only steps has slowed down.
import type { DecodeStepTime } from './evidence.ts';
import { MIN_SLOWDOWN_RATIO } from './step-baseline.ts';
import { MAX_DECODE_STEP_RATIO, type StepRun, type StepTimer } from './step-timer.ts';
import type { Workload } from './workload.ts';

/** A slowdown that rests on the prefill cost must exceed both that cost's error (1.4) and the steps' jitter (1.3). */
export const MIN_MIXED_SLOWDOWN_RATIO = 1.8;
/** Errors in the sizes of fewer prefills do not average out. Nor does a hiccup among fewer runs of steps. */
const MIN_MIXED_PREFILLS = 3;
/** The sums start again after this many at the latest, so that a healthy past does not hide a new slowdown. */
const MAX_MIXED_PREFILLS = 32;

/** Of the runs of steps since the last decode-only one. `shortest` is the least that a step of any run took. */
interface Sums {
  from: number;
  runs: number;
  steps: number;
  seconds: number;
  shortest: number;
}

export class MixedSteps {
  readonly #workload: Workload;
  readonly #timer: StepTimer;
  #sums: Sums | undefined;
  /** How many prefills have ended since the sums began, and how many had when they were last judged. */
  #prefills = 0;
  #judgedPrefills = 0;
  #previousChunkStepSeconds: number | undefined;

  constructor(workload: Workload, timer: StepTimer) {
    this.#workload = workload;
    this.#timer = timer;
  }

  /** There was a decode-only step, or prefill of a size that we do not know. */
  interrupt(): void {
    this.#previousChunkStepSeconds = undefined;
    this.#restart();
  }

  prefillEnded(): void {
    this.#prefills++;
  }

  /** `inChunkedPrefill` is for a single step in which no prefill ended. */
  add(run: StepRun, inChunkedPrefill: boolean): void {
    const [seconds, usual, previous] = [run.at - run.from, this.#timer.readings.last, this.#previousChunkStepSeconds];
    if (!usual) return;
    this.#previousChunkStepSeconds = inChunkedPrefill ? seconds : undefined;
    // A prefill that goes on after this step filled its token budget. Unlike a hiccup, that comes twice alike.
    const alike = previous !== undefined && Math.max(seconds / previous, previous / seconds) < MAX_DECODE_STEP_RATIO;
    if (inChunkedPrefill && alike && seconds > 2 * usual.seconds)
      this.#workload.profile().fullChunkSeconds.add((seconds - usual.seconds) / usual.slowdown);

    // A slower engine lengthens every step, the shortest too. A hiccup lengthens one.
    if (seconds / run.steps < MIN_MIXED_SLOWDOWN_RATIO * usual.seconds) this.#restart();
    else this.#addToSums(run, usual);
  }

  #restart(): void {
    this.#sums = undefined;
    this.#prefills = this.#judgedPrefills = 0;
  }

  #addToSums({ from, at, steps }: StepRun, usual: DecodeStepTime): void {
    this.#sums ??= { from, runs: 0, steps: 0, seconds: 0, shortest: Infinity };
    const sums = this.#sums;
    sums.steps += steps;
    sums.seconds += at - from;
    sums.shortest = Math.min(sums.shortest, (at - from) / steps);
    if (Math.min(++sums.runs, this.#prefills) < MIN_MIXED_PREFILLS || this.#prefills === this.#judgedPrefills) return;
    this.#judgedPrefills = this.#prefills;
    if (this.#judge(sums, at, usual) || this.#prefills >= MAX_MIXED_PREFILLS) this.#restart();
  }

  /**
   * An engine that slows down under load may never again run a decode-only step. The work that it has done since the
   * last one, against the time that it took, then shows the slowdown instead. Returns whether these steps have settled it,
   * one way or the other.
   */
  #judge(sums: Sums, at: number, usual: DecodeStepTime): boolean {
    const [batch, { baseline }] = [this.#workload.batch(), this.#workload.profile().slowdown];
    const prefillSeconds = this.#workload.healthyPrefillSecondsSince(sums.from);
    const against = (stepSeconds: number): number => sums.seconds / (sums.steps * stepSeconds + prefillSeconds);
    const withoutJump = baseline.atMost(batch, 1) ?? Infinity;
    const ratio = Math.min(against(withoutJump), sums.shortest / withoutJump);
    // Where decoding has already been found slow, less is needed to bear that out.
    const leastRatio = usual.suspectedSlowdown ? MIN_SLOWDOWN_RATIO : MIN_MIXED_SLOWDOWN_RATIO * usual.slowdown;
    if (ratio < leastRatio) return against(withoutJump) <= usual.slowdown;
    // At a batch size never seen, a jump in the cost of decoding may explain it, though by no more than the shortest step.
    const withJump = Math.min(baseline.atMost(batch) ?? Infinity, sums.shortest);
    if (against(usual.suspectedSlowdown ? usual.seconds : withJump) < MIN_SLOWDOWN_RATIO) return false;
    const healthySeconds = usual.seconds / (usual.suspectedSlowdown ?? usual.slowdown);
    this.#timer.addSlowdown(sums.from, at, healthySeconds, Math.max(ratio, usual.suspectedSlowdown ?? 1));
    return true;
  }
}
