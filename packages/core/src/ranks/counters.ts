// Finds a request's data-parallel rank from vLLM's counters, which have a series for each rank. vLLM adds a request's
// prompt tokens to one counter at its first token, and to another at its end, as it sends the chunk that we see. So
// between two scrapes, a rank's counter rises by the sum of its own requests' prompts, and few ways of dividing the
// requests among the ranks give those sums. See `PrometheusStatLogger.record` in vllm/v1/metrics/loggers.py.
import { sum } from '../numbers.ts';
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
  /** Those that it can be on. */
  ranks: readonly number[];
  /** Whether it is on the same rank as the request in question, where their steps show that. */
  together?: boolean;
}

/** What happened between `from` and `to` was counted, and what happened within the margins around them may have been. */
export interface Rises {
  from: number;
  to: number;
  byRank: Map<number, number>;
}

/** A chunk reaches us up to this long after vLLM counted it, unless the host is overloaded. */
export const MAX_CHUNK_LAG_SECONDS = 0.06;
/** Likewise a scrape, after vLLM read its counters. With several API servers, it reads them from a file for each. */
export const MAX_SCRAPE_LAG_SECONDS = 0.12;
/** With more sizes to choose from, nearly every number is a sum of some, so only the least and the most say anything. */
const MAX_OPTIONAL_SIZES = 11;

/** From the last scrape that cannot have counted what we saw `at`, to the first that must have. */
export function risesAround(scrapes: Series<Scrape>, at: number, counter: Counter): Rises | undefined {
  const [before, after] = [scrapes.latest(at - MAX_CHUNK_LAG_SECONDS), scrapes.next(at + MAX_SCRAPE_LAG_SECONDS)];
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

/** The ranks on which a prompt of `tokens` can have been counted. None, where nothing adds up. */
export function ranksThatCounted(tokens: TokenRange, others: readonly Addend[], { byRank }: Rises): number[] {
  const addsUp = (rank: number, withIt: boolean): boolean => {
    const addends = others.filter(({ ranks, together }) => ranks.includes(rank) && together !== !withIt);
    return canAddUp(byRank.get(rank) ?? 0, withIt ? tokens : [0, 0], addends);
  };
  const fits = [...byRank.keys()].filter((rank) => addsUp(rank, true));
  const needsIt = [...byRank.keys()].filter((rank) => !addsUp(rank, false));
  const allFit = fits.filter((rank) => needsIt.every((other) => other === rank));
  // Where traffic bypasses us, other ranks' sums fail. A sum that an exact count fits is then still no accident.
  return allFit.length > 0 || tokens[0] < tokens[1] ? allFit : fits;
}

function canAddUp(rise: number, [least, most]: TokenRange, others: readonly Addend[]): boolean {
  const optional: TokenRange[] = [];
  for (const { tokens, inside, ranks, together } of others) {
    if (inside && (together || ranks.length === 1)) [least, most] = [least + tokens[0], most + tokens[1]];
    else optional.push(tokens);
  }
  let sums: TokenRange[] = [[least, most]];
  if (new Set(optional.map(([tokens]) => tokens)).size > MAX_OPTIONAL_SIZES)
    sums = [[least, most + sum(optional.map((tokens) => tokens[1]))]];
  else
    for (const tokens of optional)
      sums = merged([...sums, ...sums.map((each) => [each[0] + tokens[0], each[1] + tokens[1]] as const)], rise);
  return sums.some((each) => each[0] <= rise && rise <= each[1]);
}

/** Without overlaps, and without those that begin above `limit`. */
function merged(ranges: TokenRange[], limit: number): TokenRange[] {
  const apart: TokenRange[] = [];
  for (const range of ranges.sort((a, b) => a[0] - b[0])) {
    if (range[0] > limit) break;
    const last = apart.at(-1);
    if (last && range[0] <= last[1]) apart[apart.length - 1] = [last[0], Math.max(last[1], range[1])];
    else apart.push(range);
  }
  return apart;
}
