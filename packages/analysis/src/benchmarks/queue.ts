// What a benchmark shows of the engine's queue. It has no gauges: only when each request was sent, had its first token,
// and ended.
import { partitionPoint, type RequestRecord } from '@tokenwait/core';

/** A token of prefill costs more beside a full batch, or deep in a prompt, than in the run's best case. */
const MAX_PREFILL_COST_RATIO = 2;
/** The chunks of one scheduler step are read closer together than this. */
const MAX_STEP_SPREAD_SECONDS = 0.005;

/** Until its first token, or until its client gave up. A request that failed or was not streamed has no known wait. */
export function waitEndOf({ firstTokenAt, outcome, endedAt }: RequestRecord): number | undefined {
  return firstTokenAt ?? (outcome === 'client_closed' || outcome === 'timeout' ? endedAt : undefined);
}

/** The requests that waited longer than all the prefills that ended during their wait can account for. */
export function overlongWaitsOf(records: readonly RequestRecord[]): Set<RequestRecord> {
  const prefills = records
    .flatMap(({ startedAt, firstTokenAt: at, inputTokens = 0, cachedTokens = 0 }) =>
      at === undefined ? [] : { at, seconds: at - startedAt, tokens: Math.max(0, inputTokens - cachedTokens) },
    )
    .sort((a, b) => a.at - b.at);
  const tokensBefore = [0];
  for (const { tokens } of prefills) tokensBefore.push((tokensBefore.at(-1) ?? 0) + tokens);
  const tokensUntil = (time: number): number => tokensBefore[partitionPoint(prefills, ({ at }) => at <= time)] ?? 0;
  const bestTokensPerSecond = prefills.reduce((best, { tokens, seconds }) => Math.max(best, tokens / seconds || 0), 0);
  return new Set(
    records.filter((record) => {
      const [from, to] = [record.startedAt, waitEndOf(record)];
      if (to === undefined) return false;
      const tokens = tokensUntil(to + MAX_STEP_SPREAD_SECONDS) - tokensUntil(from);
      return (to - from) * bestTokensPerSecond >= MAX_PREFILL_COST_RATIO * tokens;
    }),
  );
}

/**
 * The sequence slots, where the run shows them. --max-num-seqs always holds the queue at the same number decoding, which
 * is the most that ever do. The KV cache holds it at as many as happen to fit, and then this gives nothing.
 */
export function slotsOf(records: readonly RequestRecord[], overlong: ReadonlySet<RequestRecord>): number | undefined {
  const changes: { at: number; decoding?: number; waiting?: number }[] = [];
  for (const record of records) {
    const { startedAt, firstTokenAt, endedAt } = record;
    if (firstTokenAt !== undefined) changes.push({ at: firstTokenAt, decoding: 1 }, { at: endedAt, decoding: -1 });
    if (overlong.has(record)) changes.push({ at: startedAt, waiting: 1 }, { at: firstTokenAt ?? endedAt, waiting: -1 });
  }
  changes.sort((a, b) => a.at - b.at);
  /** The seconds that requests waited, by how many were decoding. */
  const waited = new Map<number, number>();
  let [decoding, waiting, total, most] = [0, 0, 0, 0];
  for (const [index, change] of changes.entries()) {
    decoding += change.decoding ?? 0;
    waiting += change.waiting ?? 0;
    const seconds = (changes[index + 1]?.at ?? change.at) - change.at;
    if (seconds > MAX_STEP_SPREAD_SECONDS) most = Math.max(most, decoding);
    waited.set(decoding, (waited.get(decoding) ?? 0) + seconds * waiting);
    total += seconds * waiting;
  }
  return most > 0 && (waited.get(most) ?? 0) > total / 2 ? most : undefined;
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
