import { largest } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { compareCosts, costsOf, type Slowdown } from './engine-speed.ts';
import { percent, plural } from './format.ts';
import { cacheHitRatioOf, rateOf, type TimeRange } from './traffic.ts';
import { groupBy, meanOf, percentilesOf, type Sample, totalWeight } from './weighted.ts';

export interface Shift {
  before: number;
  after: number;
  changed: boolean;
}

export type TrafficChange = Partial<Record<keyof typeof TRAFFIC, Shift>>;

/** A replica whose speed for similar prompt sizes changed. */
export interface EngineChange extends Slowdown {
  replica?: string;
}

type Rows = readonly RequestRow[];

/** Rates and mean lengths of one workload wander from run to run. A quarter more is enough to explain a slower tail. */
const CHANGED_MEAN_RATIO = 1.25;
/** P99 rests on few requests, so it wanders more. */
const CHANGED_P99_RATIO = 1.5;
/** A difference in the cached share of all prompt tokens. */
const CHANGED_CACHE_HIT_SHARE = 0.1;
/** Healthy replicas on the same hardware differ by less. */
const CHANGED_PREFILL_RATIO = 1.3;
/** A decode also slows with its neighbours' prefills and contexts, so it must show more. */
const CHANGED_DECODE_RATIO = CHANGED_PREFILL_RATIO ** 2;

const apart = (ratio: number) => (a: number, b: number) => Math.max(a, b) > ratio * Math.min(a, b);
const tokens = (value: number): string => plural(value, 'token');

const TRAFFIC = {
  rate: {
    name: 'rate',
    of: rateOf,
    differs: apart(CHANGED_MEAN_RATIO),
    show: (rate: number) => `${+rate.toPrecision(3)}/s`,
  },
  meanInputTokens: {
    name: 'mean prompt',
    of: (rows: Rows) => meanOf(rows, (row) => row.inputTokens),
    differs: apart(CHANGED_MEAN_RATIO),
    show: tokens,
  },
  p99InputTokens: {
    name: 'P99 prompt',
    of: (rows: Rows) => percentilesOf(rows, (row) => row.inputTokens).p99,
    differs: apart(CHANGED_P99_RATIO),
    show: tokens,
  },
  meanOutputTokens: {
    name: 'mean answer',
    of: (rows: Rows) => meanOf(rows, (row) => row.outputTokens),
    differs: apart(CHANGED_MEAN_RATIO),
    show: tokens,
  },
  cacheHitRatio: {
    name: 'cache hits',
    of: cacheHitRatioOf,
    differs: (a: number, b: number) => Math.abs(a - b) > CHANGED_CACHE_HIT_SHARE,
    show: percent,
  },
};

/** The rows are in time order. */
export function trafficChange(beforeRows: Rows, afterRows: Rows, hole?: TimeRange): TrafficChange {
  return Object.fromEntries(
    Object.entries(TRAFFIC).flatMap(([key, { of, differs }]) => {
      const [before, after] = [of(beforeRows, hole), of(afterRows)];
      if (before === undefined || after === undefined) return [];
      return [[key, { before, after, changed: differs(before, after) }]];
    }),
  );
}

export function trafficNote(traffic: TrafficChange): string | undefined {
  const all = Object.entries(traffic).map(([key, shift]) => ({ ...TRAFFIC[key as keyof TrafficChange], ...shift }));
  const changes = all
    .filter(({ changed }) => changed)
    .map(({ name, show, before, after }) => `${name} from ${show(before)} to ${show(after)}`);
  if (changes.length > 0) return `The traffic changed: ${changes.join(', ')}.`;
  return all.length > 0 ? `The traffic is much the same in ${all.map(({ name }) => name).join(', ')}.` : undefined;
}

/** Absent where too few requests were similar. A new replica is compared with all of the old ones. */
export function engineChanges(before: Rows, after: Rows): EngineChange[] | undefined {
  const [old, whole] = [groupBy(before, (row) => row.replica ?? ''), costsOf(before)];
  const compared = [...groupBy(after, (row) => row.replica ?? '')]
    .map(([replica, rows]) => {
      const own = old.get(replica);
      return { replica: replica || undefined, ...compareCosts(costsOf(rows), own ? costsOf(own) : whole) };
    })
    .filter(({ prefill, decode }) => prefill ?? decode);
  const changed = ({ prefill = 1, decode = 1 }: Slowdown): boolean =>
    apart(CHANGED_PREFILL_RATIO)(prefill, 1) || apart(CHANGED_DECODE_RATIO)(decode, 1);
  return compared.length > 0 ? compared.filter(changed) : undefined;
}

/** `slowed` is whether the requests' own verdicts blame the engine, which they also do for a passing fault. */
export function engineNote(changes: EngineChange[] | undefined, slowed: boolean): string {
  const clauses = (changes ?? []).slice(0, 5).map(({ replica, ...ratios }) => {
    const times = Object.entries(ratios).flatMap(([phase, ratio]) =>
      ratio ? `${ratio.toFixed(1)} times as long to ${phase}` : [],
    );
    return `${replica ? `on ${replica}, ` : ''}similar prompt sizes take ${times.join(' and ')}`;
  });
  if (clauses.length > 0) return `The engine changed: ${clauses.join('; ')}.`;
  if (slowed) return 'The engine changed: for part of the time, similar prompt sizes took longer than before.';
  return changes
    ? "The engine's speed did not change: similar prompt sizes take about as long."
    : 'Too few requests are similar on both sides to tell whether the engine changed.';
}

/** The replica that has much more of the tail than of the traffic. */
export function replicaOfTail(waits: readonly Sample[], tail: readonly Sample[]): { name?: string; note?: string } {
  const sharesOf = (samples: readonly Sample[]): [string, number][] => {
    const total = totalWeight(samples);
    return [...groupBy(samples, ({ row }) => row.replica)].map(([name, own]) => [name, totalWeight(own) / total]);
  };
  const [served, [[name, share] = [undefined, 0]]] = [new Map(sharesOf(waits)), largest(sharesOf(tail))];
  if (name === undefined) return {};
  if (served.size === 1) return { name, note: `All of it is on the one replica, ${name}.` };
  const trafficShare = served.get(name) ?? 0;
  // It stands out once its share of the tail is a third of the way from its share of the traffic to all of it.
  if (share - trafficShare < (1 - trafficShare) / 3)
    return { note: `None of the ${served.size} replicas stands out in the tail.` };
  return {
    name,
    note: `Replica ${name} has ${percent(share)} of the tail, from ${percent(trafficShare)} of the requests.`,
  };
}
