import { groupBy } from '@tokenwait/core';
import { parseNumber } from './numbers.ts';
import { SourceError } from './status.ts';

/** Names are in lower case, since exporters have changed theirs between releases. Empty labels are left out. */
export type Labels = ReadonlyMap<string, string>;

export interface Row {
  /** In lower case, without the prefix. */
  name: string;
  labels: Labels;
  value: number;
}

/** Bounds the work on one row. Pod labels and vLLM's cache settings make the longest, of a few thousand. */
const MAX_LINE_CHARS = 16_384;
/** Bound the work on one page, which in the library holds up the application. 256 engines come to about half of each. */
const MAX_ROWS = 12_000;
const MAX_PICKED_CHARS = 2 * 2 ** 20;
const LABEL = /\s*([a-z_]\w*)\s*=\s*"((?:[^"\\]|\\.)*)"\s*,?/isy;
// A timestamp or an OpenMetrics exemplar may follow the value.
const VALUE = /^\s*(\S+)(?:\s+[\d.e+-]+)?\s*(?:#.*)?$/is;

/**
 * Makes a reader of the named series, for Prometheus text and OpenMetrics. One search finds their lines, so the
 * rest of a large page is never split or parsed. `prefix` is a regular expression without capturing groups.
 */
export function rowPicker(prefix: string, names: readonly string[]): (page: string) => Row[] {
  const wanted = new RegExp(`^[ \\t\\uFEFF]*${prefix}(${names.join('|')})([{ \\t][^\\r\\n]*)`, 'gim');
  return (page) => {
    const lines: [name: string, rest: string][] = [];
    let chars = 0;
    for (const [, name = '', rest = ''] of page.matchAll(wanted)) {
      if (rest.length > MAX_LINE_CHARS) continue;
      chars += rest.length;
      if (lines.push([name, rest]) > MAX_ROWS || chars > MAX_PICKED_CHARS)
        throw new SourceError(
          `The page has over ${MAX_ROWS} rows or 2 MiB of the series that we read, so it is not one server's.`,
        );
    }
    return lines.flatMap(([name, rest]) => parseRow(name.toLowerCase(), rest.trimStart()) ?? []);
  };
}

function parseRow(name: string, text: string): Row | undefined {
  const labels = new Map<string, string>();
  let rest = text;
  if (text.startsWith('{')) {
    let end = 1;
    LABEL.lastIndex = end;
    for (let match = LABEL.exec(text); match; match = LABEL.exec(text)) {
      const [, label = '', value] = match;
      if (value) labels.set(label.toLowerCase(), decodeEscapes(value));
      end = LABEL.lastIndex;
    }
    rest = text.slice(end).trimStart();
    if (!rest.startsWith('}')) return undefined;
    rest = rest.slice(1);
  }
  const value = parseNumber(VALUE.exec(rest.trim())?.[1]);
  return value === undefined ? undefined : { name, labels, value };
}

function decodeEscapes(value: string): string {
  return value.replace(/\\(.)/gs, (_, char: string) => (char === 'n' ? '\n' : char));
}

export function groupRows(rows: Row[], keyOf: (labels: Labels) => string): Map<string, Row[]> {
  return groupBy(rows, (row) => keyOf(row.labels));
}
