// Finds, by their fingerprints, the requests that began like one which only another replica had served.
import {
  FINGERPRINT_BYTES,
  type Fingerprints,
  fingerprintOffsets,
  parseFingerprints,
  type RequestRow,
} from '@tokenwait/core';

export interface PrefixMatch {
  row: RequestRow;
  fingerprints: Fingerprints;
  /** The latest request that was served the longest of its prefixes. */
  earlier: RequestRow;
  /** The length of that prefix, and whether it is the whole of the earlier prompt. */
  bytes: number;
  isWhole: boolean;
}

/**
 * As in a sidecar's own index, a new hash overwrites an old one's slot. So time and memory (32 MiB) are bounded, and a
 * prefix is forgotten some 200,000 requests after its last use, by when most KV caches have lost it too.
 */
const SLOTS = 2 ** 22;
/** A multiple of this is added to a hash to give each replica its own slot for it. 2^40 over the golden ratio. */
const REPLICA_STRIDE = 0x9e3779b97f;

/** Which row was last served each prefix. */
class ServedPrefixes {
  readonly #tags = new Int32Array(SLOTS);
  readonly #rows = new Int32Array(SLOTS);

  enter(hash: number, row: number): void {
    this.#tags[hash % SLOTS] = tagOf(hash);
    this.#rows[hash % SLOTS] = row;
  }

  rowOf(hash: number): number | undefined {
    return this.#tags[hash % SLOTS] === tagOf(hash) ? this.#rows[hash % SLOTS] : undefined;
  }
}

/** Not zero, which is what an empty slot has. */
const tagOf = (hash: number): number => (Math.floor(hash / SLOTS) + 1) | 0;

/**
 * Plays the requests, which all have fingerprints, in time order. Each looks its prefixes up as it arrives, and enters
 * them at its first token.
 */
export function* prefixMatches(rows: readonly RequestRow[]): Generator<PrefixMatch> {
  const served = new ServedPrefixes();
  const strides = new Map<string | undefined, number>();
  const fingerprintsOf = (row: RequestRow): Fingerprints => parseFingerprints(row.fingerprints) as Fingerprints;
  const earlierWith = (hash: number | undefined): RequestRow | undefined =>
    hash === undefined ? undefined : rows[served.rowOf(hash) ?? -1];

  for (const event of eventsInOrder(rows)) {
    const row = rows[event >> 1] as RequestRow;
    const stride = strides.get(row.replica) ?? (strides.size + 1) * REPLICA_STRIDE;
    strides.set(row.replica, stride);
    const fingerprints = fingerprintsOf(row);
    const [hashes, ends] = [numbersIn(fingerprints.hashes), numbersIn(fingerprints.messageEnds)];
    if (event & 1) {
      for (const hash of hashes) served.enter(hash + stride, event >> 1);
      for (const hash of [...hashes, ...ends.slice(0, 1)]) served.enter(hash, event >> 1);
      continue;
    }

    const index = hashes.findLastIndex((hash) => served.rowOf(hash) !== undefined);
    const [sharer, previousTurn] = [
      earlierWith(hashes[index]),
      earlierWith(ends.find((hash) => served.rowOf(hash) !== undefined)),
    ];
    const { promptBytes, knownBytes } = fingerprints;
    const [provenBytes = 0, nextBytes = promptBytes] = sharer ? fingerprintOffsets(promptBytes).slice(index) : [];
    const turnBytes = previousTurn ? fingerprintsOf(previousTurn).promptBytes : 0;
    if (Math.max(provenBytes, turnBytes) <= knownBytes) continue;
    if (previousTurn && turnBytes >= provenBytes) {
      if (previousTurn.replica !== row.replica)
        yield { row, fingerprints, earlier: previousTurn, bytes: turnBytes, isWhole: true };
    } else if (sharer && sharer.replica !== row.replica && !earlierWith((hashes[index] as number) + stride)) {
      // The two part somewhere before the next fingerprint. If the earlier prompt ends there, it is taken to be a prefix.
      const sharerBytes = fingerprintsOf(sharer).promptBytes;
      const isWhole = sharerBytes <= nextBytes;
      if (sharerBytes >= provenBytes)
        yield { row, fingerprints, earlier: sharer, bytes: isWhole ? sharerBytes : provenBytes, isWhole };
    }
  }
}

function numbersIn(hashes = ''): number[] {
  const [bytes, numbers] = [Buffer.from(hashes, 'base64url'), [] as number[]];
  for (let at = 0; at + FINGERPRINT_BYTES <= bytes.length; at += FINGERPRINT_BYTES)
    numbers.push(bytes.readUIntBE(at, FINGERPRINT_BYTES));
  return numbers;
}

/** Twice a row's index is its arrival, and one more is the moment that its prompt had been computed, if it ever was. */
function eventsInOrder(rows: readonly RequestRow[]): Int32Array {
  const times = new Float64Array(2 * rows.length);
  rows.forEach(({ startMs, ttft, duration, outcome }, index) => {
    times[2 * index] = startMs;
    times[2 * index + 1] = startMs + 1000 * (ttft ?? (outcome === 'ok' ? duration : Number.POSITIVE_INFINITY));
  });
  const events = new Int32Array(times.length).map((_, event) => event);
  events.sort((a, b) => (times[a] as number) - (times[b] as number) || a - b);
  return events.subarray(0, events.findLastIndex((event) => Number.isFinite(times[event])) + 1);
}
