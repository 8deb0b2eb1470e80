import type { IncomingMessage } from 'node:http';
import { JsonShape } from '../json-shape.ts';
import { type ErrorCode, MAX_JSON_DEPTH } from './errors.ts';

export interface BodyBudget {
  maxBodyBytes: number;
  /** What all requests together may still hold. */
  freeBytes: number;
}

/** Each read costs some hundred bytes beyond its own, and a client can make every byte a read. */
const MAX_LOOSE_READS = 1024;
/** Node would read 2 MiB at a time, while the streams wait. */
const TURN_BYTES = 512 * 1024;

/** A request's body, within the limits: held whole, or passed through as it comes. */
export class Upload {
  /** Whether any of it has been read. A body that was passed through cannot be sent twice. */
  touched = false;
  readonly #request: IncomingMessage;
  readonly #budget: BodyBudget;
  readonly #refuse: (code: ErrorCode) => void;
  readonly #held: Buffer[] = [];
  #heldBytes = 0;
  #discarded = false;

  constructor(request: IncomingMessage, budget: BodyBudget, refuse: (code: ErrorCode) => void) {
    this.#request = request;
    this.#budget = budget;
    this.#refuse = refuse;
  }

  get exists(): boolean {
    return this.#announcedBytes > 0 || this.#request.headers['transfer-encoding'] !== undefined;
  }

  get announcedTooLarge(): boolean {
    return this.#announcedBytes > this.#budget.maxBodyBytes;
  }

  hold(onWhole: (pieces: Buffer[]) => void): void {
    const [held, shape] = [this.#held, new JsonShape()];
    let joined = 0;
    this.#request.on('data', (chunk: Buffer) => {
      if (this.#discarded) return;
      if (held.push(chunk) - joined > MAX_LOOSE_READS) joined = held.push(Buffer.concat(held.splice(joined)));
      shape.push(chunk);
      this.#heldBytes += chunk.length;
      this.#budget.freeBytes -= chunk.length;
      if (this.#heldBytes % TURN_BYTES < chunk.length) this.#skipTurn();
      if (this.#heldBytes > this.#budget.maxBodyBytes) this.#refuse('body_too_large');
      else if (this.#budget.freeBytes < 0) this.#refuse('too_many_bodies');
      else if (shape.deepest > MAX_JSON_DEPTH) this.#refuse('json_too_deep');
    });
    this.#request.on('end', () => {
      if (!this.#discarded) onWhole(held.splice(0));
    });
    if (this.#announcedBytes > this.#budget.freeBytes) this.#refuse('too_many_bodies');
  }

  async *passThrough(): AsyncGenerator<Buffer> {
    this.touched = true;
    let bytes = 0;
    for await (const chunk of this.#request.iterator({ destroyOnReturn: false })) {
      bytes += chunk.length;
      if (bytes > this.#budget.maxBodyBytes) this.#refuse('body_too_large');
      if (!this.#discarded) yield chunk;
    }
  }

  /** The body will not be sent again, so it no longer counts as held. */
  release(): void {
    this.#budget.freeBytes += this.#heldBytes;
    this.#heldBytes = 0;
  }

  /** Reads the rest into nothing, so that a client that is still sending gets its reply. */
  discard(): void {
    this.#discarded = true;
    this.#held.length = 0;
    this.release();
    // Not `resume`, which is forgotten while `passThrough` is reading.
    this.#request.on('data', () => {});
  }

  #skipTurn(): void {
    this.#request.pause();
    setImmediate(() => this.#request.resume());
  }

  get #announcedBytes(): number {
    return Number(this.#request.headers['content-length'] ?? 0);
  }
}
