// Learns how many tokens a step usually gives a sequence under speculative decoding, from vLLM's counters.
import { quantile } from '../numbers.ts';
import type { RequestRecord } from '../record.ts';
import { type SchedulerSample, sequenceStepsBetween, tokensBetween } from '../samples.ts';
import type { TrackedRequest } from './requests.ts';

/** In tokens for each step. */
export interface Acceptance {
  /** What the engine has lately given, while all was well. */
  usual?: number;
  /** What its drafts should give at the least. It stands in where acceptance has been poor for as long as we have looked. */
  leastUseful: number;
  /** What a step gives if every draft is accepted. */
  most: number;
}

/** Over an answer of some dozens of steps, the acceptance length varies by about a tenth. This is well beyond that. */
export const MIN_ACCEPTANCE_FALL_RATIO = 1.25;
/** Drafts cost token budget and step time, so a drafter with two of three rejected is seldom worth running. */
const MIN_USEFUL_ACCEPTED_SHARE = 1 / 3;
/** The mean of this many steps is within a few percent. */
const MIN_STEPS_PER_READING = 100;
/** Enough for a stable quartile. */
const MAX_READINGS = 64;

export class AcceptanceWatch {
  readonly #readings: number[] = [];
  #since: SchedulerSample | undefined;
  learned: Acceptance | undefined;

  add(sample: SchedulerSample): void {
    const { draftsTotal, draftTokensTotal } = sample;
    if (draftsTotal === undefined || draftTokensTotal === undefined) return;
    this.#since ??= sample;
    const [since, usual] = [this.#since, this.learned?.usual];
    const steps = sequenceStepsBetween(since, sample);
    if (!(steps > 0 && draftsTotal > 0) || (usual && steps < MIN_STEPS_PER_READING)) return;
    if (steps >= MIN_STEPS_PER_READING) {
      const length = tokensBetween(since, sample) / steps;
      // A fall is not learned, so that a fault does not become usual.
      if (length * MIN_ACCEPTANCE_FALL_RATIO > (usual ?? 0) && this.#readings.push(length) > MAX_READINGS)
        this.#readings.shift();
      this.#since = sample;
    }
    // An n-gram drafter has drafts for only some of the steps.
    const draftedPerStep = (draftTokensTotal - (since.draftTokensTotal ?? 0)) / steps;
    this.learned = {
      usual: quantile(this.#readings, 0.75),
      leastUseful: 1 + MIN_USEFUL_ACCEPTED_SHARE * draftedPerStep,
      most: 1 + Math.ceil(draftTokensTotal / draftsTotal),
    };
  }
}

/** vLLM reports it only with --per-request-spec-decode-metrics. But a stream gets one chunk from each of its steps. */
export function withAcceptanceLength(
  record: RequestRecord,
  { decodeSteps, sequences, paused }: TrackedRequest,
  acceptance: Acceptance | undefined,
): RequestRecord {
  if (!acceptance || record.acceptanceLength !== undefined || sequences > 1 || paused !== undefined) return record;
  const acceptanceLength = ((record.outputTokens ?? 0) - 1) / decodeSteps;
  // More than a step can give means that chunks were merged, as by a stream interval.
  return acceptanceLength >= 1 && acceptanceLength <= acceptance.most ? { ...record, acceptanceLength } : record;
}
