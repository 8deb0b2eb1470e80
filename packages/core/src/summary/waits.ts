import { type Cause, PARTS } from '../causes/index.ts';
import { sum } from '../numbers.ts';
import { PHASES, type PhaseName } from '../phases.ts';
import { type RequestRow, waitOf } from '../row.ts';
import { type Measure, percentilesOf, type Sample, type Samples, samplesOf, totalWeight } from './weighted.ts';

export type Part = Cause | 'baseline';

/** What became of a request's wait for its first token. */
export type Fate = 'answered' | 'abandoned' | 'rejected' | 'failed' | 'unmeasured' | 'open';

/** The mean wait of some requests. Its phases add up to it, and so do its causes. */
export interface Breakdown {
  requests: number;
  ttft: number;
  /** Of these requests, the share whose handoff, queue wait and prefill are estimates. */
  estimatedShare: number;
  phases: Partial<Record<PhaseName | 'unknown', number>>;
  causes: Partial<Record<Part, number>>;
}

/** The shares of all requests that may be taken for the tail, narrowest first. */
export const TAIL_SHARES = [0.01, 0.02, 0.05, 0.1];
/** With fewer requests in the tail, a handful of outliers decide its split by cause. */
const MIN_TAIL_REQUESTS = 200;
const WAIT_PHASES = PHASES.filter((phase) => phase !== 'decode');
/** Less than this is rounding error. */
const MIN_PART_SECONDS = 1e-7;

export function fateOf({ outcome, ttft, ttftLowerBound }: RequestRow): Fate {
  if (outcome === 'rejected') return 'rejected';
  if (ttft !== undefined) return 'answered';
  if (outcome === 'open') return 'open';
  if (outcome === 'upstream_error' || outcome === 'truncated') return 'failed';
  return ttftLowerBound === undefined ? 'unmeasured' : 'abandoned';
}

/** In the rows' order. */
export const waitsOf = (rows: readonly RequestRow[]): Sample[] => samplesOf(rows, waitAmong(rows));

/**
 * The wait that TTFT percentiles are taken over. An abandoned or open request counts with the time
 * that it waited. Refusals and quick errors would pass for quick answers, so an error counts only where it outlasted P99.
 */
export function waitAmong(rows: readonly RequestRow[]): Measure {
  const anyFailed = rows.some((row) => fateOf(row) === 'failed');
  const waited = (row: RequestRow): number | undefined =>
    fateOf(row) === 'rejected' || fateOf(row) === 'failed' ? undefined : waitOf(row);
  const p99 = (anyFailed && percentilesOf(rows, waited).p99) || Number.POSITIVE_INFINITY;
  return (row) => (fateOf(row) === 'failed' && (row.ttftLowerBound ?? 0) > p99 ? row.ttftLowerBound : waited(row));
}

/** The narrowest tail that holds enough requests, or the slowest tenth of a short run. */
export function tailShareFor(requests: number): number {
  return TAIL_SHARES.find((share) => share * requests >= MIN_TAIL_REQUESTS) ?? 0.1;
}

/** The samples between two ranks, counted from the slowest. One that straddles a bound keeps part of its weight. */
export function bandOf(sorted: Samples, fromShare: number, toShare: number): Sample[] {
  const total = totalWeight(sorted);
  const [from, to] = [Math.floor(fromShare * total), Math.ceil(toShare * total * (1 - 1e-12))];
  const band: Sample[] = [];
  for (let index = sorted.length - 1, passed = 0; index >= 0 && passed < to; index--) {
    const sample = sorted.at(index) as Sample;
    const weight = Math.min(to, passed + sample.weight) - Math.max(from, passed);
    if (weight > 0) band.push({ value: sample.value, weight, row: sample.row });
    passed += sample.weight;
  }
  return band;
}

export function breakdownOf(band: readonly Sample[]): Breakdown {
  const total = totalWeight(band);
  const mean = (measure: (sample: Sample) => number | undefined): number =>
    sum(band.map((sample) => (measure(sample) ?? 0) * sample.weight)) / total;
  const ttft = mean(({ value }) => value);
  const partsOf = <Name extends string>(parts: [Name, number][], rest: Name): Partial<Record<Name, number>> => {
    const all = new Map(parts);
    all.set(rest, (all.get(rest) ?? 0) + ttft - sum(all.values()));
    return Object.fromEntries([...all].filter(([, seconds]) => Math.abs(seconds) > MIN_PART_SECONDS)) as never;
  };
  return {
    requests: Math.round(total),
    ttft,
    estimatedShare: mean(({ row }) => Number(row.phaseSource === 'estimated')),
    phases: partsOf<PhaseName | 'unknown'>(
      WAIT_PHASES.map((phase) => [phase, mean(({ row }) => row.phases[phase])]),
      'unknown',
    ),
    causes: partsOf<Part>(
      PARTS.map((part) => [part, mean(({ row }) => row.wait[part])]),
      'unexplained',
    ),
  };
}
