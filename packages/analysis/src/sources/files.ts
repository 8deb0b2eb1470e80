import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { plural } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import { BenchmarkReader } from '../benchmarks/reader.ts';
import { type Collector, TooManyRequests } from '../collector.ts';
import { readSpans } from '../spans/formats.ts';
import type { Json } from '../spans/span.ts';
import { readDocuments } from '../text/documents.ts';
import type { ReadOutcome } from './outcome.ts';

/** A download of one trace a file can be large. More than this is probably the wrong folder. */
const MAX_FILES = 200_000;
/** Further skipped files are only counted, to keep the answer on one screen. */
const MAX_NAMED_FILES = 3;
const FORMATS = 'OTLP JSON, a download from Jaeger or Tempo, or the results of vllm bench serve, AIPerf or GuideLLM';

interface FileOutcome {
  brokenLines: number;
  /** It may hold spans that could not be read, beyond its broken lines. */
  partial: boolean;
  /** Why it has no spans at all. */
  problem?: string;
  /** What the reader should know of the benchmarks in it. */
  remarks?: string[];
}

export async function readStream(bytes: AsyncIterable<Uint8Array>, collector: Collector): Promise<ReadOutcome> {
  const { brokenLines, partial, problem, remarks = [] } = await readOne(bytes, collector);
  if (problem) throw new SourceError(problem);
  const outcome = outcomeOf('standard input', brokenLines, [], remarks);
  if (partial) outcome.gaps.push('Its gzip data is damaged, so what follows the damage is missing.');
  return outcome;
}

/** Errors of the file system are passed on as they are. */
export async function readPath(path: string, collector: Collector): Promise<ReadOutcome> {
  if ((await stat(path)).isDirectory()) return readFiles(await filesIn(path, []), collector);
  return { ...(await readStream(createReadStream(path), collector)), scope: 'Read the file.' };
}

export async function readFiles(files: string[], collector: Collector): Promise<ReadOutcome> {
  const problems: string[] = [];
  const allRemarks = new Set<string>();
  let [lines, unreadable] = [0, 0];
  for (const file of files) {
    const {
      brokenLines,
      partial,
      problem,
      remarks = [],
    } = await readOne(createReadStream(file), collector).catch(refused);
    for (const remark of remarks) allRemarks.add(remark);
    if (partial) unreadable++;
    if (problem) problems.push(`${JSON.stringify(file)}: ${problem}`);
    else lines += brokenLines;
  }
  if (problems.length === files.length)
    throw new SourceError(files.length === 0 ? 'the folder is empty.' : `no file in it has spans. ${problems[0]}`);
  const outcome = outcomeOf(plural(files.length - problems.length, 'file'), lines, problems, [...allRemarks]);
  if (unreadable > 0) outcome.gaps.push(`${plural(unreadable, 'file')} could not be read to the end.`);
  return outcome;
}

/** One bad file does not spoil a folder. */
function refused(error: NodeJS.ErrnoException): FileOutcome {
  const { syscall, code, message } = error;
  if (error instanceof TooManyRequests || !(syscall || error instanceof SourceError)) throw error;
  return { brokenLines: 0, partial: true, problem: syscall ? `it cannot be opened (${code}).` : message };
}

function outcomeOf(what: string, lines: number, problems: string[], remarks: string[]): ReadOutcome {
  const more = problems.length - MAX_NAMED_FILES;
  return {
    scope: `Read ${what}.`,
    gaps:
      lines > 0 ? [`Skipped ${plural(lines, 'line')} that ${lines === 1 ? 'is' : 'are'} cut short or not spans.`] : [],
    remarks: [
      ...remarks,
      ...problems.slice(0, MAX_NAMED_FILES).map((problem) => `Skipped ${problem}`),
      ...(more > 0 ? [`Skipped ${plural(more, 'more file')} with no spans.`] : []),
    ],
    whyEmpty: 'it holds no spans.',
    skipped: { lines, files: problems.length },
  };
}

async function readOne(bytes: AsyncIterable<Uint8Array>, collector: Collector): Promise<FileOutcome> {
  let [usable, brokenLines, anyBegun] = [0, 0, false];
  let other: Json;
  const benchmarks = new BenchmarkReader(collector);
  const intact = await readDocuments(bytes, {
    onBroken(begun) {
      brokenLines++;
      anyBegun ||= begun;
    },
    onDocument(document) {
      if (readSpans(document, collector) || benchmarks.read(document)) return void usable++;
      // The Collector can write metrics and logs to the same file.
      if (!/^(resourceMetrics|resourceLogs|)$/.test(Object.keys(document as object)[0] ?? '')) brokenLines++;
      other ??= document;
    },
  });
  if (usable > 0) return { brokenLines, partial: !intact, remarks: benchmarks.finish() };
  if (benchmarks.problem) return { brokenLines, partial: false, problem: benchmarks.problem };
  if (!intact) return { brokenLines, partial: true, problem: 'its gzip data is damaged.' };
  if (anyBegun) return { brokenLines, partial: true, problem: 'its JSON is cut short or malformed.' };
  const problem = brokenLines > 0 ? `it is not JSON. Give ${FORMATS}.` : 'it is empty.';
  return { brokenLines, partial: false, problem: other ? problemOf(other) : problem };
}

function problemOf(document: Json): string {
  if (document.traces) return "it is a result of Tempo's search, which has no spans. Give Tempo's address instead.";
  if (document.resourceMetrics || document.resourceLogs) return 'it holds OTLP metrics or logs, but no spans.';
  if (document.resource_spans) return 'its keys are written like resource_spans. OTLP JSON needs resourceSpans.';
  const keys = Object.keys(document).slice(0, 4).join(', ').slice(0, 100);
  return `it holds JSON${keys && ` with the keys ${keys}`}, but no whole document of ${FORMATS}.`;
}

/** Hidden entries are left out, and links to folders are not followed. */
async function filesIn(folder: string, files: string[]): Promise<string[]> {
  const entries = await readdir(folder, { withFileTypes: true });
  for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const path = join(folder, entry.name);
    if (/^(\.|__MACOSX$)/.test(entry.name)) continue;
    if (entry.isDirectory()) await filesIn(path, files);
    else if (entry.isFile() || (await stat(path).catch(() => undefined))?.isFile()) files.push(path);
    if (files.length > MAX_FILES) throw new SourceError('the folder has over 200,000 files. Give a part of it.');
  }
  return files;
}
