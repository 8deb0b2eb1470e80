import { existsSync } from 'node:fs';
import type { Reading, ReadOptions, Source } from '@tokenwait/analysis';
import { formatCount } from '@tokenwait/core';
import { fileProblem } from '../file-problem.ts';
import { withParts } from '../record-parts.ts';
import type { ReadingSettings } from '../settings/explain-settings.ts';
import { targetsOf } from '../settings/proxy-settings.ts';
import { UsageError } from '../settings/table.ts';
import { httpUrl } from '../settings/values.ts';
import { plain } from '../terminal.ts';
import { progressLine } from './progress.ts';

/** Several sources can share one argument, with commas between them. The commas of a path or of a URL's query stay. */
export const sourcesIn = (text: string): string[] =>
  existsSync(text) || /[?@]/.test(text) ? [text] : text.split(/\s*,\s*(?=.)/);

/** Reads sources as they were typed, as one body of traffic. Their `name` is safe to show. */
export async function load(
  texts: string[],
  settings: ReadingSettings,
  extra: Pick<ReadOptions, 'traceId' | 'aroundMs'> = {},
): Promise<Reading & { name: string }> {
  const { since, until } = settings;
  if (since !== undefined && since >= (until ?? Date.now()))
    throw new UsageError(`--since must be before ${until === undefined ? 'now' : '--until'}.`);
  const headers = headersOf(settings.header);
  const sources = await Promise.all([...new Set(texts)].map(namedSourceOf));
  const name = sources[0]?.name + (sources.length > 1 ? ` and ${sources.length - 1} more` : '');
  const progress = progressLine();
  // Loaded only now, so that the proxy does not carry the libraries that read files.
  const { readSources, SourceError } = await import('@tokenwait/analysis');
  try {
    const reading = await readSources(sources, {
      ...extra,
      sinceMs: since,
      untilMs: until,
      headers,
      services: settings.service,
      targets: targetsOf(settings),
      onProgress: (spans) =>
        progress.show(() => `Reading ${plain(name).slice(-40)}: ${formatCount(spans)} request spans`),
    });
    return { ...reading, name };
  } catch (error) {
    if (error instanceof SourceError) throw new UsageError(plain(`${name}: ${error.message}`));
    const { syscall, path = name } = error as NodeJS.ErrnoException;
    throw syscall ? new UsageError(fileProblem(path, error)) : error;
  } finally {
    progress.clear();
  }
}

async function namedSourceOf(text: string): Promise<{ name: string; source: Source }> {
  const source = sourceOf(text);
  if (source instanceof URL) return { name: source.origin + source.pathname.replace(/\/$/, ''), source };
  if (typeof source === 'string') return { name: text, source: await withParts(source) };
  return { name: 'standard input', source };
}

function sourceOf(text: string): Source {
  if (text === '-') {
    if (process.stdin.isTTY) throw new UsageError('Give a file, a folder or a URL, or pipe spans in.');
    return process.stdin;
  }
  if (existsSync(text) || !/^(https?:|[a-z]+:\/\/|([^/\\\s]*|\[[\da-f:]+\]):\d+(\/|$))/i.test(text)) return text;
  try {
    const url = httpUrl(text, 'http://localhost:16686');
    // People paste the address of the page that they are on.
    url.pathname = url.pathname.replace(/\/(search|trace\/\w+|api(\/(v3(\/\w+)?|search|traces|requests))?)\/*$/, '');
    [url.search, url.hash] = ['', ''];
    return url;
  } catch (error) {
    const advice = text.includes('@') ? ' Give credentials with --header.' : '';
    throw new UsageError(`The source ${(error as Error).message}${advice}`);
  }
}

function headersOf(lines: string[]): Record<string, string> {
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = /^([\w.-]+)\s*[:=]\s*([\x20-\x7e]+)$/.exec(line) ?? [];
      if (name && value) return [name.toLowerCase(), value];
      throw new UsageError('--header must be a name, a colon and a value in ASCII, as in "Authorization: Bearer …".');
    }),
  );
}
