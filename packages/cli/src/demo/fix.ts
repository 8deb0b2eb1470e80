import {
  changeWords,
  formatPercent,
  formatSeconds,
  type Option,
  type RequestRow,
  remedyWords,
  searchOptions,
  simulatePresent,
  summarize,
} from '@tokenwait/core';

/**
 * The best of `whatif`'s options that is only flags of the engine, since the demo has no gateway and one replica.
 * `whatif` gets the proxy's rows and nothing else: it has to learn the engine's limits and costs from them.
 */
export function computeFix(rows: readonly RequestRow[]): { option?: Option; words: string } {
  const present = simulatePresent(rows);
  const option = searchOptions(present).find(({ set, flags }) => changeWords(set) === flags);
  if (option) return { option, words: remedyWords(present, option) };
  return { words: present.refusal ?? 'It finds no flag that would help.' };
}

export function recoveryWords(before: readonly RequestRow[], after: readonly RequestRow[]): string {
  const summaries = [before, after].map((rows) => summarize(rows));
  const slow = summaries.map(({ counts, requests }) => formatPercent(counts.slow / requests));
  const p99 = summaries.map(({ ttft }) => (ttft.p99 === undefined ? 'unknown' : formatSeconds(ttft.p99)));
  return `As the proxy measured the two jobs, slow first tokens went from ${slow.join(' to ')}, and P99 TTFT from ${p99.join(' to ')}.`;
}
