import { createHmac, randomBytes, randomFillSync } from 'node:crypto';
import type { PromptReuse } from '@tokenwait/core';
import type { PromptText } from './prompt-text.ts';

/** A stretch of a prompt, cut where its content says, so that an edit moves no cut after it. */
export interface Chunk {
  message: number;
  /** Bytes into its message. */
  offset: number;
  bytes: number;
  content: Hash;
  /** Of everything up to its end. */
  prefix: Hash;
}

type Hash = readonly [slot: number, tag: number];

/** The two hashes of a chunk so far, and the rolling one that says where to cut. */
type OpenChunk = Record<'a' | 'b' | 'gear' | 'bytes', number>;

const [MIN_CHUNK, MAX_CHUNK] = [64, 2048];
/** A cut falls at one byte in 2^8. */
const CUT_SHIFT = 32 - 8;
/** Hashing runs on the event loop. This much is about 250,000 tokens and a few milliseconds. */
const MAX_HASHED_BYTES = 1024 * 1024;
const [KEPT_SEEDS, MAX_KEPT_SCOPE] = [256, 1024];
const SLOTS = 1 << 20;

/**
 * Remembers which prompts were served, in 12 MiB at most and without their text. A new hash overwrites an old one's slot.
 * The key is random for each index, and no hash leaves it.
 */
export class PrefixIndex {
  readonly #key = randomBytes(32);
  readonly #table = randomFillSync(new Int32Array(256));
  readonly #contents = new Int32Array(SLOTS);
  readonly #prefixes = new Int32Array(SLOTS);
  /** For each prefix, a bit for each replica that served it. The first is inverted, so one replica writes no page. */
  readonly #replicas = new Int32Array(SLOTS);
  readonly #seeds = new Map<string, Hash>();

  /** Prompts with different `scope` share no hash. */
  chunk(body: Buffer, { pieces }: PromptText, scope: string): Chunk[] {
    const [seedA, seedB] = this.#seedOf(scope);
    const chunks: Chunk[] = [];
    const open: OpenChunk = { a: seedA, b: seedB, gear: 0, bytes: 0 };
    let [offset, budget] = [0, MAX_HASHED_BYTES];
    let prefix: Hash = [seedB, seedA];

    for (const [index, { start, end, message }] of pieces.entries()) {
      const stop = Math.min(end, start + budget);
      const endsMessage = pieces[index + 1]?.message !== message;
      budget -= stop - start;
      for (let at = start; at < stop; ) {
        at = hashToCut(open, this.#table, body, at, stop);
        const { a, b, gear, bytes } = open;
        if (!isCut(gear, bytes) && !(endsMessage && at === end)) break;
        prefix = [mix(prefix[0], a), mix(prefix[1], b)];
        chunks.push({ message, offset, bytes, content: [mix(a, bytes), mix(b, bytes)], prefix });
        offset += bytes;
        open.a = seedA;
        open.b = seedB;
        open.bytes = 0;
      }
      if (budget === 0) break;
      if (endsMessage) offset = open.gear = 0;
    }
    return chunks;
  }

  lookUp(chunks: readonly Chunk[], replica: number): PromptReuse {
    const reuse: PromptReuse = { prefixHere: 0, prefixAnywhere: 0, seen: 0 };
    let bytes = 0;
    for (const chunk of chunks) {
      bytes += chunk.bytes;
      const slot = slotOf(chunk.prefix);
      if (this.#prefixes[slot] === chunk.prefix[1]) {
        // A match vouches for all before it, even where those slots have been overwritten.
        reuse.seen = reuse.prefixAnywhere = bytes;
        reuse.partsAt = undefined;
        if (this.#servedBy(slot) & (1 << replica)) reuse.prefixHere = bytes;
        continue;
      }
      reuse.partsAt ??= { message: chunk.message, offset: chunk.offset };
      if (this.#contents[slotOf(chunk.content)] === chunk.content[1]) reuse.seen += chunk.bytes;
    }
    return reuse;
  }

  remember(chunks: readonly Chunk[], replica: number): void {
    for (const { content, prefix } of chunks) {
      const slot = slotOf(prefix);
      const others = this.#prefixes[slot] === prefix[1] ? this.#servedBy(slot) : 0;
      const replicas = others | (1 << replica);
      if (replicas !== this.#servedBy(slot)) this.#replicas[slot] = replicas ^ 1;
      this.#prefixes[slot] = prefix[1];
      this.#contents[slotOf(content)] = content[1];
    }
  }

  #servedBy(slot: number): number {
    return (this.#replicas[slot] ?? 0) ^ 1;
  }

  #seedOf(scope: string): Hash {
    const known = this.#seeds.get(scope);
    if (known) return known;
    const digest = createHmac('sha256', this.#key).update(scope).digest();
    const seed = [digest.readInt32LE(0), digest.readInt32LE(4)] as const;
    if (this.#seeds.size === KEPT_SEEDS) this.#seeds.clear();
    if (scope.length <= MAX_KEPT_SCOPE) this.#seeds.set(scope, seed);
    return seed;
  }
}

/** Returns where it stopped: at the next cut, or at `stop`. */
function hashToCut(open: OpenChunk, table: Int32Array, body: Buffer, start: number, stop: number): number {
  let { a, b, gear, bytes } = open;
  let at = start;
  do {
    const random = table[body[at++] as number] as number;
    gear = ((gear << 1) + random) | 0;
    a = Math.imul(a ^ (a >>> 15) ^ random, 0x85ebca6b);
    b = Math.imul((b ^ (b >>> 13)) + random, 0xc2b2ae35);
  } while (!isCut(gear, ++bytes) && at < stop);
  open.a = a;
  open.b = b;
  open.gear = gear;
  open.bytes = bytes;
  return at;
}

function isCut(gear: number, bytes: number): boolean {
  return (gear >>> CUT_SHIFT === 0 && bytes >= MIN_CHUNK) || bytes === MAX_CHUNK;
}

function slotOf([slot]: Hash): number {
  return slot & (SLOTS - 1);
}

function mix(state: number, value: number): number {
  const once = Math.imul(Math.imul(state, 0x9e3779b1) ^ value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return twice ^ (twice >>> 16);
}
