import { CAUSES, type Cause, PART_NAMES, PARTS } from '../causes/index.ts';
import { formatCount, formatSeconds, sum } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { blockersOf, type TopBlocker } from './blockers.ts';
import { type ConfigChange, configChanges, configNote } from './config-change.ts';
import { MIN_SHOWN_SECONDS, percent } from './format.ts';
import { goodputOf } from './goodput.ts';
import { type Judgement, judge, MIN_REQUESTS } from './judge.ts';
import { failureRise, itlRise } from './regressions.ts';
import { countsOf, type Example, examplesOf, MAX_LISTED, remedyOf, type Summary, ttftOf } from './summarize.ts';
import type { TimeRange } from './traffic.ts';
import { bandOf, breakdownOf, type Part, TAIL_SHARES, tailShareFor, waitsOf } from './waits.ts';
import { ascending, inTimeOrder, type Sample, totalWeight } from './weighted.ts';
import {
  type EngineChange,
  engineChanges,
  engineNote,
  replicaOfTail,
  type TrafficChange,
  trafficChange,
  trafficNote,
} from './what-changed.ts';

export type DiffSide = Pick<Summary, 'requests' | 'counts' | 'ttft' | 'goodput' | 'targetResults'>;

export interface Diff extends Judgement {
  /** Of P99 TTFT alone. */
  regressed: boolean;
  /** All that clearly got worse, in the order in which `headline` gives it. */
  regressions: ('failures' | 'ttft' | 'itl')[];
  /** Of P99 TTFT, in seconds. Absent where a side has no TTFT at all. */
  change?: number;
  /** They add up to `change`. The one that did most comes first, and `baseline`, which is no cause, last. */
  causes: Partial<Record<Part, number>>;
  /** The shares are those of the slowest `tailShare` of each side. */
  tailShare?: number;
  headline: string;
  notes: string[];
  before: DiffSide;
  after: DiffSide;
  traffic: TrafficChange;
  /** Absent where too few requests were similar. */
  engine?: EngineChange[];
  /** The engine's settings that differ. Absent where a side does not know them. */
  config?: ConfigChange[];
  /** The one that the tail is on, if any is. */
  replica?: string;
  /** These three are of the later side, and only where P99 may have risen. */
  remedy?: string;
  blockers: TopBlocker[];
  examples: Example[];
}

/** `hole` is the time range of `afterRows`, where they were cut out of the middle of `beforeRows`. */
export function diffRows(beforeRows: readonly RequestRow[], afterRows: readonly RequestRow[], hole?: TimeRange): Diff {
  const [old, now] = [prepare(beforeRows), prepare(afterRows)];
  const diff = diffTtft(old, now, hole);
  // A run whose requests fail, or decode slowly, often has the better TTFT. That must not read as good news.
  const worse = [
    ['failures', failureRise(old.rows, now.rows)],
    ['ttft', diff.regressed && diff.headline],
    ['itl', itlRise(old.rows, now.rows)],
  ] as const;
  const config = configChanges(old.rows, now.rows);
  return {
    ...diff,
    config,
    notes: [configNote(config) ?? [], diff.notes].flat(),
    regressions: worse.flatMap(([name, sentence]) => (sentence ? name : [])),
    headline: [...worse.map(([, sentence]) => sentence), !diff.regressed && diff.headline].filter(Boolean).join(' '),
  };
}

function diffTtft(old: PreparedSide, now: PreparedSide, hole?: TimeRange): Omit<Diff, 'regressions'> {
  const [before, after] = [old.side, now.side];
  const [from, to] = [before.ttft.p99, after.ttft.p99];
  const traffic = trafficChange(old.rows, now.rows, hole);
  if (from === undefined || to === undefined) {
    const headline = `Too little data: no request ${from === undefined ? 'before' : 'after'} has a TTFT.`;
    const nothing = { regressed: false, verdict: 'too_little_data', causes: {} } as const;
    const notes = unansweredNotes(before, after);
    return { ...nothing, headline, notes, before, after, traffic, blockers: [], examples: [] };
  }

  const change = to - from;
  const judgement = judge(old.waits, now.waits, from, to);
  const { tailShare, parts } = apportionChange(old.sorted, now.sorted, change, Math.max(from, to));
  const ranked = CAUSES.toSorted((a, b) => (parts[b] - parts[a]) * (change < 0 ? -1 : 1));
  const causes = Object.fromEntries([...ranked, 'baseline' as const].map((part) => [part, parts[part]]));
  const tail = bandOf(now.sorted, 0, tailShare);
  const engine = engineChanges(old.rows, now.rows);
  const leadingCause = change > 0 && judgement.verdict !== 'unchanged' ? (ranked[0] as Cause) : undefined;
  const replica = leadingCause ? replicaOfTail(now.waits, tail) : {};
  const notes = [
    verdictNote(judgement, old.waits.length, now.waits.length),
    `The shares come from the slowest ${percent(tailShare)} of each side: ${formatCount(totalWeight(bandOf(old.sorted, 0, tailShare)))} before and ${formatCount(totalWeight(tail))} after.`,
    trafficNote(traffic),
    engineNote(engine, leadingCause !== undefined && parts.slow_engine > change / 4),
    replica.note,
    ...unansweredNotes(before, after),
  ];
  return {
    regressed: judgement.verdict === 'regressed',
    ...judgement,
    change,
    causes,
    tailShare,
    headline: headlineOf(judgement, change, causes),
    notes: notes.filter((note) => note !== undefined),
    before,
    after,
    traffic,
    engine,
    replica: replica.name,
    remedy: leadingCause && remedyOf(leadingCause, tail),
    blockers: leadingCause && parts.blocked_by_prefill > change / 10 ? blockersOf(now.rows).slice(0, MAX_LISTED) : [],
    examples: leadingCause ? examplesOf(leadingCause, tail) : [],
  };
}

type PreparedSide = ReturnType<typeof prepare>;

function prepare(unordered: readonly RequestRow[]) {
  const rows = inTimeOrder(unordered);
  const waits = waitsOf(rows);
  const sorted = ascending(waits);
  const side: DiffSide = {
    requests: Math.round(totalWeight(rows)),
    counts: countsOf(rows),
    ttft: ttftOf(sorted),
    ...goodputOf(rows),
  };
  return { rows, waits, sorted, side };
}

/**
 * The one request at P99 says little about causes. So the change of P99 is split in the same proportions as the change
 * of a whole tail's mean wait. No part may exceed `limit` seconds.
 */
function apportionChange(before: Sample[], after: Sample[], change: number, limit: number) {
  const movesIn = (share: number): number[] => {
    const [old, now] = [breakdownOf(bandOf(before, 0, share)), breakdownOf(bandOf(after, 0, share))];
    return PARTS.map((part) => (now.causes[part] ?? 0) - (old.causes[part] ?? 0));
  };
  const named = (seconds: number[]) =>
    Object.fromEntries(PARTS.map((part, index) => [part, seconds[index] || 0])) as Record<Part, number>;
  const widest = tailShareFor(Math.min(before.length, after.length));
  // A tail that moved the other way, or whose parts cancel out, says nothing of P99. A narrower one may.
  for (const tailShare of TAIL_SHARES.filter((share) => share <= widest).reverse()) {
    const moves = movesIn(tailShare);
    const scale = change && change / sum(moves);
    if (scale >= 0 && moves.every((move) => Math.abs(move * scale) <= limit))
      return { tailShare, parts: named(moves.map((move) => move * scale)) };
  }
  return { tailShare: widest, parts: named(PARTS.map((part) => (part === 'unexplained' ? change : 0))) };
}

function headlineOf({ verdict }: Judgement, change: number, causes: Diff['causes']): string {
  if (Math.abs(change) < MIN_SHOWN_SECONDS) return 'P99 TTFT did not change.';
  const moved = `P99 TTFT ${change > 0 ? 'rose' : 'fell'} ${formatSeconds(Math.abs(change))}`;
  if (verdict === 'unchanged') return `${moved}, which is too small or too unsure to count.`;
  // A cause is named from 2% of the change, and what is left over from 0.5%.
  const shown = (Object.entries(causes) as [Part, number][])
    .map(([part, seconds]) => ({ name: PART_NAMES[part], seconds: seconds * Math.sign(change) }))
    .filter(({ seconds }) => Math.abs(seconds) >= Math.max(MIN_SHOWN_SECONDS, Math.abs(change) / 50));
  const rest = Math.abs(change) - sum(shown.map(({ seconds }) => seconds));
  if (Math.abs(rest) >= Math.max(MIN_SHOWN_SECONDS, Math.abs(change) / 200))
    shown.push({ name: 'other', seconds: rest });
  const doubt = { inconclusive: ', which may be noise', too_little_data: ', on too little data' }[verdict as string];
  // After "fell", a bare figure could be read either way.
  const figure = (seconds: number): string =>
    change > 0 ? formatSeconds(seconds) : `${seconds < 0 ? '+' : ''}${formatSeconds(-seconds)}`;
  return `${moved}${doubt ?? ''}: ${shown.map(({ name, seconds }) => `${figure(seconds)} ${name}`).join(', ')}.`;
}

function verdictNote({ verdict, interval }: Judgement, before: number, after: number): string {
  if (!interval)
    return `Too little data to judge: P99 needs ${MIN_REQUESTS} requests with a TTFT on each side, and there are ${formatCount(before)} before and ${formatCount(after)} after.`;
  const range = `Allowing for bursts, the change is between ${interval.map(formatSeconds).join(' and ')}`;
  if (verdict === 'inconclusive')
    return `${range}. That is too little data to show a regression, or to rule out a doubled P99: take a longer run.`;
  if (verdict === 'unchanged') return `${range}: too small or too unsure to call a regression.`;
  const tenth = interval[0] <= 0 && interval[1] >= 0 ? ', and the slowest tenth moved clearly' : '';
  return `${range}${tenth}: ${verdict === 'regressed' ? 'a regression' : 'an improvement'}.`;
}

const UNANSWERED = {
  open: 'Still open with no token seen, and counted with the wait so far where that is over the target',
  abandoned: 'Abandoned before a token, and counted with the time that they waited',
  rejected: 'Rejected, and not in P99',
  failed: 'Failed before a token, and in P99 only where they outlasted it',
  unmeasured: 'Without a stream or engine timings, and not in P99',
};

function unansweredNotes(before: DiffSide, after: DiffSide): string[] {
  return (Object.keys(UNANSWERED) as (keyof typeof UNANSWERED)[]).flatMap((fate) => {
    const share = ({ counts, requests }: DiffSide): string => percent(counts[fate] / (requests || 1));
    const any = before.counts[fate] + after.counts[fate] > 0;
    return any ? `${UNANSWERED[fate]}: ${share(before)} of requests before, ${share(after)} after.` : [];
  });
}
