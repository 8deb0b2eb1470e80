import type { RequestRow, TrackerSettings } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import { Collector, TooManyRequests, type Window } from './collector.ts';
import { type Coverage, coverageOf, whyEmpty } from './coverage.ts';
import { PackedRow } from './memory/packed-row.ts';
import { inParallel } from './sources/api.ts';
import { readFiles, readPath, readStream } from './sources/files.ts';
import { readJaeger, readJaegerTrace } from './sources/jaeger.ts';
import { readLiveProxy } from './sources/live-proxy.ts';
import { type Attempt, combinedOutcome, type ReadOutcome } from './sources/outcome.ts';
import { type Server, serversAt } from './sources/server.ts';
import { readTempo, readTempoTrace } from './sources/tempo.ts';

/** A file or folder, several files, a server, or the bytes of a file. */
export type Source = string | string[] | URL | AsyncIterable<Uint8Array>;

export interface NamedSource {
  /** As notes and errors call it. */
  name: string;
  source: Source;
}

export interface ReadOptions extends Window {
  /** Jaeger and Tempo need a start. Without `sinceMs`, it is an hour before this, or else before the window's end. */
  aroundMs?: number;
  headers?: Record<string, string>;
  /** In Jaeger and Tempo. By default, all that have our spans or vLLM's. */
  services?: string[];
  /** Only this trace is wanted. A backend then finds it at any age. */
  traceId?: string;
  /** For the verdicts on vLLM's own spans. */
  targets?: TrackerSettings;
  /** Called a few times a second, with the number of request spans read so far. */
  onProgress?(spans: number): void;
}

export interface Reading {
  rows: RequestRow[];
  coverage: Coverage;
  /** Changes one of the rows in place. A copy would take ten times its share of the heap. */
  revise(row: RequestRow, changes: Partial<RequestRow>): void;
}

/** One thing to read. A DNS name with several addresses gives one for each. */
interface Reader {
  name: string;
  read(collector: Collector, searchWindow: Required<Window>): Promise<ReadOutcome>;
  /** Only Jaeger and Tempo have this, and only they are searched by time. */
  readTrace?(traceId: string, collector: Collector): Promise<unknown>;
}

const HOUR_MS = 3_600_000;
/** A verdict on vLLM's own span needs the requests that ran beside it, and few run for over five minutes. */
const NEIGHBOURS_MS = 300_000;
const PROGRESS_INTERVAL_MS = 250;

export const readSource = (source: Source, options?: ReadOptions): Promise<Reading> =>
  readSources([{ name: 'the source', source }], options);

/**
 * Reads all the sources as one body of traffic, in which a request that several of them hold counts once. A source that
 * cannot be read is stated in the coverage. It rejects with a `SourceError` where there is no request to be had at all,
 * and with the file system's own error where a path cannot be opened, since that is a typo and no outage.
 */
export async function readSources(sources: NamedSource[], options: ReadOptions = {}): Promise<Reading> {
  const readers = (await Promise.all(sources.map((each) => readersOf(each, options)))).flat();
  const { traceId, targets = {}, untilMs = Date.now(), aroundMs = untilMs } = options;
  const onlyBackends = readers.every(({ readTrace }) => readTrace);
  let searchWindow = { sinceMs: options.sinceMs ?? aroundMs - HOUR_MS, untilMs };

  if (traceId) {
    const collector = new Collector({});
    // A backend that fails here fails in the search too, which states it.
    await attemptEach(readers, async ({ readTrace }) => readTrace?.(traceId, collector));
    const found = collector.finish(targets);
    const [first] = found.rows;
    const outcome = { scope: 'Read the one trace.', gaps: [], whyEmpty: '' };
    if (first && found.fromEngine === 0)
      return { rows: found.rows, coverage: coverageOf(outcome, collector, found), revise: PackedRow.assign };
    if (first) searchWindow = { sinceMs: first.startMs - NEIGHBOURS_MS, untilMs: first.startMs + NEIGHBOURS_MS };
  }

  // The hour that a search covers by default does not cut the files that are read beside it.
  const collector = new Collector(onlyBackends ? { ...options, ...searchWindow } : options);
  const timer = setInterval(() => options.onProgress?.(collector.size), PROGRESS_INTERVAL_MS);
  const attempts = await attemptEach(readers, ({ read }) => read(collector, searchWindow)).finally(() =>
    clearInterval(timer),
  );
  const outcome = combinedOutcome(attempts);
  const found = collector.finish(targets);
  if (found.rows.length === 0) throw new SourceError(whyEmpty(outcome, collector));
  return { rows: found.rows, coverage: coverageOf(outcome, collector, found), revise: PackedRow.assign };
}

async function readersOf({ name, source }: NamedSource, options: ReadOptions): Promise<Reader[]> {
  if (typeof source === 'string') return [{ name, read: (collector) => readPath(source, collector) }];
  if (Array.isArray(source)) return [{ name, read: (collector) => readFiles(source, collector) }];
  if (!(source instanceof URL)) return [{ name, read: (collector) => readStream(source, collector) }];
  const servers = await serversAt(source, options.headers ?? {});
  return servers.map((server) => ({
    name: servers.length > 1 ? `${name} at ${server.api.hostname}` : name,
    ...readerOf(server, options),
  }));
}

function readerOf(server: Server, { sinceMs, services = [] }: ReadOptions): Omit<Reader, 'name'> {
  const { api } = server;
  switch (server.kind) {
    case 'unreadable':
      return { read: () => Promise.reject(server.error) };
    case 'proxy':
      return { read: (collector) => readLiveProxy(api, sinceMs, collector) };
    case 'jaeger':
      return {
        read: (collector, window) => readJaeger(api, server.services, { ...window, services }, collector),
        readTrace: (traceId, collector) => readJaegerTrace(api, traceId, collector),
      };
    case 'tempo':
      return {
        read: (collector, window) => readTempo(api, { ...window, services }, collector),
        readTrace: (traceId, collector) => readTempoTrace(api, traceId, collector),
      };
  }
}

/** The attempts are in the order of the readers, whichever ended first. */
async function attemptEach<Result>(
  readers: Reader[],
  work: (reader: Reader) => Promise<Result>,
): Promise<Attempt<Result>[]> {
  const attempts: Attempt<Result>[] = [];
  await inParallel(readers.entries(), async ([index, reader]) => {
    try {
      attempts[index] = { name: reader.name, result: await work(reader) };
    } catch (error) {
      if (!(error instanceof SourceError) || error instanceof TooManyRequests) throw error;
      attempts[index] = { name: reader.name, error };
    }
  });
  return attempts;
}
