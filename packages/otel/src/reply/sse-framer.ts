const [LF, CR] = [0x0a, 0x0d];

/** Cuts a server-sent event stream into events, as bytes, so that a read may end anywhere. */
export class SseFramer {
  readonly #maxBytes: number;
  #parts: Buffer[] = [];
  #size = 0;
  #lineIsBlank = true;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** Calls `onFrame` for each event that ends in `chunk`, with where it ends. An oversized one has no bytes. */
  push(chunk: Buffer, onFrame: (frame: Buffer | undefined, end: number) => void): void {
    let [frameStart, lineStart] = [0, 0];
    for (let at = chunk.indexOf(LF); at >= 0; at = chunk.indexOf(LF, lineStart)) {
      const endsFrame = this.#lineIsBlank && isBlank(chunk, lineStart, at);
      this.#lineIsBlank = true;
      lineStart = at + 1;
      if (!endsFrame) continue;
      onFrame(this.#finish(chunk.subarray(frameStart, lineStart)), lineStart);
      frameStart = lineStart;
    }
    this.#lineIsBlank &&= isBlank(chunk, lineStart, chunk.length);
    if (frameStart === chunk.length) return;
    this.#size += chunk.length - frameStart;
    if (this.overflowing) this.#parts = [];
    else this.#parts.push(chunk.subarray(frameStart));
  }

  get betweenEvents(): boolean {
    return this.#size === 0;
  }

  /** Whether the unfinished event is already too large. */
  get overflowing(): boolean {
    return this.#size > this.#maxBytes;
  }

  #finish(tail: Buffer): Buffer | undefined {
    const fits = this.#size + tail.length <= this.#maxBytes;
    if (this.#size === 0) return fits ? tail : undefined;
    const frame = fits ? Buffer.concat([...this.#parts, tail]) : undefined;
    this.#parts = [];
    this.#size = 0;
    return frame;
  }
}

function isBlank(chunk: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++) if (chunk[at] !== CR) return false;
  return true;
}

/** An event's data. Empty for a comment. */
export function dataOf(frame: Buffer): string {
  let data = '';
  for (const line of frame
    .toString()
    .replace(/^\uFEFF/, '')
    .split('\n')) {
    if (line.startsWith('data:')) data += `${line.slice(5)}\n`;
  }
  return data.trim();
}
