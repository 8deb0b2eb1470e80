// Measures how long a decode-only step takes at present. Whatever a step takes beyond that is prefill, and a rise in it
// is a slow engine.
import { sum } from '../numbers.ts';
import { Series } from '../series.ts';
import type { DecodeStepTime } from './evidence.ts';
import { type Batch, MIN_SLOWDOWN_RATIO, mostGrowth } from './step-baseline.ts';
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
/** One step can hold a pause, but hardly two that have other steps between them. */
const MIN_CERTAIN_STEPS = 2;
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
  first: StepRun;
  runs: StepRun[];
  /** The runs in which no prefill can have been. */
  certain: StepRun[];
  steps: number;
  seconds: number;
  /** As it was at the first run. */
  batch: Batch;
}

const secondsPerStep = ({ from, at, steps }: StepRun): number => (at - from) / steps;

/** After a time in which no step was timed, the speed or the batch may have changed. One reading must not blend the two. */
function continues({ runs, seconds, steps }: Window, run: StepRun): boolean {
  const gap = run.from - (runs.at(-1)?.at ?? run.from);
  const change = secondsPerStep(run) / (seconds / steps);
  const alike = Math.max(change, 1 / change) < 2;
  return gap < (alike ? MAX_GAP_IN_READING_SECONDS : MAX_CATCH_UP_SECONDS);
}

function hasEnoughSteps({ steps, seconds }: Window): boolean {
  const needed = seconds < MAX_READING_SECONDS ? MIN_STEPS_PER_READING : MIN_STEPS_PER_LONG_READING;
  return steps >= needed && seconds >= MIN_READING_SECONDS;
}

/**
 * The interquartile mean ignores pauses, as a median does. Unlike a median, it is right where steps come in pairs. Of
 * two runs it takes the shorter.
 */
function typicalStepSeconds(runs: readonly StepRun[]): number {
  const sorted = runs.toSorted((a, b) => secondsPerStep(a) - secondsPerStep(b));
  const outer = Math.max(1, Math.floor(runs.length / 4));
  const middle = runs.length > 2 ? sorted.slice(outer, -outer) : sorted.slice(0, 1);
  return sum(middle.map(({ from, at }) => at - from)) / sum(middle.map(({ steps }) => steps));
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
    const reading: DecodeStepTime = { from, at, seconds, slowdown: 1, suspectedSlowdown: undefined, jump: undefined };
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
    this.#window ??= {
      first: run,
      runs: [],
      certain: [],
      steps: 0,
      seconds: 0,
      batch: batch ?? this.#workload.batch(),
    };
    const window = this.#window;
    const { first, runs, certain } = window;
    runs.push(run);
    if (decodeOnly) certain.push(run);
    window.steps += run.steps;
    window.seconds += run.at - run.from;
    if (!hasEnoughSteps(window) && !this.#showsSlowdownAmidPrefills(window, run.at)) return;
    this.#window = undefined;

    const seconds = typicalStepSeconds(runs);
    const agrees = (each: StepRun): boolean => secondsPerStep(each) * MAX_DECODE_STEP_RATIO >= seconds;
    const [before, after] = [window.batch, runs.length > 1 ? (batch ?? this.#workload.batch()) : window.batch];
    this.addReading(first.from, run.at, seconds, {
      batch: {
        sequences: Math.max(before.sequences, after.sequences),
        contextTokens: Math.max(before.contextTokens, after.contextTokens),
      },
      fewestSequences: Math.min(before.sequences, after.sequences),
      firstBatch: certain[0] === first && agrees(first) ? before : undefined,
      // Steps that were no longer than those without a prefill had none either.
      decodeOnly:
        certain.length >= Math.min(runs.length, MIN_CERTAIN_STEPS) &&
        (certain.length === runs.length || certain.every(agrees)),
    });
  }

  /** An engine that has slowed down falls behind with its prefills, and runs a decode-only step only now and then. */
  #showsSlowdownAmidPrefills({ first, certain, seconds, batch }: Window, at: number): boolean {
    if (certain.length < MIN_CERTAIN_STEPS || at - first.from - seconds < MAX_READING_SECONDS) return false;
    const healthySeconds = this.#workload.profile().slowdown.baseline.atMost(batch) ?? Infinity;
    return certain[0] === first && certain.every((run) => secondsPerStep(run) >= MIN_SLOWDOWN_RATIO * healthySeconds);
  }

  /** A proxy that starts under load can take steps with prefill for usual, until it sees a faster one. */
  #correctUnsure(seconds: number, batch: Batch): void {
    for (const unsure of this.#unsure) {
      const most = seconds * unsure.reading.slowdown * mostGrowth(batch, unsure.batch);
      unsure.reading.seconds = Math.min(unsure.reading.seconds, most);
    }
  }
}
