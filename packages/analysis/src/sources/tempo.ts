import { plural } from '@tokenwait/core';
import type { Collector } from '../collector.ts';
import { readSpans } from '../spans/formats.ts';
import { idOf, listOf } from '../spans/span.ts';
import { type Api, inParallel } from './api.ts';
import type { ReadOutcome } from './outcome.ts';
import { cutGaps, type Query, searchAll, windowText } from './split-window.ts';

/** A window with more is halved, which keeps each search cheap for Tempo. */
const SEARCH_LIMIT_TRACES = 500;
/** A trace matches every second that it lasts, so one second of a busy server can hold many. */
const ONE_SECOND_LIMIT_TRACES = 10_000;
/** By default, Tempo refuses to search more than a week at once. */
const MAX_WINDOW_SECONDS = 168 * 3600;
/**
 * Tempo 3 does not search the newest 30 s (`query_end_cutoff`). It cuts a window's end back to then, and a window that
 * starts later it moves or refuses. See `ClampDateRangeReq` in its pkg/api/http.go.
 */
const END_CUTOFF_SECONDS = 30;
/** Our clock may be ahead of Tempo's, which also rounds to seconds. */
const CLOCK_MARGIN_SECONDS = 5;

export function traceQl(services: string[]): string {
  const named = services.map((service) => `resource.service.name = ${JSON.stringify(service)}`).join(' || ');
  return `{ (span.tokenwait.outcome != "" || name = "llm_request")${named && ` && (${named})`} }`;
}

export async function readTempo(api: Api, query: Query, collector: Collector): Promise<ReadOutcome> {
  const q = traceQl(query.services);
  const seen = new Set<string>();
  const traceCounts = { read: 0, missing: 0, too_large: 0 };
  const cutoff = Date.now() / 1000 - END_CUTOFF_SECONDS;
  const latestStart = Math.floor(cutoff - CLOCK_MARGIN_SECONDS);
  let [unfinished, reachesCutoff] = [0, query.untilMs / 1000 > cutoff];
  const search = async (start: number, end: number, limit = SEARCH_LIMIT_TRACES): Promise<boolean> => {
    if (end - start > MAX_WINDOW_SECONDS) return true;
    const reply = await api.get('/api/search', { q, start, end, limit, spss: 1 });
    // Its cutoff may have been set longer.
    if (reply.status === 400 && /start must be before end/.test(reply.text)) {
      reachesCutoff = true;
      return false;
    }
    if (reply.status === 400 && limit > SEARCH_LIMIT_TRACES) return true;
    if (reply.status !== 200 || !reply.json) throw api.refusal(reply);
    const traces = listOf(reply.json.traces);
    const ids = new Set(traces.flatMap((trace) => idOf(trace?.traceID, 32) ?? []).filter((id) => !seen.has(id)));
    await inParallel(ids, async (id) => {
      seen.add(id);
      const result = await readTempoTrace(api, id, collector);
      traceCounts[result]++;
    });
    const full = traces.length >= limit;
    const indivisible = end - start === 1 || start >= latestStart;
    if (full && indivisible && limit === SEARCH_LIMIT_TRACES) return search(start, end, ONE_SECOND_LIMIT_TRACES);
    if (!full && reply.json.metrics?.completedJobs < reply.json.metrics?.totalJobs) unfinished++;
    return full;
  };
  const from = Math.min(Math.floor(query.sinceMs / 1000), latestStart);
  const cut = await searchAll(from, Math.ceil(query.untilMs / 1000), search, latestStart);
  const { missing, too_large: tooLarge } = traceCounts;
  const newest = reachesCutoff
    ? [
        `Tempo may not search the newest ${END_CUTOFF_SECONDS} s (its query_end_cutoff), so their requests may be missing.`,
      ]
    : [];
  const skipped =
    tooLarge > 0
      ? [`Skipped ${plural(tooLarge, 'trace')} that Tempo refused as too large (its max_bytes_per_trace).`]
      : [];
  return {
    scope: `Searched Tempo ${windowText(query)}.${cut + unfinished > 0 ? '' : ' No result was cut.'}`,
    gaps: [
      ...cutGaps(cut, 'second'),
      ...(unfinished > 0 ? [`Tempo left ${plural(unfinished, 'search', 'searches')} unfinished.`] : []),
      ...(missing > 0 ? [`Tempo listed ${plural(missing, 'trace')} that it then did not have.`] : []),
      ...skipped,
      ...newest,
    ],
    whyEmpty: [`Tempo has no request ${windowText(query)}.`, ...skipped, ...newest, 'Try an earlier --since.'].join(
      ' ',
    ),
  };
}

export async function readTempoTrace(
  api: Api,
  traceId: string,
  collector: Collector,
): Promise<'read' | 'missing' | 'too_large'> {
  const reply = await api.get(`/api/traces/${traceId}`);
  if (reply.status === 404) return 'missing';
  // Older versions say so with a 400 or a 500.
  if (reply.status === 422 || (reply.status >= 400 && /trace exceeds max size/.test(reply.text))) return 'too_large';
  if (reply.status !== 200 || !reply.json) throw api.refusal(reply);
  return readSpans(reply.json, collector) ? 'read' : 'missing';
}
