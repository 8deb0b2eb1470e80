// Finds a request's data-parallel rank from vLLM's counters, which have a series for each rank. vLLM adds a request's
// prompt tokens to one counter at its first token, and to another at its end, as it sends the chunk that we see. So
// between two scrapes, a rank's counter rises by the sum of its own requests' prompts, and few ways of dividing the
// requests among the ranks give those sums. See `PrometheusStatLogger.record` in vllm/v1/metrics/loggers.py.
import type { SchedulerSample } from '../samples.ts';
import type { Series } from '../series.ts';

/** One scrape of a server, with a sample for each rank. */
export interface Scrape {
  at: number;
  samples: readonly SchedulerSample[];
}

export type Counter = 'prefilledTokensTotal' | 'finishedPromptTokensTotal';

/** The least and the most tokens. They are the same once vLLM has counted them. */
export type TokenRange = readonly [number, number];

/** Another request that a counter may have counted between the same two scrapes. */
export interface Addend {
  tokens: TokenRange;
  /** It was certainly counted between them, and not just before or after. */
  inside: boolean;
  /** Whether it is on `rank`, supposing that the request in question is on `supposed`. Absent where it may be. */
  isOn(rank: number, supposed: number): boolean | undefined;
}

/** What happened between `from` and `to` was counted, and what happened within the margins around them may have been. */
export interface Rises {
  from: number;
  to: number;
  byRank: Map<number, number>;
}

/** A chunk and a scrape each reach us up to this long after vLLM counted or read, unless the host is overloaded. */
export const MAX_LAG_SECONDS = 0.06;
/** With more possible sums than this, nearly every number is one, so a match says nothing. It also bounds the time. */
const MAX_SUMS = 512;

/** From the last scrape that cannot have counted what we saw `at`, to the first that must have. */
export function risesAround(scrapes: Series<Scrape>, at: number, counter: Counter): Rises | undefined {
  const [before, after] = [scrapes.latest(at - MAX_LAG_SECONDS), scrapes.next(at + MAX_LAG_SECONDS)];
  if (!before || !after) return undefined;
  const byRank = new Map<number, number>();
  for (const [index, sample] of after.samples.entries()) {
    const rise = (sample[counter] ?? Number.NaN) - (before.samples[index]?.[counter] ?? Number.NaN);
    // A counter that is missing, or has fallen after a restart, fails the comparison.
    if (!(rise >= 0)) return undefined;
    byRank.set(sample.rank ?? 0, rise);
  }
  return { from: before.at, to: after.at, byRank };
}

/** The ranks on which a prompt of `tokens` can have been counted. */
export function ranksThatCounted(tokens: TokenRange, others: readonly Addend[], { byRank }: Rises): number[] {
  const roseEnough = [...byRank].filter(([, rise]) => rise >= tokens[0]).map(([rank]) => rank);
  if (roseEnough.length < 2) return roseEnough;
  const addsUp = roseEnough.filter((supposed) =>
    [...byRank].every(([rank, rise]) => canAddUp(rise, rank === supposed ? tokens : [0, 0], others, rank, supposed)),
  );
  // Nothing adds up where some traffic bypasses us.
  return addsUp.length > 0 ? addsUp : roseEnough;
}

function canAddUp(rise: number, own: TokenRange, others: readonly Addend[], rank: number, supposed: number): boolean {
  let sums = [own];
  for (const { tokens, inside, isOn } of others) {
    const on = isOn(rank, supposed);
    if (on === false) continue;
    const added = sums.map(([least, most]) => [least + tokens[0], most + tokens[1]] as const);
    sums = merged([...(on && inside ? [] : sums), ...added.filter(([least]) => least <= rise)]);
    if (sums.length > MAX_SUMS) return true;
  }
  return sums.some(([least, most]) => least <= rise && rise <= most);
}

function merged(ranges: TokenRange[]): TokenRange[] {
  const apart: TokenRange[] = [];
  for (const range of ranges.sort((a, b) => a[0] - b[0])) {
    const last = apart.at(-1);
    if (last && range[0] <= last[1]) apart[apart.length - 1] = [last[0], Math.max(last[1], range[1])];
    else apart.push(range);
  }
  return apart;
}
