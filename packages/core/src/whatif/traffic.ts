// Turns recorded requests into the simulator's calls.
import { clamp, highest, median } from '../numbers.ts';
import { xorshift } from '../random.ts';
import { type RequestRow, waitOf } from '../row.ts';
import type { Call } from '../simulator/simulate.ts';
import { engineNameOf } from '../summary/groups.ts';
import { groupBy, weightOf } from '../summary/weighted.ts';
import { prefixesOf } from './prefixes.ts';

export interface RecordedCall extends Call {
  row: RequestRow;
  /** Its own arrival, size and times are known. The others stand in for requests of which we know less. */
  measured: boolean;
}

/** A request that sampling dropped is placed among this many kept ones on each side, which evens out their gaps. */
const SAMPLED_NEIGHBOURS = 5;
/** A client that waits for each answer sends its next request within this long, unless it stops to think. */
const MAX_TURNAROUND_SECONDS = 0.025;
/** Arrivals that are moved by this much follow an answer only by chance. */
const CHANCE_SHIFT_SECONDS = 0.5;
/** With fewer, a run of luck could pass for such a client. */
const MIN_FOLLOWING_REQUESTS = 10;

export const hasSize = (row: RequestRow): boolean => Boolean(row.inputTokens && row.outputTokens);
/** What it takes to simulate a request, in output tokens. Its arrival takes about as long as 50 of them. */
export const workOf = ({ inputTokens = 0, outputTokens = 0 }: RequestRow): number =>
  50 + outputTokens + inputTokens / 256;
export const engineOf = (row: RequestRow): string => engineNameOf(row) ?? '';

/** `rows` are in order of arrival, and some have a size. `engines` gives each replica its index. */
export function callsOf(rows: readonly RequestRow[], engines: readonly string[], blockTokens: number): RecordedCall[] {
  const random = xorshift();
  const sized = rows.filter(hasSize);
  const sizedByTenant = groupBy(sized, (row) => row.tenant ?? '');
  const usualItl = median(sized.flatMap((row) => row.itl ?? [])) ?? Infinity;
  const longestOutput = highest(sized.map((row) => row.outputTokens)) ?? 1;
  const originMs = rows[0]?.startMs ?? 0;
  const calls = rows.map((row): RecordedCall => {
    // vLLM counts tokens only at the end of a reply, so one that did not end takes the size of another of its tenant.
    const peers = hasSize(row) ? [row] : (sizedByTenant.get(row.tenant ?? '') ?? sized);
    const { inputTokens = 1, outputTokens = 1 } = peers[Math.floor(random() * peers.length)] as RequestRow;
    const cutShort = row.ttft !== undefined && !hasSize(row);
    const decoded = clamp(1 + (row.duration - (row.ttft ?? 0)) / (usualItl || Infinity), 1, longestOutput);
    return {
      row,
      measured: hasSize(row) && row.ttft !== undefined,
      at: (row.startMs - originMs) / 1000,
      frontendSeconds: (row.phases.ingress ?? 0) + (row.phases.tokenize ?? 0),
      promptTokens: Math.ceil(row.inputTokens || inputTokens),
      outputTokens: Math.ceil(cutShort ? decoded : outputTokens),
      replica: engines.indexOf(engineOf(row)),
      tenant: row.tenant,
      giveUpAfter: row.ttft === undefined ? row.ttftLowerBound : undefined,
      follows: undefined,
      prefixes: undefined,
      warmTokens: undefined,
    };
  });
  prefixesOf(calls, blockTokens).forEach((shared, index) => void Object.assign(calls[index] as Call, shared));

  const sampled = calls.filter(({ row }) => weightOf(row) > 1);
  const dropped = sampled.flatMap((call, index) => {
    const from = (sampled[Math.max(0, index - SAMPLED_NEIGHBOURS)] as Call).at;
    const to = (sampled[Math.min(sampled.length - 1, index + SAMPLED_NEIGHBOURS)] as Call).at;
    const length = Math.floor(weightOf(call.row) - 1 + random());
    return Array.from({ length }, () => ({ ...call, at: from + random() * (to - from), measured: false }));
  });
  if (dropped.length > 0) return [...calls, ...dropped].sort((a, b) => a.at - b.at);
  for (const indexes of groupBy([...calls.keys()], (index) => calls[index]?.tenant ?? '').values())
    linkClosedLoop(calls, indexes);
  return calls;
}

/** Clients that wait for one answer before they send the next request slow down with the engine, and so must ours. */
function linkClosedLoop(calls: RecordedCall[], indexes: readonly number[]): void {
  const callAt = (index: number): RecordedCall => calls[index] as RecordedCall;
  const ends = indexes.map((index) => ({ index, at: callAt(index).at + callAt(index).row.duration }));
  ends.sort((a, b) => a.at - b.at);
  const later = indexes.filter((index) => callAt(index).at > (ends[0]?.at ?? 0));
  const linksWith = (shiftSeconds: number): [number, Call['follows']][] => {
    let next = 0;
    return later.flatMap((index) => {
      const at = callAt(index).at + shiftSeconds;
      while ((ends[next]?.at ?? Infinity) < at - MAX_TURNAROUND_SECONDS) next++;
      const end = ends[next];
      if (!end || end.at > at || end.index >= index) return [];
      next++;
      return [[index, { index: end.index, seconds: at - end.at }]];
    });
  };
  const links = linksWith(0);
  const unlinkedByChance = later.length - linksWith(-CHANCE_SHIFT_SECONDS).length;
  if (links.length < MIN_FOLLOWING_REQUESTS || later.length - links.length >= unlinkedByChance / 2) return;
  for (const [index, follows] of links) callAt(index).follows = follows;
}

/**
 * Up to `size` neighbouring items around the slowest. A simulation starts with an empty queue, so they begin before the
 * queue that the slowest stood in had formed, if the recording reaches that far back.
 */
export function aroundSlowest<Item>(items: readonly Item[], rowOf: (item: Item) => RequestRow, size: number): Item[] {
  const waits = new Float64Array(items.length).map((_, index) => waitOf(rowOf(items[index] as Item)) ?? 0);
  let start = waits.reduce((slowest, wait, index) => (wait > (waits[slowest] as number) ? index : slowest), 0);
  while (start > 0 && rowOf(items[start] as Item).slow) start--;
  start = Math.max(0, Math.min(start - Math.floor(size / 3), items.length - size));
  return items.slice(start, start + size);
}
