// Finds the replicas that have stopped answering. Their requests fail at once, so TTFT alone looks better than ever.
import { allLegsOf } from '../legs/pair.ts';
import { highest, lowest } from '../numbers.ts';
import { endMsOf, type RequestRow } from '../row.ts';
import { groupBy, totalWeight } from './weighted.ts';

export interface Outage {
  /** Absent where the requests reached no replica. */
  replica?: string;
  /** Those that have failed since its last answer, and when the first and the last of them did. */
  requests: number;
  fromMs: number;
  toMs: number;
}

/** One or two errors in a row can be the requests' own fault. */
const MIN_FAILED_REQUESTS = 3;
/** A replica that has had no request for longer, while others had, has been taken out of rotation. */
const MAX_AGE_MS = 300_000;

/** Those that last until the end of the data. */
export function outagesOf(rows: readonly RequestRow[]): Outage[] {
  const errors = rows.filter(({ outcome }) => outcome === 'upstream_error' || outcome === 'timeout');
  if (errors.length < MIN_FAILED_REQUESTS) return [];
  const legs = allLegsOf(rows);
  const newestMs = highest(rows.map(({ startMs }) => startMs)) ?? 0;
  const answeredMs = new Map<string, number>();
  for (const row of legs) {
    if (row.outcome !== 'ok' && row.ttft === undefined) continue;
    const ms = row.outcome === 'ok' ? endMsOf(row) : row.startMs + 1000 * (row.ttft ?? 0);
    for (const name of [row.replica ?? '', '']) answeredMs.set(name, Math.max(ms, answeredMs.get(name) ?? 0));
  }
  return [...groupBy(errors, ({ replica }) => replica ?? '')].flatMap(([replica, own]) => {
    const failed = own.filter((row) => endMsOf(row) > (answeredMs.get(replica) ?? 0));
    const [fromMs = 0, toMs = 0] = [lowest(failed.map(endMsOf)), highest(failed.map(endMsOf))];
    if (failed.length < MIN_FAILED_REQUESTS || newestMs - toMs > MAX_AGE_MS) return [];
    return { replica: replica || undefined, requests: Math.round(totalWeight(failed)), fromMs, toMs };
  });
}
