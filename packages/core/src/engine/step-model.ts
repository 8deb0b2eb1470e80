// Finds an engine's scheduler steps in whatever shows them, and hands them to the step timer. From best to worst:
// 1. Streams with a chunk for each step show every step.
// 2. Streams with a stream interval show how long that many steps took.
// 3. vLLM's counter of output tokens shows how many steps there were between two scrapes.
// 4. An unstreamed request with vLLM's timings shows the mean of its own steps.
import { secondsPerToken } from '../phases.ts';
import type { RequestRecord } from '../record.ts';
import { type SchedulerSample, sequenceStepsBetween } from '../samples.ts';
import type { Series } from '../series.ts';
import type { DecodeStepTime, Step } from './evidence.ts';
import type { TrackedRequest } from './requests.ts';
import type { Batch } from './step-baseline.ts';
import { StepDetector, type StepListener } from './step-detector.ts';
import { MixedSteps } from './step-mixed.ts';
import { MAX_DECODE_STEP_RATIO, MIN_STEPS_PER_READING, type StepRun, StepTimer } from './step-timer.ts';
import { type Engine, MAX_GAUGE_AGE_SECONDS, Workload } from './workload.ts';

/** Where the number running changes by more than this between two scrapes, its mean is too unsure to count steps by. */
const MAX_RUNNING_CHANGE_RATIO = 1.2;

export class StepModel implements StepListener {
  readonly workload: Workload;
  readonly #engine: Engine;
  readonly #timer: StepTimer;
  readonly #mixed: MixedSteps;
  readonly #detector = new StepDetector(this);
  #mayHavePrefill = false;
  #prefillEndedAt = Number.NEGATIVE_INFINITY;
  /** Up to when streams have shown the steps: one by one, and in either way. */
  #eachSeenUntil = Number.NEGATIVE_INFINITY;
  #timedUntil = Number.NEGATIVE_INFINITY;
  /** The steps that the token counter has shown so far, and not yet enough of. */
  #counted: (StepRun & { decodeOnly: boolean }) | undefined;

  constructor(engine: Engine) {
    this.#engine = engine;
    this.workload = new Workload(engine);
    this.#timer = new StepTimer(this.workload);
    this.#mixed = new MixedSteps(this.workload, this.#timer);
  }

  get steps(): Series<Step> {
    return this.#detector.steps;
  }

  /** The number of the newest step. */
  get count(): number {
    return this.#detector.count;
  }

  get stepTimes(): Series<DecodeStepTime> {
    return this.#timer.readings;
  }

  get usualStepSeconds(): number | undefined {
    return this.#timer.usualStepSeconds;
  }

  /** Returns the time of the step that made this chunk. */
  output(request: TrackedRequest, at: number, lateBy?: number, textLength?: number): number {
    const first = request.lastStep === undefined;
    if (!first && this.#holdsSeveralSteps(request, at, lateBy, textLength)) {
      this.#detector.outputOfSeveralSteps(at, lateBy);
      return at;
    }
    const step = this.#detector.output(request, at, lateBy);
    if (!first && step.from !== undefined) this.#eachSeenUntil = at;
    if (!first) return step.at;
    request.text.begun = textLength !== undefined;
    this.#prefillEndedAt = at;
    this.#mixed.prefillEnded();
    this.workload.firstToken(request);
    if (request.arrivedInStep !== undefined && step.from !== undefined)
      this.#engine.profile.stepsToFirstToken.add(this.count - request.arrivedInStep);
    return step.at;
  }

  onNextStep(ended: Required<Step> | undefined, hadFirstToken: boolean): void {
    const run = ended && { from: ended.from, at: ended.at, steps: 1 };
    if (run && hadFirstToken) this.#mixed.add(run, false);
    else if (run) this.#time(run, !this.#mayHavePrefill);
    this.#mayHavePrefill = this.workload.mayHavePrefill();
  }

  completed(request: TrackedRequest, record: RequestRecord): void {
    if (record.outcome !== 'ok' || request.sequences > 1) return;
    const { text, streamed, lastOutputAt = 0 } = request;
    if (!streamed) this.#timeByUnstreamed(request, record);
    if (!streamed || !record.outputTokens || request.paused !== undefined) return;
    const tokens = record.outputTokens - 1;
    this.#engine.profile.streamInterval.ended(text, tokens);
    // The count of its tokens says how many steps its last chunk held.
    const steps = text.count === 1 ? tokens : tokens - (text.count - 1) * (text.stepsPerChunk ?? Number.NaN);
    if (text.stepsPerChunk !== 1 && steps > 1 && steps <= (text.stepsPerChunk ?? steps))
      this.#timeChunk(request, lastOutputAt, steps, this.workload.batchWith(request));
  }

  /** The gauges must have taken in `sample` already. */
  sample(before: SchedulerSample | undefined, sample: SchedulerSample): void {
    // A preempted request is computed again, which is prefill of a size that we do not know.
    if (sample.preemptionsTotal !== before?.preemptionsTotal) {
      this.#prefillEndedAt = sample.at;
      this.#mixed.interrupt();
    }
    if (before) this.#timeByCounter(before, sample);
  }

  #holdsSeveralSteps(request: TrackedRequest, at: number, lateBy = 0, textLength?: number): boolean {
    const { text, lastOutputAt = at } = request;
    // Under speculative decoding a chunk holds several tokens, and is one step all the same.
    if (this.#engine.gauges.samples.last?.speculative) return false;
    const opening = !text.begun && request.chunks === 1 && at - lastOutputAt < (this.usualStepSeconds ?? 0.002) / 2;
    if (opening) return false;
    text.add(textLength);
    const steps = this.#engine.profile.streamInterval.stepsPerChunk(text);
    // A stream's last chunk holds fewer tokens, so a chunk is timed only when another has followed it.
    if (steps && steps > 1 && steps === text.stepsPerChunk && text.count > 1)
      this.#timeChunk(request, lastOutputAt, steps);
    text.stepsPerChunk = steps;
    if (steps === 1) return false;
    text.previousAt = lastOutputAt;
    text.decodeOnly = lateBy === 0 && this.#prefillEndedAt <= lastOutputAt && !this.workload.mayHavePrefill();
    return true;
  }

  #timeChunk({ text, sequences, paused }: TrackedRequest, at: number, steps: number, batch?: Batch): void {
    const from = text.previousAt;
    if (from < Math.max(this.#timedUntil, this.#eachSeenUntil) || sequences > 1 || paused !== undefined) return;
    this.#timedUntil = at;
    this.#time({ from, at, steps }, text.decodeOnly, batch);
  }

  #time(run: StepRun, decodeOnly: boolean, batch?: Batch): void {
    if (this.#timer.add(run, decodeOnly, batch)) this.#mixed.interrupt();
    else this.#mixed.add(run, run.steps === 1);
  }

  /** Every running sequence takes part in each step, unless that sequence is still in its prefill. */
  #timeByCounter(before: SchedulerSample, sample: SchedulerSample): void {
    const { gauges } = this.#engine;
    const taken = sequenceStepsBetween(before, sample);
    // What is unknown becomes NaN, which fails every comparison.
    const [earlier, later] = [before.running ?? Number.NaN, sample.running ?? Number.NaN];
    const countable =
      taken >= 0 &&
      Math.max(earlier / later, later / earlier) <= MAX_RUNNING_CHANGE_RATIO &&
      sample.at - before.at < MAX_GAUGE_AGE_SECONDS &&
      !gauges.severalEngines(sample.at);
    const counted = this.#counted ?? { from: before.at, at: before.at, steps: 0, decodeOnly: true };
    const decodeOnly = taken % later === 0 && this.#prefillEndedAt < before.at && this.workload.showedNoPrefill(before);
    this.#counted = undefined;
    if (!countable || this.#eachSeenUntil > counted.from) return;
    counted.at = sample.at;
    counted.steps += (2 * taken) / (earlier + later);
    counted.decodeOnly &&= decodeOnly;
    // A scrape falls anywhere in a step, so a count of a few is too coarse.
    if (counted.steps < MIN_STEPS_PER_READING) this.#counted = counted;
    else this.#timer.add(counted, counted.decodeOnly);
  }

  #timeByUnstreamed(request: TrackedRequest, record: RequestRecord): void {
    const { requests, gauges, now } = this.#engine;
    const { firstTokenAt, endedAt, timing } = record;
    const tokensPerStep = gauges.samples.last?.speculative ? record.acceptanceLength : 1;
    const seconds = (secondsPerToken(record) ?? 0) * (tokensPerStep ?? 0);
    if (!seconds || !timing || timing.source === 'estimated' || firstTokenAt === undefined) return;
    if (this.#eachSeenUntil > firstTokenAt) return;
    const decodeOnly = requests.waits.arrivals.latest(endedAt)?.request === request && !gauges.unseenTraffic(now);
    if (!decodeOnly && seconds > MAX_DECODE_STEP_RATIO * (this.usualStepSeconds ?? seconds)) return;
    const batch = this.workload.batchWith(request);
    this.#timer.addReading(firstTokenAt, endedAt, seconds, { batch, fewestSequences: batch.sequences, decodeOnly });
  }
}
