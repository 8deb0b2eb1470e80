import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { RequestRow } from '@tokenwait/core';

/** Rows are deflated together in blocks of this many, since they have most of their text in common. */
const BLOCK_ROWS = 50;
/** A page of this many is a few hundred kilobytes, which the forwarding thread sends in about a millisecond. */
const PAGE_ROWS = 500;

/** The newest rows, numbered from 0, as deflated JSON: as objects they would be most of the proxy's memory. */
export class RowRing {
  readonly #maxRows: number;
  readonly #maxBytes: number;
  /** Tells a reader that the numbering has begun again. The page marks a restart there, if it has any earlier row. */
  readonly #startedMs: number;
  readonly #blocks: Uint8Array[] = [];
  #open: string[] = [];
  #droppedBlocks = 0;
  #bytes = 0;

  constructor({ maxRows = 50_000, maxBytes = 20 * 2 ** 20, startedMs = Date.now() } = {}) {
    this.#startedMs = startedMs;
    this.#maxRows = maxRows;
    this.#maxBytes = maxBytes;
  }

  get total(): number {
    return (this.#droppedBlocks + this.#blocks.length) * BLOCK_ROWS + this.#open.length;
  }

  /** Also the number of the oldest row that is left. */
  get forgotten(): number {
    return Math.max(this.#droppedBlocks * BLOCK_ROWS, this.total - this.#maxRows);
  }

  add(row: RequestRow): void {
    if (this.#open.push(JSON.stringify(row)) < BLOCK_ROWS) return;
    // A copy, because zlib's result is a view of a larger buffer.
    const block = new Uint8Array(deflateRawSync(this.#open.join('\n'), { level: 2 }));
    this.#open = [];
    this.#blocks.push(block);
    this.#bytes += block.length;
    while (this.#bytes > this.#maxBytes || (this.#blocks.length - 1) * BLOCK_ROWS >= this.#maxRows) {
      this.#bytes -= this.#blocks.shift()?.length ?? 0;
      this.#droppedBlocks++;
    }
  }

  /** The reply to `/api/requests`. */
  page(after: number): string {
    const { total, forgotten } = this;
    const from = Math.min(Math.max(after, forgotten), total);
    const next = Math.min(from + PAGE_ROWS, total);
    const place = JSON.stringify({ next, total, forgotten, startedMs: this.#startedMs });
    return `{"requests":[${this.read(from, next).join(',')}],${place.slice(1)}`;
  }

  /** The JSON of each row from `from`, which is at least `forgotten`, up to but not including `to`. */
  read(from: number, to: number): string[] {
    const rows: string[] = [];
    for (let first = from - (from % BLOCK_ROWS); first < to; first += BLOCK_ROWS) {
      const block = this.#blocks[first / BLOCK_ROWS - this.#droppedBlocks];
      const lines = block ? inflateRawSync(block).toString().split('\n') : this.#open;
      rows.push(...lines.slice(Math.max(0, from - first), to - first));
    }
    return rows;
  }
}
