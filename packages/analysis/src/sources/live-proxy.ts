import { plural, sum } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import type { Collector } from '../collector.ts';
import { isPlaced } from '../spans/request-span.ts';
import { type Json, listOf } from '../spans/span.ts';
import type { Api } from './api.ts';
import type { ReadOutcome } from './outcome.ts';

const isRow = (row: Json): boolean => Boolean(row?.phases && row.wait && isPlaced(row));

/** Reads the requests that the proxy had when we first asked. Those without a final verdict have a provisional one. */
export async function readLiveProxy(api: Api, sinceMs: number | undefined, collector: Collector): Promise<ReadOutcome> {
  // These come first, so that a request which gets its verdict meanwhile is in both lists, and not in neither.
  const provisional = listOf((await api.get('/api/now')).json?.requests).filter(isRow);
  let [after, read, earlier, oldestMs] = [0, 0, 0, Number.POSITIVE_INFINITY];
  for (let total: number | undefined; total === undefined || after < total; ) {
    const reply = await api.get('/api/requests', { after });
    if (reply.status !== 200 || !Array.isArray(reply.json?.requests)) throw api.refusal(reply);
    total ??= Number(reply.json.total);
    for (const row of listOf(reply.json.requests)) {
      if (!isRow(row))
        throw new SourceError('it answers as a proxy does, but not with requests that this version can read.');
      collector.addRow(row);
      oldestMs = Math.min(oldestMs, row.startMs);
      read++;
      if (row.startMs < reply.json.startedMs) earlier++;
    }
    if (reply.json.requests.length === 0 || !(reply.json.next > after)) break;
    after = reply.json.next;
  }
  const forgotten = after - read;
  const matters = forgotten > 0 && !(sinceMs !== undefined && sinceMs > oldestMs);
  const unfinished = provisional.filter((row) => !collector.has(row));
  for (const row of unfinished) collector.addRow(row);
  const early = Math.round(sum(unfinished.map((row) => row.weight ?? 1)));
  return {
    scope: 'Read the requests that the proxy has in memory.',
    gaps: matters ? [`The proxy has forgotten its oldest ${plural(forgotten, 'request')}.`] : [],
    remarks: [
      early > 0 && `Any verdict is provisional for ${plural(early, 'request')}, still open or only just ended.`,
      earlier > 0 &&
        `It has ${plural(earlier, 'request')} from before its restart, from the end of its record file. The file may hold more.`,
    ].filter((remark) => remark !== false),
    whyEmpty: 'the proxy lists no request yet.',
  };
}
