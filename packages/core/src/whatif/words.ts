// The sentences in which the terminal and the page give an option.
import { formatSeconds } from '../numbers.ts';
import { formatItl, orDash, percent, plural } from '../summary/format.ts';
import { percentileWords } from '../summary/words.ts';
import { type Figures, MAX_HEADROOM, MAX_SLOW_SHARE } from './figures.ts';
import type { GroupChange } from './predict.ts';
import type { Present } from './present.ts';
import type { Option } from './search.ts';
import { changeWords, type Settings } from './settings.ts';

/** A group pays if its median TTFT or ITL rises by more than this factor. Less is within the error of a prediction. */
const MIN_PAYING_FACTOR = 1.1;
/** vLLM's default --max-num-seqs on large GPUs. See `get_batch_defaults` in vllm/engine/arg_utils.py. */
const MOST_DEFAULT_SLOTS = 1024;

/** The figures by which a prediction is held against the measurement. */
export const FIGURE_WORDS = {
  'P50 TTFT': ({ ttft }: Figures) => percentileWords(ttft, 'p50'),
  'P90 TTFT': ({ ttft }: Figures) => percentileWords(ttft, 'p90'),
  'P99 TTFT': ({ ttft }: Figures) => percentileWords(ttft, 'p99'),
  'P50 ITL': ({ itl }: Figures) => orDash(itl.p50, formatItl),
  'P99 ITL': ({ itl }: Figures) => orDash(itl.p99, formatItl),
  'Over the TTFT target': ({ slow }: Figures) => percent(slow),
  'Within both targets': ({ goodput }: Figures) => percent(goodput),
};

export function costWords(current: Settings, set: Settings, groups: readonly GroupChange[], missing: string[]): string {
  const added = (set.replicas ?? 0) - (current.replicas ?? 1);
  const grows = (name: 'max-num-seqs' | 'max-num-batched-tokens'): boolean => Number(set[name]) > Number(current[name]);
  const kvFactor = Number(set['kv-cache-tokens']) / Number(current['kv-cache-tokens']);
  const [payer] = groups
    .flatMap(({ by, name, baseline, predicted }) =>
      (['ttft', 'itl'] as const).map((kind) => {
        const [before = 1, after = 1, show] = [
          baseline[kind].p50,
          predicted[kind].p50,
          kind === 'itl' ? formatItl : formatSeconds,
        ];
        const who = by === 'tenant' ? `the tenant ${name}` : `prompts of ${name}`;
        return {
          factor: after / before,
          text: `For ${who}, median ${kind.toUpperCase()} rises from ${show(before)} to ${show(after)}.`,
        };
      }),
    )
    .sort((a, b) => b.factor - a.factor);
  return [
    added > 0 && `It takes ${plural(added, 'more replica')}.`,
    kvFactor > 1 && `It takes ${+kvFactor.toFixed(1)} times the GPU memory for the KV cache.`,
    (set.routing || set['tenant-concurrency']) && 'Set it in the gateway or router.',
    payer && payer.factor > MIN_PAYING_FACTOR ? payer.text : "No group's median gets slower by a tenth.",
    (grows('max-num-seqs') || grows('max-num-batched-tokens')) && 'vLLM may have a little less room for its KV cache.',
    ...fewerSlotsWords(current, set),
    missing.length > 0 && `The gain depends on ${missing.join(' and ')}: give that to whatif's --current.`,
  ]
    .filter(Boolean)
    .join(' ');
}

/** Where the slots are known, a token budget below them is refused. See `refusalOf`. */
export function fewerSlotsWords(current: Settings, set: Settings): string[] {
  const budget = set['max-num-batched-tokens'] ?? MOST_DEFAULT_SLOTS;
  return budget < MOST_DEFAULT_SLOTS && !(set['max-num-seqs'] ?? current['max-num-seqs'])
    ? [`Where --max-num-seqs is unset, vLLM silently cuts its slots to at most ${budget}.`]
    : [];
}

/** What an option gains, against a simulation of the present. */
export function gainWords({ measured, baseline = measured, requests }: Present, { gained, predicted }: Option): string {
  const p99 = `P99 TTFT from ${percentileWords(baseline.ttft, 'p99')} to ${percentileWords(predicted.ttft, 'p99')}`;
  const slow = `slow first tokens go from ${percent(baseline.slow)} to ${percent(predicted.slow)}`;
  return `${gained} more of ${plural(requests, 'request')} meet both targets: ${slow}, and ${p99}.`;
}

/** The first option as a remedy, in place of a cause's fixed sentence. */
export function remedyWords(present: Present, option: Option): string {
  const advice = `${option.free ? 'Use' : 'No flag helps: you need'} ${changeWords(option.set)}.`;
  return `${advice} In a simulation, ${gainWords(present, option)} ${option.cost}`;
}

/** Why the search has no option. It cannot tell that nothing would help, only that nothing which it tried did. */
export function noOptionWords({ measured, baseline = measured, requests }: Present): string {
  if (1 - measured.goodput <= MAX_SLOW_SHARE + 1e-9)
    return 'Nothing needs to change for the requests that were answered: nearly all meet both targets.';
  return Math.round(requests * (1 - baseline.goodput)) < 2
    ? 'In the simulation, too few requests miss a target to compare changes by. `tokenwait explain` says why they did.'
    : 'Nothing that was tried helps enough: no flag, and no KV cache or number of replicas up to four times as large.';
}

export function headroomWords(headroom: number): string {
  if (headroom === 0) return `Even with 1/${MAX_HEADROOM} of the traffic, P99 TTFT would be over the target.`;
  if (headroom === MAX_HEADROOM)
    return `P99 TTFT meets the target at ${headroom} times the traffic, the most that is tried.`;
  return headroom < 1
    ? `Traffic would have to fall by ${percent(1 - headroom)} for P99 TTFT to meet the target.`
    : `Traffic can grow by ${percent(headroom - 1)} before P99 TTFT passes the target.`;
}
