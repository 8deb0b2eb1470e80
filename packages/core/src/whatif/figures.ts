// The figures by which a simulation is compared with the recording, and with another simulation.
import { clamp, highest, lowest, median } from '../numbers.ts';
import { type RequestRow, waitOf } from '../row.ts';
import type { Simulated } from '../simulator/simulate.ts';
import { decodedSlowly } from '../summary/goodput.ts';
import { type Summary, ttftOf } from '../summary/summarize.ts';
import { waitsOf } from '../summary/waits.ts';
import { ascending, meanOf, type Percentiles, percentilesOf, percentilesOfNumbers } from '../summary/weighted.ts';
import { type TargetRules, targetFor } from '../targets.ts';
import { DEFAULTS } from '../tracker.ts';
import type { RecordedCall } from './traffic.ts';

export interface Figures {
  ttft: Summary['ttft'];
  itl: Percentiles;
  /** The share of requests over the TTFT target. */
  slow: number;
  /** The share within both that and the decode target. */
  goodput: number;
}

/** P99 meets a target if at most this share of the requests miss it. */
export const MAX_SLOW_SHARE = 0.01;
/** The headroom is looked for between a sixteenth of the traffic and sixteen times it. */
export const MAX_HEADROOM = 16;

/** The most that a request may take, in seconds. */
export interface Target {
  ttft: number;
  itl: number;
}

/** A target that was given comes first, and then the span's own. A span of 0.1.0 has none, but its verdict bounds it. */
export function targetsOf(calls: readonly RecordedCall[], rules?: TargetRules): Target[] {
  const given = calls.map(({ row: { model, tenant, targetSeconds, targetTokensPerSecond }, promptTokens }) => ({
    ttft: targetFor(rules?.ttft ?? [], { model, tenant, promptTokens }) ?? targetSeconds,
    rate: targetFor(rules?.decode ?? [], { model, tenant, promptTokens }) ?? targetTokensPerSecond,
  }));
  const others = calls.filter((_, index) => given[index]?.ttft === undefined).map(({ row }) => row);
  const longestFast = highest(others.map((row) => (row.slow === false ? waitOf(row) : undefined))) ?? 0;
  const shortestSlow = lowest(others.map((row) => (row.slow ? waitOf(row) : undefined))) ?? Infinity;
  const usual = clamp(DEFAULTS.ttftTarget, longestFast, shortestSlow);
  return given.map(({ ttft = usual, rate = DEFAULTS.decodeTarget }) => ({ ttft, itl: 1 / rate }));
}

export function measuredFigures(rows: readonly RequestRow[]): Figures {
  const shareOf = (test: (row: RequestRow) => boolean | undefined): number =>
    meanOf(rows, (row) => (waitOf(row) === undefined ? undefined : Number(test(row) === true))) ?? 0;
  return {
    ttft: ttftOf(ascending(waitsOf(rows))),
    itl: percentilesOf(rows, (row) => row.itl),
    slow: shareOf((row) => row.slow),
    goodput: shareOf((row) => !row.slow && !decodedSlowly(row)),
  };
}

/** Of the calls with these indexes. One that gives up counts with the time that it waited, as in a recording. */
export function simulatedFigures(
  { calls, targets }: { calls: readonly RecordedCall[]; targets: readonly Target[] },
  { ttft, decode }: Simulated,
  indexes: readonly number[],
): Figures {
  const [waits, atWorst, gaps] = [[], [], []] as [number[], number[], number[]];
  let [slow, good] = [0, 0];
  for (const index of indexes) {
    const [wait, target] = [ttft[index] as number, targets[index] as Target];
    const gap = (decode[index] as number) / ((calls[index] as RecordedCall).outputTokens - 1);
    waits.push(wait);
    atWorst.push(Number.isNaN(decode[index]) ? Infinity : wait);
    if (gap > 0) gaps.push(gap);
    if (wait > target.ttft) slow++;
    else if (!(gap > target.itl)) good++;
  }
  const [least, most] = [percentilesOfNumbers(waits), percentilesOfNumbers(atWorst)];
  const atLeast = PERCENTILES.filter((name) => most[name] === Infinity);
  const itl = percentilesOfNumbers(gaps);
  return { ttft: { ...least, atLeast }, itl, slow: slow / indexes.length, goodput: good / indexes.length };
}

const PERCENTILES = ['p50', 'p90', 'p99', 'max'] as const;

/** Makes each figure from the same figure of several others. `seconds` is false for a share. */
export function combine(all: readonly Figures[], pick: (values: number[], seconds: boolean) => number): Figures {
  const percentiles = (kind: 'ttft' | 'itl'): Percentiles =>
    Object.fromEntries(
      PERCENTILES.flatMap((name) => {
        const values = all.flatMap((each) => each[kind][name] ?? []);
        return values.length === all.length ? [[name, pick(values, true)]] : [];
      }),
    );
  const share = (name: 'slow' | 'goodput'): number => {
    const values = all.map((each) => each[name]);
    return clamp(pick(values, false), 0, 1);
  };
  const ttft = { ...percentiles('ttft'), atLeast: all[0]?.ttft.atLeast ?? [] };
  return { ttft, itl: percentiles('itl'), slow: share('slow'), goodput: share('goodput') };
}

export const middleOf = (all: readonly Figures[]): Figures => combine(all, (values) => median(values) as number);

/** By what factor P50, P90 and P99 TTFT and median ITL differ: 1 where they agree. */
export function factorsBetween(a: Figures, b: Figures): number[] {
  const pairs = [
    ...(['p50', 'p90', 'p99'] as const).map((name) => [a.ttft[name], b.ttft[name]]),
    [a.itl.p50, b.itl.p50],
  ];
  return pairs.flatMap(([one, other]) => (one && other ? Math.max(one / other, other / one) : []));
}
