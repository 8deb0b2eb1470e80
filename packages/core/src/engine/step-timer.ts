// Measures how long a decode-only step takes at present. Whatever a step takes beyond that is prefill, and a rise in it
// is a slow engine.
import { sum } from '../numbers.ts';
import { Series } from '../series.ts';
import type { DecodeStepTime } from './evidence.ts';
import { type Batch, mostGrowth } from './step-baseline.ts';
import type { Measurement } from './step-slowdown.ts';
import type { Workload } from './workload.ts';

/** Scheduler steps in a row, of which we know how many there were and how long they took together. */
export interface StepRun {
  from: number;
  at: number;
  steps: number;
}

/**
 * A step counts as decode-only if it takes at most this multiple of the recent ones. With chunked prefill, vLLM mixes
 * prompt tokens into decode steps, and a few dozen of them cost less than the jitter between steps.
 * See `Scheduler.schedule` in vllm/v1/core/sched/scheduler.py.
 */
export const MAX_DECODE_STEP_RATIO = 1.3;
/** Of five steps, a reading can leave out the longest and the shortest. */
export const MIN_STEPS_PER_READING = 5;
/** Delivery jitters by milliseconds, so a reading of fast steps takes more of them. */
const MIN_READING_SECONDS = 0.05;
/**
 * A reading that has lasted this long makes do with three steps. A slowdown soon swells the batch to a size never seen,
 * where it cannot be told from a jump in the cost of a step, so it has to be read before that.
 */
const MAX_READING_SECONDS = 0.5;
const MIN_STEPS_PER_LONG_READING = 3;
/** An API server sends what piled up in a pause sooner than this. */
const MAX_CATCH_UP_SECONDS = 0.1;
/** Steps that lie further apart than this are not of one batch, and do not share a reading. */
const MAX_GAP_IN_READING_SECONDS = 2;
/** Reading the weights costs a step at least as much as this many sequences do, so a small batch hardly lengthens it. */
const FLAT_SEQUENCES = 32;
/** As long a history as the steps have. */
const MAX_READINGS = 8192;
/** A verdict on older steps has been given by the time that they could be corrected. */
const MAX_UNSURE_READINGS = 256;

interface Window {
  runs: StepRun[];
  steps: number;
  seconds: number;
  batch: Batch;
  decodeOnly: boolean;
}

const secondsPerStep = ({ from, at, steps }: StepRun): number => (at - from) / steps;

/** After a time in which no step was timed, the speed or the batch may have changed. One reading must not blend the two. */
function continues({ runs, seconds, steps }: Window, run: StepRun): boolean {
  const gap = run.from - (runs.at(-1)?.at ?? run.from);
  const change = secondsPerStep(run) / (seconds / steps);
  const alike = Math.max(change, 1 / change) < 2;
  return gap < (alike ? MAX_GAP_IN_READING_SECONDS : MAX_CATCH_UP_SECONDS);
}

export class StepTimer {
  readonly readings = new Series<DecodeStepTime>(MAX_READINGS);
  readonly #workload: Workload;
  #window: Window | undefined;
  /** The batch size of the last reading. */
  #usualSequences = 0;
  /** By how much the latest steps were longer than usual. If delivery was held up, that much can be caught up. */
  #behindSeconds = 0;
  /** For how long the latest steps have been shorter than usual. */
  #shortSeconds = 0;
  /** The readings since the last certain one. They may have been of prefills. */
  #unsure: { reading: DecodeStepTime; batch: Batch }[] = [];

  constructor(workload: Workload) {
    this.#workload = workload;
  }

  get usualStepSeconds(): number | undefined {
    return this.readings.last?.seconds;
  }

  /**
   * `decodeOnly` says that no prefill can have run in these steps, and `batch` is needed if it is not the present one.
   * Returns whether they look like decode-only steps.
   */
  add(run: StepRun, decodeOnly: boolean, batch?: Batch): boolean {
    const usual = this.usualStepSeconds;
    if (usual === undefined) {
      if (!decodeOnly && this.#workload.likelyHasPrefill(run.steps)) return false;
    } else if (this.#mayBeCatchingUp(run, usual)) return true;
    else if (!decodeOnly && this.#tooLongToDecode(run, usual)) return false;
    this.#collect(run, decodeOnly, batch);
    return true;
  }

  /** The engine has no decode-only steps, but its mixed steps show that it is slow. */
  addSlowdown(from: number, at: number, healthySeconds: number, slowdown: number): void {
    const reading = { from, at, seconds: healthySeconds * slowdown, slowdown, suspectedSlowdown: undefined };
    this.#workload.profile().slowdown.confirm(reading, slowdown);
    this.readings.add(reading);
    this.#window = undefined;
  }

  addReading(from: number, at: number, seconds: number, measurement: Measurement): void {
    const reading: DecodeStepTime = { from, at, seconds, slowdown: 1, suspectedSlowdown: undefined };
    const { batch } = measurement;
    if (seconds < (this.usualStepSeconds ?? 0) / MAX_DECODE_STEP_RATIO) this.#correctUnsure(seconds, batch);
    this.#workload.profile().slowdown.judge(reading, measurement);
    this.readings.add(reading);
    this.#usualSequences = batch.sequences;
    if (measurement.decodeOnly) this.#unsure = [];
    else if (this.#unsure.push({ reading, batch }) > MAX_UNSURE_READINGS) this.#unsure.shift();
  }

  #tooLongToDecode(run: StepRun, usual: number): boolean {
    const ratio = secondsPerStep(run) / (MAX_DECODE_STEP_RATIO * usual);
    if (ratio <= 1) return false;
    if (this.#workload.likelyHasPrefill(run.steps)) return true;
    // A batch can grow a lot while every step holds a prefill, and decoding then takes longer than it last did.
    return ratio > (this.#workload.batch().sequences + FLAT_SEQUENCES) / (this.#usualSequences + FLAT_SEQUENCES);
  }

  /**
   * Chunks that catch up after a pause in delivery come faster than the engine made them. So shorter steps count only
   * once they have made up for the long step before them, and have gone on for a while.
   */
  #mayBeCatchingUp(run: StepRun, usual: number): boolean {
    const seconds = run.at - run.from;
    const short = seconds < (usual * run.steps) / MAX_DECODE_STEP_RATIO;
    this.#behindSeconds = (short ? this.#behindSeconds : 0) + seconds - usual * run.steps;
    this.#shortSeconds = short ? this.#shortSeconds + seconds : 0;
    return short && (this.#behindSeconds > 0 || this.#shortSeconds < MAX_CATCH_UP_SECONDS);
  }

  #collect(run: StepRun, decodeOnly: boolean, batch: Batch | undefined): void {
    if (this.#window && !continues(this.#window, run)) this.#window = undefined;
    this.#window ??= { runs: [], steps: 0, seconds: 0, batch: batch ?? this.#workload.batch(), decodeOnly };
    const window = this.#window;
    window.runs.push(run);
    window.steps += run.steps;
    window.seconds += run.at - run.from;
    window.decodeOnly &&= decodeOnly;
    const needed = window.seconds < MAX_READING_SECONDS ? MIN_STEPS_PER_READING : MIN_STEPS_PER_LONG_READING;
    if (window.steps < needed || window.seconds < MIN_READING_SECONDS) return;
    this.#window = undefined;

    const { runs } = window;
    const from = runs[0]?.from ?? run.from;
    // The interquartile mean ignores pauses, as a median does. Unlike a median, it is right where steps come in pairs.
    const outer = runs.length < MIN_STEPS_PER_LONG_READING ? 0 : Math.max(1, Math.floor(runs.length / 4));
    const middle = runs.sort((a, b) => secondsPerStep(a) - secondsPerStep(b)).slice(outer, runs.length - outer);
    const seconds = sum(middle.map((each) => each.at - each.from)) / sum(middle.map((each) => each.steps));
    const [first, last] = [window.batch, runs.length > 1 ? (batch ?? this.#workload.batch()) : window.batch];
    this.addReading(from, run.at, seconds, {
      batch: {
        sequences: Math.max(first.sequences, last.sequences),
        contextTokens: Math.max(first.contextTokens, last.contextTokens),
      },
      fewestSequences: Math.min(first.sequences, last.sequences),
      decodeOnly: window.decodeOnly,
    });
  }

  /** A proxy that starts under load can take steps with prefill for usual, until it sees a faster one. */
  #correctUnsure(seconds: number, batch: Batch): void {
    for (const unsure of this.#unsure) {
      const most = seconds * unsure.reading.slowdown * mostGrowth(batch, unsure.batch);
      unsure.reading.seconds = Math.min(unsure.reading.seconds, most);
    }
  }
}
