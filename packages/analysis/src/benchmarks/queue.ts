// What a benchmark shows of the engine's queue. It has no gauges: only when each request was sent, had its first token,
// and ended.
import { partitionPoint, type RequestRecord, secondsPerToken, sum } from '@tokenwait/core';

/** A token of prefill costs more beside a full batch, or deep in a prompt, than in the run's best case. */
const MAX_PREFILL_COST_RATIO = 2;
/** The chunks of one scheduler step are read closer together than this. */
const MAX_STEP_SPREAD_SECONDS = 0.005;
/** From one request's end to its successor's first token: the step that was already planned, and a short prefill. */
const HANDOVER_STEPS = 3;
/** A client that reads an end late seems to have one request too many. That can last for this share of a run. */
const MAX_JITTER_SHARE = 0.01;

/** Until its first token, or until its client gave up. A request that failed or was not streamed has no known wait. */
export function waitEndOf({ firstTokenAt, outcome, endedAt }: RequestRecord): number | undefined {
  return firstTokenAt ?? (outcome === 'client_closed' || outcome === 'timeout' ? endedAt : undefined);
}

/** The requests that waited longer than all the prefills that ended during their wait can account for. */
export function overlongWaitsOf(records: readonly RequestRecord[]): Set<RequestRecord> {
  const prefills = records
    .flatMap(({ startedAt, firstTokenAt: at, inputTokens = 0, cachedTokens = 0 }) =>
      at === undefined ? [] : { from: startedAt, at, tokens: Math.max(0, inputTokens - cachedTokens) },
    )
    .sort((a, b) => a.at - b.at);
  const tokensBefore = [0];
  for (const { tokens } of prefills) tokensBefore.push((tokensBefore.at(-1) ?? 0) + tokens);
  const tokensUntil = (time: number): number => tokensBefore[partitionPoint(prefills, ({ at }) => at <= time)] ?? 0;
  // The best speed of prefill is that of one prompt, or of all since the queue was last empty.
  let [bestTokensPerSecond, busyFrom, busyUntil] = [0, 0, Number.NEGATIVE_INFINITY];
  for (const { from, at, tokens } of prefills.toSorted((a, b) => a.from - b.from)) {
    if (from > busyUntil) busyFrom = from;
    busyUntil = Math.max(busyUntil, at);
    const together = (tokensUntil(at) - tokensUntil(busyFrom)) / (at - busyFrom);
    bestTokensPerSecond = Math.max(bestTokensPerSecond, tokens / (at - from) || 0, together || 0);
  }
  return new Set(
    records.filter((record) => {
      const [from, to] = [record.startedAt, waitEndOf(record)];
      if (to === undefined) return false;
      const tokens = tokensUntil(to + MAX_STEP_SPREAD_SECONDS) - tokensUntil(from);
      return (to - from) * bestTokensPerSecond >= MAX_PREFILL_COST_RATIO * tokens;
    }),
  );
}

/** The sequence slots that a run shows, and when all were taken. */
export interface Slots {
  count: number;
  areFullAt(at: number): boolean;
}

/**
 * --max-num-seqs always holds the queue at the same number of sequences, which is the most that ever decode. The KV cache
 * holds it at as many as happen to fit, and then this gives nothing.
 */
export function slotsOf(records: readonly RequestRecord[], overlong: ReadonlySet<RequestRecord>): Slots | undefined {
  const steps = records.flatMap((record) => secondsPerToken(record) ?? []).sort((a, b) => a - b);
  const handoverSeconds = HANDOVER_STEPS * (steps[Math.floor(steps.length / 2)] ?? 0);
  const changes: [at: number, count: 'decoding' | 'handedOver' | 'waiting', by: number][] = [];
  for (const record of records) {
    const { startedAt, firstTokenAt, endedAt } = record;
    if (overlong.has(record)) changes.push([startedAt, 'waiting', 1], [firstTokenAt ?? endedAt, 'waiting', -1]);
    if (firstTokenAt === undefined) continue;
    changes.push([firstTokenAt, 'decoding', 1], [endedAt, 'decoding', -1]);
    changes.push([endedAt, 'handedOver', 1], [endedAt + handoverSeconds, 'handedOver', -1]);
  }
  changes.sort((a, b) => a[0] - b[0]);
  const now = { decoding: 0, handedOver: 0, waiting: 0 };
  const ranges = changes.map(([from, name, by], index) => {
    now[name] += by;
    const seconds = (changes[index + 1]?.[0] ?? from) - from;
    return {
      from,
      seconds,
      decoding: now.decoding,
      taken: now.decoding + now.handedOver,
      waited: seconds * now.waiting,
    };
  });
  const busiestFirst = ranges.filter(({ decoding }) => decoding > 0).sort((a, b) => b.decoding - a.decoding);
  let jitterSeconds = MAX_JITTER_SHARE * sum(busiestFirst.map(({ seconds }) => seconds));
  let count = 0;
  for (const { decoding, seconds } of busiestFirst) {
    count = decoding;
    jitterSeconds -= seconds;
    if (jitterSeconds < 0) break;
  }
  const waitedWhileFull = sum(ranges.map(({ taken, waited }) => (taken >= count ? waited : 0)));
  if (count === 0 || waitedWhileFull <= sum(ranges.map(({ waited }) => waited)) / 2) return undefined;
  const takenAt = (at: number): number => ranges[partitionPoint(ranges, ({ from }) => from <= at) - 1]?.taken ?? 0;
  return { count, areFullAt: (at) => takenAt(at) >= count };
}

/** Where the slots are the limit, a request that waited for one was admitted when the last end before its first token freed it. */
export function estimateAdmissions(records: readonly RequestRecord[], held: readonly RequestRecord[]): void {
  const ends = records
    .flatMap(({ firstTokenAt, endedAt }) => (firstTokenAt === undefined ? [] : endedAt))
    .sort((a, b) => a - b);
  for (const record of held) {
    const { startedAt, firstTokenAt = startedAt } = record;
    const freedAt = ends[partitionPoint(ends, (end) => end < firstTokenAt - MAX_STEP_SPREAD_SECONDS) - 1] ?? startedAt;
    if (freedAt > startedAt)
      record.timing ??= { source: 'estimated', queue: freedAt - startedAt, prefill: firstTokenAt - freedAt };
  }
}
