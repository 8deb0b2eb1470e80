const [QUOTE, BACKSLASH] = [0x22, 0x5c];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
/** White space, and the bytes of a byte order mark. */
const LEADING = new Set([0x20, 0x09, 0x0a, 0x0d, 0xef, 0xbb, 0xbf]);

/** Measures one JSON document as its bytes arrive, and keeps none of them. What is no array or object measures 0. */
export class JsonShape {
  deepest = 0;
  /** Arrays and objects. */
  containers = 0;
  #depth = 0;
  #inString = false;
  /** The last read ended in a backslash that escapes the first byte of the next. */
  #escaping = false;
  #ended = false;

  push(chunk: Buffer): void {
    for (let at = 0; at < chunk.length && !this.#ended; ) {
      if (this.#inString) {
        at = this.#skipString(chunk, at);
        continue;
      }
      const byte = chunk[at++] as number;
      if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) {
        this.containers++;
        this.deepest = Math.max(this.deepest, ++this.#depth);
      } else if (this.#depth === 0) this.#ended = !LEADING.has(byte);
      else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) this.#ended = --this.#depth === 0;
      else this.#inString = byte === QUOTE;
    }
  }

  /** To just after the next quote, or to the end of the read. */
  #skipString(chunk: Buffer, from: number): number {
    const start = this.#escaping ? from + 1 : from;
    // Most quotes are near, and a call of `indexOf` costs as much as looking at some dozens of bytes.
    const near = Math.min(chunk.length, start + 32);
    let quote = start;
    while (quote < near && chunk[quote] !== QUOTE) quote++;
    if (quote >= near) quote = chunk.indexOf(QUOTE, quote);
    const end = quote < 0 ? chunk.length : quote;
    let run = end;
    while (run > start && chunk[run - 1] === BACKSLASH) run--;
    const escaped = (end - run) % 2 === 1;
    this.#escaping = quote < 0 && escaped;
    this.#inString = quote < 0 || escaped;
    return end + 1;
  }
}
