import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { RequestRow } from '@tokenwait/core';

/** Rows are packed on the loop that carries the streams, so few at a time. */
const BLOCK = 50;

/** The newest rows, numbered from 0, as deflated JSON: as objects they would be most of the proxy's memory. */
export class RowRing {
  readonly #maxRows: number;
  readonly #maxBytes: number;
  readonly #blocks: Uint8Array[] = [];
  #open: string[] = [];
  #droppedBlocks = 0;
  #bytes = 0;

  constructor({ maxRows, maxBytes }: { maxRows: number; maxBytes: number }) {
    this.#maxRows = maxRows;
    this.#maxBytes = maxBytes;
  }

  get total(): number {
    return (this.#droppedBlocks + this.#blocks.length) * BLOCK + this.#open.length;
  }

  /** Also the number of the oldest row that is left. */
  get forgotten(): number {
    return Math.max(this.#droppedBlocks * BLOCK, this.total - this.#maxRows);
  }

  add(row: RequestRow): void {
    if (this.#open.push(JSON.stringify(row)) < BLOCK) return;
    // A copy, because zlib's result is a view of a larger buffer.
    const block = new Uint8Array(deflateRawSync(this.#open.join('\n'), { level: 2 }));
    this.#open = [];
    this.#blocks.push(block);
    this.#bytes += block.length;
    while (this.#bytes > this.#maxBytes || (this.#blocks.length - 1) * BLOCK >= this.#maxRows) {
      this.#bytes -= this.#blocks.shift()?.length ?? 0;
      this.#droppedBlocks++;
    }
  }

  /** The JSON of each row from `from`, which is at least `forgotten`, up to but not including `to`. */
  read(from: number, to: number): string[] {
    const rows: string[] = [];
    for (let first = from - (from % BLOCK); first < to; first += BLOCK) {
      const block = this.#blocks[first / BLOCK - this.#droppedBlocks];
      const lines = block ? inflateRawSync(block).toString().split('\n') : this.#open;
      rows.push(...lines.slice(Math.max(0, from - first), to - first));
    }
    return rows;
  }
}
