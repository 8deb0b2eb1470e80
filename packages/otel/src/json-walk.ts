// Finds values in JSON bytes without parsing them: JSON.parse on a large body would stall every stream.
// It does not validate. That is the server's job.

import { longValues } from './json-survey.ts';

export interface Range {
  start: number;
  end: number;
}

const [QUOTE, COMMA, COLON, BACKSLASH] = [0x22, 0x2c, 0x3a, 0x5c];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const MAX_MEMBERS = 1024;
const MAX_KEY_BYTES = 256;

/** The place of the first value, after a byte order mark and white space. */
export function documentStart(bytes: Buffer): number {
  return skipSpace(bytes, bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 3 : 0);
}

/** The members of the object at `start`, or nothing if there is none. Of two equal keys the last wins, as in vLLM. */
export function members(bytes: Buffer, start: number): Map<string, Range> | undefined {
  if (bytes[start] !== OPEN_OBJECT) return undefined;
  const found = new Map<string, Range>();
  let at = skipSpace(bytes, start + 1);
  if (bytes[at] === CLOSE_OBJECT) return found;
  for (let count = 0; count < MAX_MEMBERS && bytes[at] === QUOTE; count++) {
    const keyEnd = stringEnd(bytes, at);
    const colon = skipSpace(bytes, keyEnd);
    if (bytes[colon] !== COLON) return undefined;
    const key = parseAt(bytes, { start: at, end: keyEnd }, MAX_KEY_BYTES);
    const valueStart = skipSpace(bytes, colon + 1);
    const end = valueEnd(bytes, valueStart);
    if (typeof key === 'string') found.set(key, { start: valueStart, end });
    at = skipSpace(bytes, end);
    if (bytes[at] !== COMMA) return bytes[at] === CLOSE_OBJECT ? found : undefined;
    at = skipSpace(bytes, at + 1);
  }
  return undefined;
}

/** The items of an array, or else the value itself. */
export function* items(bytes: Buffer, value: Range): Generator<Range> {
  if (bytes[value.start] !== OPEN_ARRAY) return yield value;
  let start = skipSpace(bytes, value.start + 1);
  while (start < value.end - 1) {
    const end = valueEnd(bytes, start);
    yield { start, end };
    start = skipSpace(bytes, skipSpace(bytes, end) + 1);
  }
}

/** The contents of every string in a value, without its quotes. */
export function* strings(bytes: Buffer, value: Range): Generator<Range & { isKey: boolean }> {
  const [within, known] = [bytes.subarray(0, value.end), longValues.get(bytes)];
  for (let at = nextQuote(within, value.start); at >= 0; ) {
    const end = known?.get(at) ?? stringEnd(within, at);
    yield { start: at + 1, end: end - 1, isKey: within[skipSpace(within, end)] === COLON };
    at = nextQuote(within, end);
  }
}

/** The value in `range`, or nothing if it is missing, malformed or too large. */
export function parseAt(bytes: Buffer, range: Range | undefined, maxBytes: number): unknown {
  if (!range || range.end - range.start > maxBytes) return undefined;
  return parseJson(bytes.toString('utf8', range.start, range.end));
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function isSpace(byte: number | undefined): boolean {
  return byte === 0x20 || byte === 0x0a || byte === 0x0d || byte === 0x09;
}

function skipSpace(bytes: Buffer, start: number): number {
  let at = start;
  while (isSpace(bytes[at])) at++;
  return at;
}

/** Most quotes are near, and a call of `indexOf` costs as much as looking at some dozens of bytes. */
function nextQuote(bytes: Buffer, from: number): number {
  const near = Math.min(bytes.length, from + 16);
  for (let at = from; at < near; at++) if (bytes[at] === QUOTE) return at;
  return bytes.indexOf(QUOTE, near);
}

function stringEnd(bytes: Buffer, start: number): number {
  for (let at = nextQuote(bytes, start + 1); at >= 0; at = nextQuote(bytes, at + 1)) {
    let escapes = 0;
    while (bytes[at - 1 - escapes] === BACKSLASH) escapes++;
    if (escapes % 2 === 0) return at + 1;
  }
  return bytes.length;
}

function valueEnd(bytes: Buffer, start: number): number {
  let [at, depth] = [longValues.get(bytes)?.get(start) ?? start, 0];
  while (at < bytes.length) {
    const byte = bytes[at];
    const closes = byte === CLOSE_OBJECT || byte === CLOSE_ARRAY;
    if (depth === 0 && (closes || byte === COMMA || isSpace(byte))) break;
    if (closes) depth--;
    else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) depth++;
    at = byte === QUOTE ? stringEnd(bytes, at) : at + 1;
  }
  return at;
}
