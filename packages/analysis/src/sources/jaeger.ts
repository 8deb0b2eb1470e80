import { SourceError } from '@tokenwait/signals';
import type { Collector } from '../collector.ts';
import { readSpans } from '../spans/formats.ts';
import { type Json, listOf } from '../spans/span.ts';
import { type Api, inParallel, type Reply } from './api.ts';
import type { ReadOutcome } from './outcome.ts';
import { cutGaps, type Query, searchAll, windowText } from './split-window.ts';

/** A search returns whole traces, so this keeps a reply to some megabytes. */
const SEARCH_LIMIT_TRACES = 500;
/** For a store that refuses the limit above. */
const FALLBACK_LIMIT_TRACES = 100;
/**
 * On Cassandra, a search reads this many rows of an index for each trace that it may return, and the index has a row for
 * each span. A cut result then has fewer traces than the limit. See `limitMultiple` in Jaeger's cassandra/spanstore/reader.go.
 */
const INDEX_ROWS_PER_TRACE = 3;
/** Finding ours takes one call for each service. */
const MAX_SERVICES = 1000;
const OUR_OPERATIONS = /^(llm_request|handoff|(chat|text_completion|embeddings)( .*)?)$/;

export async function readJaeger(api: Api, all: string[], query: Query, collector: Collector): Promise<ReadOutcome> {
  const known = `Its services are: ${all.slice(0, 20).join(', ') || 'none'}.`;
  const unknown = query.services.find((service) => !all.includes(service));
  if (unknown) throw new SourceError(`Jaeger has no service ${JSON.stringify(unknown)}. ${known}`);
  const services = query.services.length > 0 ? query.services : await servicesWithRequests(api, all);
  if (services.length === 0) throw new SourceError(`no service in Jaeger has spans of tokenwait or vLLM. ${known}`);

  let limit = SEARCH_LIMIT_TRACES;
  const search = async (service: string, from: number, to: number): Promise<boolean> => {
    // Cassandra leaves out both bounds, so the window starts a microsecond early.
    const [min, max] = [new Date(from - 1).toISOString().replace('Z', '999Z'), new Date(to).toISOString()];
    // Jaeger 2.19 renamed the parameters, and each version ignores the names that it does not know.
    const older = { service_name: service, start_time_min: min, start_time_max: max, num_traces: limit };
    const newer = { serviceName: service, startTimeMin: min, startTimeMax: max, searchDepth: limit };
    // Without `raw_traces`, a read changes what the memory store holds.
    const parameters = Object.entries({ ...older, ...newer, raw_traces: 'true', rawTraces: 'true' });
    const reply = await api.get('/api/v3/traces', Object.fromEntries(parameters.map(([k, v]) => [`query.${k}`, v])));
    if ([400, 500].includes(reply.status) && limit > FALLBACK_LIMIT_TRACES) {
      limit = FALLBACK_LIMIT_TRACES;
      return search(service, from, to);
    }
    const batches = take(api, reply, collector);
    const own = batches.filter((batch) => serviceOf(batch) === service);
    // A reply has whole traces, but only the spans that start in the window were rows of this search.
    const rows = spansOf(own).filter((span) => isBetween(span?.startTimeUnixNano / 1e6, from - 1, to + 1));
    return (
      new Set(spansOf(batches).map((span) => span?.traceId)).size >= limit ||
      rows.length >= INDEX_ROWS_PER_TRACE * limit
    );
  };
  let cut = 0;
  for (const service of services)
    cut += await searchAll(Math.floor(query.sinceMs), Math.ceil(query.untilMs), (from, to) =>
      search(service, from, to),
    );
  const scope = `${services.join(', ')} ${windowText(query)}`;
  return {
    scope: `Searched Jaeger for ${scope}.${cut > 0 ? '' : ' No result was cut.'}`,
    gaps: cutGaps(cut, 'millisecond'),
    whyEmpty: `Jaeger has no request of ${scope}. Try an earlier --since.`,
  };
}

export async function readJaegerTrace(api: Api, traceId: string, collector: Collector): Promise<void> {
  take(api, await api.get(`/api/v3/traces/${traceId}`, { raw_traces: 'true' }), collector);
}

/** Returns the reply's batches of spans. */
function take(api: Api, reply: Reply, collector: Collector): Json[] {
  if (reply.status === 404 && /no traces found|trace not found/i.test(reply.text)) return [];
  if (reply.status !== 200 || !reply.json?.result) throw api.refusal(reply);
  readSpans(reply.json, collector);
  return listOf(reply.json.result.resourceSpans);
}

const isBetween = (value: number, low: number, high: number): boolean => value >= low && value <= high;

const spansOf = (batches: Json[]): Json[] =>
  batches.flatMap((batch) => listOf(batch?.scopeSpans)).flatMap((scope) => listOf(scope?.spans));

const serviceOf = (batch: Json): unknown =>
  listOf(batch?.resource?.attributes).find((each) => each?.key === 'service.name')?.value?.stringValue;

async function servicesWithRequests(api: Api, all: string[]): Promise<string[]> {
  if (all.length > MAX_SERVICES) throw new SourceError('Jaeger has over 1,000 services. Name yours with --service.');
  const found: string[] = [];
  await inParallel(all, async (service) => {
    const { status, json } = await api.get('/api/v3/operations', { service });
    const matches = listOf(json?.operations).some((operation) => OUR_OPERATIONS.test(operation?.name));
    if (matches || status !== 200 || service === 'tokenwait') found.push(service);
  });
  return found.sort();
}
