import type { RequestRow } from '@tokenwait/core';
import { readSpans } from '../spans/formats.ts';
import { isPlaced, RequestSpanReader } from '../spans/request-span.ts';
import { parsed } from '../spans/span.ts';

const reader = new RequestSpanReader();

/** The proxy's own requests in one line of a record file, as they were. A line that is cut short has none. */
export function rowsInLine(line: string): RequestRow[] {
  const rows: RequestRow[] = [];
  readSpans(parsed(line), {
    wants: () => true,
    onSpan(span) {
      const row = span.attributes['tokenwait.outcome'] !== undefined && isPlaced(span) && reader.read(span);
      if (row) rows.push(row);
    },
  });
  return rows;
}
