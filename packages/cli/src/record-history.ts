import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import type { RequestRow } from '@tokenwait/core';
import { withParts } from './record-parts.ts';

/** Some thousands of requests, which take the worker a second or two to read. */
const MAX_HISTORY_BYTES = 64 * 2 ** 20;

/** The newest requests of a record file and its parts, oldest first. What cannot be read is left out. */
export async function readHistory(path: string, maxBytes = MAX_HISTORY_BYTES): Promise<RequestRow[]> {
  let rows: RequestRow[] = [];
  let bytesLeft = maxBytes;
  for (const file of [await withParts(path)].flat().reverse()) {
    if (bytesLeft <= 0) break;
    const found = await stat(file).catch(() => undefined);
    // Reading a pipe would take spans from whoever it is for.
    if (!found?.isFile() || found.size === 0) continue;
    const older = await rowsBetween(file, Math.max(0, found.size - bytesLeft), found.size).catch(() => []);
    rows = [...older, ...rows];
    bytesLeft -= found.size;
  }
  return rows;
}

async function rowsBetween(file: string, start: number, end: number): Promise<RequestRow[]> {
  const { rowsInLine } = await import('@tokenwait/analysis');
  // By span id, since a batch whose write was slow or broke off can be there twice.
  const rows = new Map<string, RequestRow>();
  for await (const line of createInterface(createReadStream(file, { start, end: end - 1 })))
    for (const row of rowsInLine(line)) rows.set(row.spanId, row);
  return [...rows.values()];
}
