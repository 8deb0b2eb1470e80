import { fingerprintOffsets, MAX_HASHED_BYTES, MESSAGE_ENDS, type PromptReuse } from '@tokenwait/core';
import type { JsonBody } from '@tokenwait/wire';
import type { PromptKey } from './prompt-key.ts';
import type { PromptText } from './prompt-text.ts';

/**
 * A prompt's text, cut into chunks and hashed. Each chunk takes `FIELDS` numbers of the array: as objects they would
 * take nearly as much memory as the prompt, for as long as it waits.
 */
export type Chunks = Int32Array;

// The numbers of one chunk. Each hash has two: the slot that it takes in a table, and the tag that is stored there.
const MESSAGE = 0;
const OFFSET_IN_MESSAGE = 1;
const BYTES = 2;
/** The hash of this chunk alone. */
const CONTENT = 3;
/** The hash of everything up to the chunk's end, chained as vLLM chains the hashes of its KV blocks. */
const PREFIX = 5;
const FIELDS = 7;

/** The two hashes of a chunk so far, and the rolling one that says where to cut. */
type OpenChunk = Record<'a' | 'b' | 'gear' | 'bytes', number>;

// Chunks average about 300 bytes, or five of vLLM's 16-token blocks: fine enough to say where a prompt changed.
const MIN_CHUNK_BYTES = 64;
const MAX_CHUNK_BYTES = 2048;
/** A cut falls where the top 8 bits of the rolling hash are zero, so at one byte in 256. */
const CUT_SHIFT = 32 - 8;
/** Enough for about 300 MB of prompts. */
const SLOTS = 1 << 20;
/** Enough for the last 20 MB that were sent. */
const SENT_SLOTS = 1 << 16;

/**
 * Remembers which prompts were served, in 23 MiB at most and without their text. A new hash overwrites an old one's slot.
 *
 * It uses content-defined chunking, with a Gear rolling hash: the bytes themselves say where a chunk ends, so an edit
 * moves no cut after it. That tells a prompt whose start has changed, and whose rest has been served, from a new one.
 */
export class PrefixIndex {
  readonly #key: PromptKey;
  /** Short tags will do, since a false match here counts one chunk as seen, and no more. */
  readonly #contents = new Int16Array(SLOTS);
  readonly #prefixes = new Int32Array(SLOTS);
  /** For each prefix, a bit for each replica that served it. The first is inverted, so one replica writes no page. */
  readonly #replicas = new Int32Array(SLOTS);
  /** For each prefix, when it was last served. Seconds on the wire's clock, which after a year of uptime are still good to 2 s. */
  readonly #servedAt = new Float32Array(SLOTS);
  /** For each prefix, the serial number of the last prompt that had it. A prompt gets its number as it is looked up. */
  readonly #lastSerials = new Int32Array(SLOTS);
  /** For each prefix that was the whole of the last prompt that had it, vLLM's count of that prompt's tokens. */
  readonly #tokens = new Int32Array(SLOTS);
  /** The prefixes that were sent lately, served or not. Each has its tag plus its replica, and the serial of the last prompt that had it. */
  readonly #sentTags = new Int32Array(SENT_SLOTS);
  readonly #sentSerials = new Int32Array(SENT_SLOTS);
  readonly #serials = new WeakMap<Chunks, number>();
  #serial = 0;

  constructor(key: PromptKey) {
    this.#key = key;
  }

  /**
   * Prompts with different `scope` share no hash. `states` has the state of the hash at each of the prompt's
   * `fingerprintOffsets`, so that fingerprints need no second pass over the text.
   */
  chunk(body: JsonBody, { strings, bytes }: PromptText, scope: string): { chunks: Chunks; states: number[] } {
    const seed = this.#key.seedOf(scope);
    const offsets = fingerprintOffsets(bytes).reverse();
    const states: number[] = [];
    const [seedA, seedB] = [seed.readInt32LE(0), seed.readInt32LE(4)];
    const chunks: number[] = [];
    const open: OpenChunk = { a: seedA, b: seedB, gear: 0, bytes: 0 };
    let [offset, budget, prefixSlot, prefixTag] = [0, MAX_HASHED_BYTES, seedB, seedA];

    for (const [index, { start, end, message, unescaped }] of strings.entries()) {
      const text = unescaped?.subarray(0, budget) ?? Buffer.concat(body.slice(start, Math.min(end, start + budget)));
      const endsMessage = strings[index + 1]?.message !== message;
      const before = MAX_HASHED_BYTES - budget;
      budget -= text.length;
      for (let at = 0; at < text.length; ) {
        const fingerprintAt = (offsets.at(-1) ?? Number.POSITIVE_INFINITY) - before;
        at = hashToCut(open, this.#key.gearTable, text, at, Math.min(text.length, fingerprintAt));
        const { gear, bytes } = open;
        if (at === fingerprintAt)
          states.push(mix(prefixSlot, open.a), mix(prefixTag, open.b), gear, offsets.pop() as number);
        if (!isCut(gear, bytes) && !(endsMessage && at === (unescaped?.length ?? end - start))) continue;
        const [a, b] = [mix(open.a, gear), mix(open.b, gear)];
        prefixSlot = mix(prefixSlot, a);
        prefixTag = mix(prefixTag, b);
        chunks.push(message, offset, bytes, mix(a, bytes), mix(b, bytes), prefixSlot, prefixTag);
        offset += bytes;
        open.a = seedA;
        open.b = seedB;
        open.gear = open.bytes = 0;
      }
      if (budget === 0) break;
      if (endsMessage) offset = 0;
    }
    return { chunks: new Int32Array(chunks), states };
  }

  lookUp(chunks: Chunks, replica: number): PromptReuse {
    this.#serial = (this.#serial + 1) | 0;
    this.#serials.set(chunks, this.#serial);
    const reuse: PromptReuse = { serial: this.#serial, prefixHere: 0, prefixAnywhere: 0, seen: 0 };
    let [bytes, pendingBytes, pendingFollows] = [0, 0, 0];
    for (let at = 0; at < chunks.length; at += FIELDS) {
      const size = chunks[at + BYTES] as number;
      bytes += size;
      const slot = slotOf(chunks, at + PREFIX);
      const follows = this.#markSent(slot % SENT_SLOTS, (tagOf(chunks, at + PREFIX) + replica) | 0);
      if (follows) [pendingBytes, pendingFollows] = [bytes, follows];
      if (this.#prefixes[slot] === tagOf(chunks, at + PREFIX)) {
        // A match vouches for all before it, even where those slots have been overwritten.
        reuse.seen = reuse.prefixAnywhere = bytes;
        reuse.partsAt = undefined;
        reuse.tokensAnywhere = this.#tokens[slot] || undefined;
        reuse.follows = this.#lastSerials[slot] || undefined;
        if (this.#servedBy(slot) & (1 << replica)) [reuse.prefixHere, reuse.servedAt] = [bytes, this.#servedAt[slot]];
        continue;
      }
      reuse.partsAt ??= { message: chunks[at + MESSAGE] as number, offset: chunks[at + OFFSET_IN_MESSAGE] as number };
      if (this.#contents[slotOf(chunks, at + CONTENT)] === tagOf(chunks, at + CONTENT) >> 16) reuse.seen += size;
    }
    if (pendingBytes > reuse.prefixHere) reuse.pending = { bytes: pendingBytes, follows: pendingFollows };
    return reuse;
  }

  /** Returns the last chunk, for `counted`. */
  remember(chunks: Chunks, replica: number, servedAt: number): Chunks {
    const serial = this.#serials.get(chunks) ?? 0;
    for (let at = 0; at < chunks.length; at += FIELDS) {
      const slot = slotOf(chunks, at + PREFIX);
      const tag = tagOf(chunks, at + PREFIX);
      const replicas = (this.#prefixes[slot] === tag ? this.#servedBy(slot) : 0) | (1 << replica);
      if (replicas !== this.#servedBy(slot)) this.#replicas[slot] = replicas ^ 1;
      this.#prefixes[slot] = tag;
      this.#servedAt[slot] = servedAt;
      this.#lastSerials[slot] = serial;
      this.#tokens[slot] = 0;
      this.#contents[slotOf(chunks, at + CONTENT)] = tagOf(chunks, at + CONTENT) >> 16;
    }
    return chunks.slice(-FIELDS);
  }

  /** vLLM counts a prompt's tokens only at the end of its reply. */
  counted(lastChunk: Chunks, tokens: number): void {
    const slot = slotOf(lastChunk, PREFIX);
    if (this.#prefixes[slot] === tagOf(lastChunk, PREFIX)) this.#tokens[slot] = tokens;
  }

  /** Returns the serial of the last prompt that took this prefix to this replica, or 0. */
  #markSent(slot: number, tag: number): number {
    const earlier = this.#sentTags[slot] === tag ? (this.#sentSerials[slot] as number) : 0;
    this.#sentTags[slot] = tag;
    this.#sentSerials[slot] = this.#serial;
    return earlier;
  }

  #servedBy(slot: number): number {
    return (this.#replicas[slot] ?? 0) ^ 1;
  }
}

/** The states of the hash at the ends of the last messages, from the last. The padding is another state of the first. */
export function messageEndStates(chunks: Chunks): number[] {
  const ends: number[] = [];
  for (let at = chunks.length - FIELDS; at >= 0 && ends.length < MESSAGE_ENDS; at -= FIELDS)
    if (chunks[at + MESSAGE] !== chunks[at + FIELDS + MESSAGE]) ends.push(at);
  return Array.from({ length: MESSAGE_ENDS }, (_, index) => {
    const [at = 0, padding] = index < ends.length ? [ends[index], 0] : [ends[0], index];
    return [chunks[at + PREFIX] as number, tagOf(chunks, at + PREFIX), padding, 0];
  }).flat();
}

/** Returns where it stopped: at the next cut, or at `stop`. The `| 0` keep V8 to integers, which halves the time. */
function hashToCut(open: OpenChunk, table: Int32Array, body: Buffer, start: number, stop: number): number {
  const first = (start - open.bytes) | 0;
  const earliest = (first + MIN_CHUNK_BYTES) | 0;
  const end = Math.min(stop, first + MAX_CHUNK_BYTES) | 0;
  const shift = CUT_SHIFT | 0;
  let a = open.a | 0;
  let b = open.b | 0;
  let gear = open.gear | 0;
  let at = start | 0;
  while (at < end) {
    gear = ((gear << 1) + (table[body[at] as number] as number)) | 0;
    at = (at + 1) | 0;
    // The rolling hash holds each of its last eight bytes in 25 bits or more, so it can stand for them.
    if (((at - first) & 7) === 0) {
      a = Math.imul(a ^ (a >>> 15) ^ gear, 0x85ebca6b);
      b = Math.imul((b ^ (b >>> 13)) + gear, 0xc2b2ae35);
    }
    if (gear >>> shift === 0 && at >= earliest) break;
  }
  open.a = a;
  open.b = b;
  open.gear = gear;
  open.bytes = at - first;
  return at;
}

function isCut(gear: number, bytes: number): boolean {
  return (gear >>> CUT_SHIFT === 0 && bytes >= MIN_CHUNK_BYTES) || bytes === MAX_CHUNK_BYTES;
}

function slotOf(chunks: Chunks, hash: number): number {
  return (chunks[hash] as number) & (SLOTS - 1);
}

function tagOf(chunks: Chunks, hash: number): number {
  return chunks[hash + 1] as number;
}

function mix(state: number, value: number): number {
  const once = Math.imul(Math.imul(state, 0x9e3779b1) ^ value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return twice ^ (twice >>> 16);
}
