import { setImmediate as nextTurn } from 'node:timers/promises';

const [QUOTE, BACKSLASH] = [0x22, 0x5c];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
/** About a millisecond of work. */
export const TURN_BYTES = 512 * 1024;
/** A call of `indexOf` costs as much as looking at this many bytes. */
const FAR = 24;
const LONG_BYTES = 256;
/** A walk asks where fields and their items end, and strings at any depth. */
const DEEPEST_ASKED = 2;

/** For a document that has been surveyed: by where a long value starts, where it ends. A walk then jumps over it. */
export const longValues = new WeakMap<Buffer, ReadonlyMap<number, number>>();

/** Joins the pieces of a large JSON document and surveys it, a little in each turn of the event loop. */
export async function surveyed(pieces: Buffer[]): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(pieces.reduce((total, piece) => total + piece.length, 0));
  const survey = new Survey(bytes);
  let [filled, turnAt] = [0, 0];
  for (const piece of pieces) {
    for (let from = 0; from < piece.length; from += TURN_BYTES) {
      filled += piece.copy(bytes, filled, from, from + TURN_BYTES);
      survey.readTo(filled);
      if (filled - turnAt < TURN_BYTES) continue;
      turnAt = filled;
      await nextTurn();
    }
  }
  longValues.set(bytes, survey.ends);
  return bytes;
}

class Survey {
  readonly ends = new Map<number, number>();
  readonly #bytes: Buffer;
  readonly #opened: number[] = [];
  #at = 0;
  #depth = 0;
  #stringStart: number | undefined;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  readTo(stop: number): void {
    const bytes = this.#bytes.subarray(0, stop);
    let at = this.#at;
    while (at < stop) {
      if (this.#stringStart !== undefined) {
        at = stringEnd(bytes, at);
        if (at >= stop) break;
        this.#note(this.#stringStart, ++at);
        this.#stringStart = undefined;
        continue;
      }
      const byte = bytes[at++];
      if (byte === QUOTE) this.#stringStart = at - 1;
      else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
        if (this.#depth++ <= DEEPEST_ASKED) this.#opened.push(at - 1);
      } else if ((byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) && this.#depth > 0) {
        if (--this.#depth <= DEEPEST_ASKED) this.#note(this.#opened.pop() ?? at, at);
      }
    }
    this.#at = at;
  }

  #note(start: number, end: number): void {
    if (end - start >= LONG_BYTES) this.ends.set(start, end);
  }
}

/** The closing quote, or else where to go on once there are more bytes. `from` is not within an escape. */
function stringEnd(bytes: Buffer, from: number): number {
  let at = from;
  for (let plain = 0; at < bytes.length && bytes[at] !== QUOTE; ) {
    if (bytes[at] === BACKSLASH) {
      at += 2;
      plain = 0;
    } else if (++plain < FAR) at++;
    else {
      // To the next quote, less the backslashes that may escape it.
      const quote = bytes.indexOf(QUOTE, at);
      at = quote < 0 ? bytes.length : quote;
      while (bytes[at - 1] === BACKSLASH) at--;
    }
  }
  return at;
}
