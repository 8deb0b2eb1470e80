// Which of the recorded requests are simulated: those that reached an engine, of the deployment as it is now, and no more
// than can be simulated in a minute or two.
import { formatCount, highest } from '../numbers.ts';
import { endMsOf, type RequestRow, waitOf } from '../row.ts';
import { formatTime, plural } from '../summary/format.ts';
import { inTimeOrder, totalWeight, weightOf } from '../summary/weighted.ts';
import { aroundSlowest, hasSize, workOf } from './traffic.ts';

/**
 * A replica was not there at the start of the recording, or at its end, if the others then took this many times more
 * requests in a row than they ever did while it was. Under random routing, that is seldom chance.
 */
const MIN_ABSENCE_FACTOR = 5;
/** With fewer requests, the longest gap between them says little. */
const MIN_REQUESTS_FOR_ABSENCE = 15;

/** `maxWork` is in the unit of `workOf`. The notes say what was left out. */
export function rowsToSimulate(
  recorded: readonly RequestRow[],
  maxWork: number,
): { rows: RequestRow[]; notes: string[] } {
  const reached = (row: RequestRow): boolean =>
    hasSize(row) || (waitOf(row) !== undefined && row.replica !== undefined);
  const failed = (row: RequestRow): boolean => row.ttft === undefined && /rejected|error|truncated/.test(row.outcome);
  const all = inTimeOrder(recorded.filter((row) => reached(row) && !failed(row)));
  const start = Math.max(startOfLastSettings(all), startOfLastReplicas(all));
  const latest = all.slice(start);
  const workOfAll = (row: RequestRow): number => weightOf(row) * workOf(row);
  const size = Math.ceil((maxWork * latest.length) / (latest.reduce((total, row) => total + workOfAll(row), 0) || 1));
  let work = 0;
  // The part around the slowest can be heavier than the mean.
  const taken = aroundSlowest(latest, (row) => row, size).filter((row) => {
    work += workOfAll(row);
    return work <= 2 * maxWork;
  });

  const rows = withRanks(taken);
  const notes: string[] = [];
  const guessed = rows.filter((row, index) => row !== taken[index]).length;
  if (guessed > 0)
    notes.push(`The rank of ${plural(guessed, 'request')} is unknown, and taken to be the one with the fewest open.`);
  const unanswered = Math.round(totalWeight(recorded) - totalWeight(all));
  if (unanswered > 0)
    notes.push(
      `Every figure leaves out ${plural(unanswered, 'request')} with no answer: failed, refused or not for generation.`,
    );
  const [first, last] = [rows[0], rows.at(-1)];
  if (rows.length < all.length && first && last) {
    const why = start === 0 ? 'around the slowest' : "since the replicas or vLLM's settings last changed";
    const range = `from ${formatTime(first.startMs)} to ${formatTime(last.startMs)}`;
    const hint = start === 0 ? '' : ' --until takes an earlier part.';
    notes.push(
      `Of ${plural(all.length, 'request')}, it takes the ${formatCount(rows.length)} ${why}, ${range}.${hint}`,
    );
  }
  return { rows, notes };
}

/** The index of the first request since a replica was last restarted with other settings. */
function startOfLastSettings(rows: readonly RequestRow[]): number {
  const latest = new Map<string, string>();
  const lastUnderOthers = rows.findLastIndex(({ replica = '', replicaConfig }) => {
    if (replicaConfig && !latest.has(replica)) latest.set(replica, replicaConfig);
    return replicaConfig && latest.get(replica) !== replicaConfig;
  });
  return lastUnderOthers + 1;
}

/**
 * The index of the first request since a replica last joined or left. A rolling update gives the pods new names, and the
 * old and the new would otherwise pass for twice as many replicas.
 */
function startOfLastReplicas(rows: readonly RequestRow[]): number {
  const byReplica = new Map<string, { first: number; last: number; longestGap: number; requests: number }>();
  rows.forEach(({ replica }, index) => {
    if (replica === undefined) return;
    const seen = byReplica.get(replica) ?? { first: index, last: index, longestGap: 0, requests: 0 };
    seen.longestGap = Math.max(seen.longestGap, index - seen.last);
    seen.last = index;
    seen.requests++;
    byReplica.set(replica, seen);
  });
  const starts = [...byReplica.values()].flatMap(({ first, last, longestGap, requests }) => {
    if (requests < MIN_REQUESTS_FOR_ABSENCE) return [];
    if (rows.length - last > MIN_ABSENCE_FACTOR * longestGap) return last + 1;
    return first > MIN_ABSENCE_FACTOR * longestGap ? first : [];
  });
  return highest(starts) ?? 0;
}

/**
 * The proxy cannot always tell which data-parallel rank had a request. Those would pass for an engine of their own, so
 * each goes where vLLM would send it. See `get_core_engine_for_request` in vllm/v1/engine/core_client.py.
 */
function withRanks(rows: readonly RequestRow[]): RequestRow[] {
  const openByReplica = new Map<string | undefined, Map<number, RequestRow[]>>();
  for (const { replica, engine } of rows)
    if (engine !== undefined) openByReplica.set(replica, (openByReplica.get(replica) ?? new Map()).set(engine, []));
  return rows.map((row) => {
    const ranks = openByReplica.get(row.replica);
    if (!ranks) return row;
    const stillOpen = (rank: number): number => {
      const open = (ranks.get(rank) ?? []).filter((other) => endMsOf(other) > row.startMs);
      ranks.set(rank, open);
      return open.length;
    };
    const engine = row.engine ?? [...ranks.keys()].reduce((a, b) => (stillOpen(b) < stillOpen(a) ? b : a));
    ranks.get(engine)?.push(row);
    return engine === row.engine ? row : { ...row, engine };
  });
}
