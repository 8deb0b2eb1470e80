// Under disaggregated prefill, the proxies before two engines each report one leg of a request. This finds the legs that
// belong together, so that the request counts once.
import { isOneLeg } from '../record.ts';
import { endMsOf, type RequestRow } from '../row.ts';
import { partitionPoint } from '../series.ts';
import { groupBy } from '../summary/weighted.ts';
import { joinedRow } from './join.ts';

type Key = (row: RequestRow) => string | undefined;

/**
 * The surest first. The decode leg names the prefill leg's id where the router passed on that leg's reply. A router that
 * sends both legs at once cannot, but gives them one X-Request-Id, of which vLLM makes its id, or one trace.
 */
const KEYS: Key[] = [(row) => row.prefillId ?? row.responseId, (row) => row.requestId, (row) => row.traceId];
/** Ids and traces can be used again. A prefill engine keeps the blocks for 30 s, so a leg further off is another's. */
const MAX_GAP_MS = 30_000;

/** Rows in which each pair of legs is one. A leg whose partner is missing stays as it is. `pack` may shrink each new row. */
export function joinLegs(rows: RequestRow[], pack = (row: RequestRow): RequestRow => row): RequestRow[] {
  const unpaired = new Set(rows.filter(isOneLeg));
  if (unpaired.size === 0) return rows;
  const joined: RequestRow[] = [];
  for (const key of KEYS) {
    for (const legs of groupBy([...unpaired], key).values()) {
      const prefills = legs
        .filter((row) => row.leg === 'prefill' && row.outcome === 'ok')
        .sort((a, b) => endMsOf(a) - endMsOf(b));
      // A decode leg that names its prefill leg belongs to no other.
      const decodes = legs.filter((row) => row.leg === 'decode' && (key === KEYS[0] || row.prefillId === undefined));
      for (const decode of decodes.sort((a, b) => a.startMs - b.startMs)) {
        const prefill = takeNearest(prefills, decode);
        if (!prefill) continue;
        unpaired.delete(prefill);
        unpaired.delete(decode);
        joined.push(pack(joinedRow(prefill, decode)));
      }
    }
  }
  // A third proxy, before the router, saw the same requests again, and knows less of them.
  const byReply = groupBy(joined, (row) => row.responseId);
  const isRepeat = (row: RequestRow): boolean =>
    byReply.get(row.responseId ?? '')?.some((each) => Math.abs(each.startMs - row.startMs) < MAX_GAP_MS) === true;
  return rows.filter((row) => (isOneLeg(row) ? unpaired.has(row) : !isRepeat(row))).concat(joined);
}

/** The rows of single engines: its two legs, or else the row itself. */
export const legsOf = (row: RequestRow): readonly RequestRow[] => row.legs ?? [row];

/** Those of many rows. Most deployments have no legs, and are spared a copy of the list. */
export const allLegsOf = (rows: readonly RequestRow[]): readonly RequestRow[] =>
  rows.some((row) => row.legs) ? rows.flatMap(legsOf) : rows;

/** Removes and returns the prefill leg whose end is nearest to the decode leg's start. They are in order of their ends. */
function takeNearest(prefills: RequestRow[], { startMs }: RequestRow): RequestRow | undefined {
  const distance = (row: RequestRow | undefined): number => (row ? Math.abs(endMsOf(row) - startMs) : Infinity);
  const next = partitionPoint(prefills, (row) => endMsOf(row) < startMs);
  const index = distance(prefills[next - 1]) <= distance(prefills[next]) ? next - 1 : next;
  const nearest = prefills[index];
  const gapMs = nearest && Math.max(startMs - endMsOf(nearest), nearest.startMs - startMs);
  return gapMs !== undefined && gapMs < MAX_GAP_MS ? prefills.splice(index, 1)[0] : undefined;
}
