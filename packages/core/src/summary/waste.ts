// Work that an engine had done before, or that nobody wanted: in tokens, and as a share of the time that it was busy.
import { MISS_REMEDIES } from '../causes/cache-miss.ts';
import { moreKvCache } from '../causes/cause.ts';
import { allLegsOf } from '../legs/pair.ts';
import { formatCount, highest, largest, lowest, sum } from '../numbers.ts';
import { MISS_REASONS, type MissReason, type RequestRow } from '../row.ts';
import { percent, plural } from './format.ts';
import { groupBy, weightOf } from './weighted.ts';

type Kind = MissReason | 'preempted' | 'abandoned';

/** All are estimates, and honour sampling weights. */
export interface Waste {
  /** Prompt tokens that had been served before and were computed again, by the reason. */
  recomputedTokens: Record<MissReason, number>;
  /** Computed again when a preempted stream resumed. */
  preemptedTokens: number;
  /** Generated for clients that then left. */
  abandonedTokens: number;
  /** Clients that left in the middle of a streamed answer. */
  abandonedAnswers: number;
  /** Clients that left with no count of the tokens made for them, as where the request was not streamed. */
  abandonedUncounted: number;
  /** All prompt tokens that were not cached. Absent unless vLLM counted cache hits. */
  computedTokens?: number;
  /** Absent where sampling has left too few spans to tell when the engines were busy. */
  engineShare?: Record<Kind, number>;
  /** For the largest share, if it is large. */
  remedy?: string;
}

interface EngineTime {
  busySeconds: number;
  /** The engine's time for each second in which one request decodes. */
  perSlotSecond: number;
}

const WORDS: Record<Kind, string> = {
  other_replica: 'Prefixes that another replica had served',
  evicted: 'Prefixes evicted from the cache',
  changed: 'Prompts that changed near their start',
  restarted: 'Prefixes lost in a restart',
  unknown: 'Prefixes that missed the cache for an unknown reason',
  preempted: 'Computed again after preemption',
  abandoned: 'Answers whose client left',
};
const KINDS = Object.keys(WORDS) as Kind[];
/** Sampled spans understate the busy time. Where they alone cover this much of the recording, it is by a tenth at most. */
const MIN_SAMPLED_COVERAGE = 0.9;

/** Less waste than this is not worth a change. */
const MIN_SHARE_FOR_REMEDY = 0.1;
const REMEDIES: Partial<Record<Kind, string>> = {
  ...MISS_REMEDIES,
  preempted: moreKvCache(),
  abandoned: 'Find why clients leave, such as a timeout that is shorter than the answer, or lower their max_tokens.',
};

const each = <Key extends Kind>(keys: readonly Key[], of: (key: Key) => number): Record<Key, number> =>
  Object.fromEntries(keys.map((key) => [key, of(key)])) as Record<Key, number>;

/** The waste of `rows`, which may be a selection from `all`. Shares are of the time of the same engines, over the same range. */
export function wasteOf(rows: readonly RequestRow[], all = rows): Waste {
  const engines = new Map(
    [...groupBy(allLegsOf(rows === all ? all : beside(rows, all)), engineOf)].map(([name, own]) => [
      name,
      engineTimeOf(own),
    ]),
  );
  const [tokens, seconds] = [each(KINDS, () => 0), each(KINDS, () => 0)];
  let [abandonedAnswers, abandonedUncounted] = [0, 0];
  let computedTokens: number | undefined;
  for (const row of allLegsOf(rows)) {
    const { recomputed, preempted, inputTokens, cachedTokens } = row;
    const add = (kind: Kind, count: number, time: number): void => {
      tokens[kind] += count * weightOf(row);
      seconds[kind] += time * weightOf(row);
    };
    if (inputTokens !== undefined && cachedTokens !== undefined && row.leg !== 'decode')
      computedTokens = (computedTokens ?? 0) + (inputTokens - cachedTokens) * weightOf(row);
    if (recomputed) {
      const perToken = (row.wait.cache_miss ?? 0) / (sum(Object.values(recomputed)) || 1);
      for (const reason of MISS_REASONS) add(reason, recomputed[reason] ?? 0, (recomputed[reason] ?? 0) * perToken);
    }
    if (preempted) add('preempted', preempted.tokens, preempted.seconds);
    if (row.outcome !== 'client_closed') continue;
    const generated = row.cutTokens ?? row.outputTokens;
    if (generated) abandonedAnswers += weightOf(row);
    else if (row.ttftLowerBound === undefined && row.replica !== undefined) abandonedUncounted += weightOf(row);
    // The part of its prefill that missed the cache has been counted above.
    const decoding = decodeSecondsOf(row) * (engines.get(engineOf(row))?.perSlotSecond ?? 0);
    add('abandoned', generated ?? 0, (row.wait.long_prompt ?? 0) + decoding);
  }

  const busySeconds = sum([...engines.values()].map((engine) => engine?.busySeconds ?? Number.NaN));
  const [worst] = largest(KINDS.map((kind) => [kind, seconds[kind]]));
  return {
    recomputedTokens: each(MISS_REASONS, (reason) => Math.round(tokens[reason])),
    preemptedTokens: Math.round(tokens.preempted),
    abandonedTokens: Math.round(tokens.abandoned),
    abandonedAnswers: Math.round(abandonedAnswers),
    abandonedUncounted: Math.round(abandonedUncounted),
    computedTokens: computedTokens && Math.round(computedTokens),
    engineShare: busySeconds > 0 ? each(KINDS, (kind) => Math.min(1, seconds[kind] / busySeconds)) : undefined,
    remedy: worst && worst[1] > MIN_SHARE_FOR_REMEDY * busySeconds ? REMEDIES[worst[0]] : undefined,
  };
}

/** What the terminal and the page say, the largest share first. Each is a label, the tokens and the share. */
export function wasteWords(waste: Waste): [label: string, tokens: string, share: string][] {
  const { engineShare, abandonedAnswers, abandonedUncounted } = waste;
  const tokens = { ...waste.recomputedTokens, preempted: waste.preemptedTokens, abandoned: waste.abandonedTokens };
  const words = KINDS.filter((kind) => tokens[kind] > 0)
    .sort((a, b) => (engineShare ? engineShare[b] - engineShare[a] : tokens[b] - tokens[a]))
    .map((kind): [string, string, string] => [
      kind === 'abandoned' ? `${WORDS[kind]} (${formatCount(abandonedAnswers)})` : WORDS[kind],
      `≈ ${plural(tokens[kind], 'token')}`,
      engineShare ? `${percent(engineShare[kind])} of the engine's time` : '',
    ]);
  if (abandonedUncounted > 0)
    words.push([`Other requests whose client left (${formatCount(abandonedUncounted)})`, 'unknown', '']);
  return words;
}

const engineOf = ({ replica, engine }: RequestRow): string => `${replica} ${engine}`;

function beside(rows: readonly RequestRow[], all: readonly RequestRow[]): RequestRow[] {
  const starts = rows.map(({ startMs }) => startMs);
  const [from = 0, to = 0] = [lowest(starts), highest(starts)];
  const replicas = new Set(rows.map(({ replica }) => replica));
  return all.filter(({ startMs, replica }) => startMs >= from && startMs <= to && replicas.has(replica));
}

/** A request whose first token was not seen is taken to have decoded throughout, unless it failed. */
function decodeSecondsOf({ duration, ttft, outcome }: RequestRow): number {
  return ttft === undefined ? (outcome === 'ok' ? duration : 0) : Math.max(0, duration - ttft);
}

/**
 * An engine is busy while any request is in prefill or decoding. The verdicts say how much of that time went to each
 * prefill. The rest went to decode steps, which the requests share by how long each held its sequence slot.
 */
function engineTimeOf(rows: readonly RequestRow[]): EngineTime | undefined {
  const [starts, ends] = [new Float64Array(rows.length), new Float64Array(rows.length)];
  let [prefillSeconds, slotSeconds, sampled] = [0, 0, false];
  rows.forEach((row, index) => {
    const { wait, phases, preempted } = row;
    const [ownPrefill, decode] = [(wait.long_prompt ?? 0) + (wait.cache_miss ?? 0), decodeSecondsOf(row)];
    const end = row.startMs / 1000 + row.duration;
    [starts[index], ends[index]] = [end - decode - (phases.prefill ?? ownPrefill), end];
    prefillSeconds += (ownPrefill + (preempted?.seconds ?? 0)) * weightOf(row);
    slotSeconds += decode * weightOf(row);
    sampled ||= weightOf(row) > 1;
  });
  // The length of a union of intervals does not depend on which start belongs to which end.
  starts.sort();
  ends.sort();
  const busySeconds = ends.reduce(
    (total, end, index) => total + end - Math.max(starts[index] ?? end, ends[index - 1] ?? 0),
    0,
  );
  if (sampled && busySeconds < MIN_SAMPLED_COVERAGE * ((ends.at(-1) ?? 0) - (starts[0] ?? 0))) return undefined;
  return { busySeconds, perSlotSecond: Math.max(0, busySeconds - prefillSeconds) / (slotSeconds || 1) };
}
