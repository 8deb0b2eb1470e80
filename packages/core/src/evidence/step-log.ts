import { median } from '../numbers.ts';
import { Series } from '../series.ts';
import { BusyStretch } from './busy-stretch.ts';
import type { Pace, Step } from './evidence.ts';
import { Recent } from './recent.ts';
import { type Load, StepBaseline } from './step-baseline.ts';

/** A stream's place in the log. */
export interface Beat {
  /** The number of the last step in which it had output. */
  step?: number;
  at?: number;
  /** That output may be followed by more from the same step: a role event's text, or another choice. */
  more?: boolean;
}

export interface StepContext {
  /** Whether a prefill can have been in a step that ends now. */
  mayHavePrefill(): boolean;
  load(): Load;
  /** The most that a healthy engine can have spent on prefills that have not ended. Infinite where we cannot say. */
  begunPrefill(): number;
}

/** A step up to this much longer than the ones before it holds no prefill worth the name. */
export const SHORT_STEP = 1.3;
/** Work against time rests on the cost model, so it takes more to be believed than a step time does. */
const SLOWER_UNDER_LOAD = 1.8;
const STEPS_PER_PACE = 5;
/** Chunks of one step come closer together than this, and steps do not. */
const LEAST_STEP = 0.002;

/** All streams of an engine beat together, once a step. This turns their chunks into steps, and those into a pace. */
export class StepLog {
  readonly steps = new Series<Step>(32_768);
  readonly paces = new Series<Pace>(8192);
  readonly busy = new BusyStretch();
  baseline = new StepBaseline();
  /** Steps so far. */
  count = 0;
  readonly #context: StepContext;
  readonly #fullSteps = new Recent(64);
  #short: Required<Step>[] = [];
  #load: Load | undefined;
  #lastLong: number | undefined;
  #lastOutputAt = Number.NEGATIVE_INFINITY;
  #blindUntil = Number.NEGATIVE_INFINITY;
  #open: { mayHavePrefill: boolean; hasFirstToken: boolean; previousAt?: number } | undefined;

  constructor(context: StepContext) {
    this.#context = context;
  }

  get usualStep(): number | undefined {
    return this.paces.last?.step;
  }

  get fullStepWork(): number | undefined {
    return this.#fullSteps.quantile(0.25);
  }

  /** Returns the step that the output belongs to. */
  output(beat: Beat, at: number, sequences: number): Step {
    // A busy API server delivers one step in bursts. A stream whose chunk is still due needs a longer gap to end it.
    const share = beat.step === this.count - 1 ? 0.9 : 0.5;
    const quiet = at - this.#lastOutputAt > Math.max(LEAST_STEP, share * (this.usualStep ?? 0));
    // With hundreds of streams, one step's chunks run into the next one's. A stream's second chunk tells them apart.
    const again = beat.step === this.count && !beat.more && at - (beat.at ?? at) > LEAST_STEP;
    if (quiet || again || !this.#open) this.#begin(at);
    const [step, open] = [this.steps.last as Step, this.#open];
    if (open && beat.step === undefined) open.hasFirstToken = true;
    if (beat.step === this.count - 1) step.from = open?.previousAt;
    beat.more = beat.step === undefined || sequences > 1;
    beat.step = this.count;
    beat.at = this.#lastOutputAt = at;
    return step;
  }

  /** Where most of a gap was our own, it is no step of the engine's. Nor are those between the chunks that piled up. */
  readLate(at: number, lateBy: number): void {
    if (lateBy > (at - this.#lastOutputAt) / 2) this.#blindUntil = at;
  }

  /** For unstreamed traffic, whose only trace of the pace is its mean time for a token. */
  addPace({ from, at }: Required<Step>, step: number, load: Load, withoutPrefill: boolean): void {
    if (!withoutPrefill && step > SHORT_STEP * (this.usualStep ?? step)) return;
    this.paces.add({ from, at, step, slowdown: this.baseline.add(step, load) });
  }

  #begin(at: number): void {
    const last = this.steps.last;
    if (last?.from !== undefined && this.#open) this.#close({ from: last.from, at: last.at }, this.#open);
    else {
      // A pace does not span a pause.
      this.#short = [];
      this.busy.reset();
    }
    const previousAt = last && last.at > this.#blindUntil ? last.at : undefined;
    this.#open = { mayHavePrefill: this.#context.mayHavePrefill(), hasFirstToken: false, previousAt };
    this.steps.add({ at });
    this.count++;
  }

  #checkBusy(step: Required<Step>): void {
    const usual = this.paces.last;
    const pace = usual && this.busy.stepEnded(step, usual, SLOWER_UNDER_LOAD, () => this.#context.begunPrefill());
    if (!pace) return;
    this.paces.add(pace);
    this.baseline.ratio = pace.slowdown;
    this.#short = [];
  }

  #close(
    step: Required<Step>,
    { mayHavePrefill, hasFirstToken }: { mayHavePrefill: boolean; hasFirstToken: boolean },
  ): void {
    this.#checkBusy(step);
    const previous = this.#lastLong;
    this.#lastLong = undefined;
    if (hasFirstToken) return;
    const pace = this.paces.last;
    const seconds = step.at - step.from;
    if (pace && mayHavePrefill && seconds > SHORT_STEP * pace.step) {
      // A prefill that goes on after its step took all of the budget that it could. A hiccup does not come twice alike.
      const alike = previous !== undefined && Math.max(seconds / previous, previous / seconds) < SHORT_STEP;
      if (alike && seconds > 2 * pace.step) this.#fullSteps.add((seconds - pace.step) / pace.slowdown);
      this.#lastLong = seconds;
      return;
    }
    this.busy.reset();
    if (this.#short.push(step) === Math.ceil(STEPS_PER_PACE / 2)) this.#load = this.#context.load();
    if (this.#short.length < STEPS_PER_PACE || !this.#load) return;
    const short = this.#short.splice(0);
    const typical = median(short.map(({ from, at }) => at - from)) ?? seconds;
    this.addPace({ from: short[0]?.from ?? step.from, at: step.at }, typical, this.#load, true);
  }
}
