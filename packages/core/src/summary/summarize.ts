import { CAUSES, type Cause, type DecodeCause, remedyFor } from '../causes/index.ts';
import { largest } from '../numbers.ts';
import type { RequestId } from '../record.ts';
import type { RequestRow } from '../row.ts';
import { type BlockingTenant, blockersOf, blockingTenantsOf, type TopBlocker } from './blockers.ts';
import { type Goodput, goodputOf } from './goodput.ts';
import { holdersOf, type TopHolder } from './holders.ts';
import { type OpenRequests, openRequestsOf } from './open.ts';
import { cacheHitRatioOf, rateOf } from './traffic.ts';
import { type Breakdown, bandOf, breakdownOf, type Fate, fateOf, tailShareFor, waitAmong } from './waits.ts';
import {
  ascendingSamplesOf,
  groupBy,
  inTimeOrder,
  meanOf,
  type Percentiles,
  percentilesOf,
  percentilesOfSorted,
  rankOf,
  type Sample,
  type Samples,
  totalWeight,
  weightOf,
} from './weighted.ts';

export interface Example extends RequestId {
  /** Or its lower bound, where `abandoned` or still `open`. */
  ttft: number;
  abandoned: boolean;
  open?: boolean;
  cause?: RequestRow['cause'];
  evidence?: string;
}

/** Durations are seconds. Counts and percentiles honour sampling weights. Unknown is absent. */
export interface Summary extends Goodput {
  requests: number;
  /** How many of them have a span, which under sampling is fewer. */
  recorded: number;
  /** The first and the last arrival, in milliseconds since the epoch. */
  fromMs?: number;
  toMs?: number;
  /** The same, of the slow requests. */
  slowFromMs?: number;
  slowToMs?: number;
  /** Requests a second. */
  rate?: number;
  /** All but `slow` add up to `requests`. */
  counts: Record<Fate | 'slow', number>;
  /** `atLeast` names the percentiles that abandoned requests leave as lower bounds. `estimated` counts estimated TTFTs. */
  ttft: Percentiles & { atLeast: (keyof Percentiles)[]; estimated?: number };
  /** The slowest `share` of the requests. */
  tail?: Breakdown & { share: number };
  /** The middle tenth. */
  median?: Breakdown;
  /** The largest part of the tail's wait. `none` where no request was slow. */
  cause?: Cause | 'none';
  /** The mean confidence of the tail's requests that have that cause. */
  confidence?: number;
  remedy?: string;
  blockers: TopBlocker[];
  blockingTenants: BlockingTenant[];
  holders: TopHolder[];
  open?: OpenRequests;
  /** The slowest requests that show the cause. */
  examples: Example[];
  endToEnd: Percentiles;
  itl: Percentiles;
  /** The median, for one request. */
  tokensPerSecond?: number;
  inputTokens: Percentiles;
  outputTokens: Percentiles;
  cacheHitRatio?: number;
  /** Requests by the verdict on their decode. */
  decodeCauses: Partial<Record<DecodeCause, number>>;
}

/** Of blockers, tenants and example traces: as many as someone on call will open. */
export const MAX_LISTED = 5;
/** A percentile is marked as a lower bound only if abandoned requests could raise it by over 5%. */
const MIN_OPEN_RATIO = 1.05;

export function summarize(unordered: readonly RequestRow[]): Summary {
  const rows = inTimeOrder(unordered);
  const waitOf = waitAmong(rows);
  const waits = ascendingSamplesOf(rows, waitOf);
  const share = tailShareFor(waits.length);
  const slowest = bandOf(waits, 0, share);
  const tail = waits.length > 0 ? { share, ...breakdownOf(slowest) } : undefined;
  const allQuick = rows.every((row) => row.slow === false || waitOf(row) === undefined);
  const cause = tail && (allQuick ? 'none' : leadingCause(tail));
  const blockers = blockersOf(rows);
  const itl = percentilesOf(rows, (row) => row.itl);
  return {
    requests: Math.round(totalWeight(rows)),
    recorded: rows.length,
    fromMs: rows[0]?.startMs,
    toMs: rows.at(-1)?.startMs,
    slowFromMs: rows.find((row) => row.slow)?.startMs,
    slowToMs: rows.findLast((row) => row.slow)?.startMs,
    rate: rateOf(rows),
    counts: countsOf(rows),
    ttft: ttftOf(waits),
    ...goodputOf(rows),
    tail,
    median: tail && breakdownOf(bandOf(waits, 0.45, 0.55)),
    cause,
    confidence: meanOf(
      slowest.map(({ row }) => row),
      (row) => (row.cause === cause ? row.confidence : undefined),
    ),
    remedy: cause && cause !== 'none' ? remedyOf(cause, slowest) : undefined,
    blockers: blockers.slice(0, MAX_LISTED),
    blockingTenants: blockingTenantsOf(blockers).slice(0, MAX_LISTED),
    holders: holdersOf(rows).slice(0, MAX_LISTED),
    open: openRequestsOf(rows),
    examples: examplesOf(cause, slowest),
    endToEnd: percentilesOf(rows, (row) => (row.outcome === 'ok' ? row.duration : undefined)),
    itl,
    tokensPerSecond: itl.p50 ? 1 / itl.p50 : undefined,
    inputTokens: percentilesOf(rows, (row) => row.inputTokens),
    outputTokens: percentilesOf(rows, (row) => (row.outcome === 'ok' ? row.outputTokens : undefined)),
    cacheHitRatio: cacheHitRatioOf(rows),
    decodeCauses: decodeCausesOf(rows),
  };
}

export function countsOf(rows: readonly RequestRow[]): Summary['counts'] {
  const counts = { answered: 0, abandoned: 0, rejected: 0, failed: 0, unmeasured: 0, open: 0, slow: 0 };
  for (const row of rows) {
    counts[fateOf(row)] += weightOf(row);
    if (row.slow) counts.slow += weightOf(row);
  }
  for (const name of Object.keys(counts) as (keyof typeof counts)[]) counts[name] = Math.round(counts[name]);
  return counts;
}

function decodeCausesOf(rows: readonly RequestRow[]): Summary['decodeCauses'] {
  const counts = new Map<DecodeCause, number>();
  for (const { decode, weight = 1 } of rows)
    if (decode) counts.set(decode.cause, (counts.get(decode.cause) ?? 0) + weight);
  return Object.fromEntries(largest([...counts].map(([cause, count]) => [cause, Math.round(count)])));
}

export function ttftOf(waits: Samples): Summary['ttft'] {
  let [estimated, unanswered] = [0, 0];
  for (const { row, weight } of waits) {
    if (row.ttftEstimated) estimated += weight;
    if (row.ttft === undefined) unanswered += weight;
  }
  const ttft = { ...percentilesOfSorted(waits), estimated: Math.round(estimated) || undefined };
  if (unanswered === 0) return { ...ttft, atLeast: [] };
  // Had their clients stayed, they might have waited for ever.
  const atWorst = {
    *[Symbol.iterator]() {
      for (const wait of waits) if (wait.row.ttft !== undefined) yield wait;
      yield { value: Number.POSITIVE_INFINITY, weight: unanswered };
    },
  };
  const ranks = Object.entries({ p50: 0.5, p90: 0.9, p99: 0.99, max: 1 }) as [keyof Percentiles, number][];
  const open = ranks.filter(([name, share]) => (rankOf(atWorst, share) ?? 0) > MIN_OPEN_RATIO * (ttft[name] ?? 0));
  return { ...ttft, atLeast: open.map(([name]) => name) };
}

export function leadingCause({ causes }: Pick<Breakdown, 'causes'>): Cause {
  const [[cause, seconds] = ['unexplained' as const, 0]] = largest(CAUSES.map((each) => [each, causes[each] ?? 0]));
  return seconds > 0 ? cause : 'unexplained';
}

/** The requests' own remedy knows more than the cause does, such as why the cache missed. */
export function remedyOf(cause: Cause, tail: readonly Sample[]): string {
  const byRemedy = [...groupBy(tail, ({ row }) => (row.cause === cause ? row.remedy : undefined))];
  return largest(byRemedy.map(([remedy, own]) => [remedy, totalWeight(own)]))[0]?.[0] ?? remedyFor(cause);
}

export function examplesOf(cause: Summary['cause'], tail: readonly Sample[]): Example[] {
  const showing = tail.filter(({ row }) => row.cause === cause);
  return (showing.length > 0 ? showing : tail).slice(0, MAX_LISTED).map(({ value, row }) => ({
    traceId: row.traceId,
    spanId: row.spanId,
    ttft: value,
    abandoned: row.ttft === undefined && row.outcome !== 'open',
    open: row.outcome === 'open' && row.ttft === undefined ? true : undefined,
    cause: row.cause,
    evidence: row.evidence,
  }));
}
