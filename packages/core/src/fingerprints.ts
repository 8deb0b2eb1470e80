// The format of `tokenwait.prompt.fingerprints`, by which a reader of many sidecars' spans finds the prefixes that they
// have in common. A fingerprint is a keyed hash of a prompt's text up to one offset. The offsets follow from the length
// of the prompt alone, so they need not be stored, and say nothing of its messages.

export interface Fingerprints {
  /** Differs between keys, and does not give the key away. */
  keyId: string;
  /** The length of the prompt's text. */
  promptBytes: number;
  /** The longest prefix that the writer itself had seen served, and has therefore judged already. */
  knownBytes: number;
  /** One hash for each of `fingerprintOffsets(promptBytes)`, joined, in base64url. */
  hashes: string;
  /**
   * Likewise for the ends of its last messages, the prompt's own end first. An earlier turn of a conversation ended at one
   * of them, which the offsets can miss where a long message follows. Absent where the prompt was too long to hash whole.
   */
  messageEnds?: string;
}

/** Against the four million hashes that a reader remembers, about one in 250,000 has a false match. */
export const FINGERPRINT_BYTES = 5;
/** About 250,000 tokens, and a few milliseconds of hashing, which in the library is on the application's thread. */
export const MAX_HASHED_BYTES = 1024 * 1024;
/** Those of four tool results, the answer that asked for them, and the turn before. Always as many, to hide their number. */
export const MESSAGE_ENDS = 6;
/** About 128 tokens. A shorter prefix is not reported as a cache miss. */
const MIN_OFFSET_BYTES = 512;
/** About two of vLLM's KV blocks, which are what it caches. */
const FINEST_SPACING_BYTES = 128;
/** With four, a gap between two offsets is at most half as long as the text after it. */
const OFFSETS_AT_EACH_SPACING = 4;

/**
 * In ascending order, and 46 at most. Two prompts are compared at the offsets that both have, and they mostly part near
 * a start (a system prompt, and then anything) or near an end (a history that has grown, or one document with another
 * question). So offsets are dense at both ends: at every power of two and halfway between, and at the last few multiples
 * of every power of two. Any offset of a prompt is then also an offset of every shorter prompt that reaches it, which is
 * how an earlier turn of a conversation is found.
 */
export function fingerprintOffsets(promptBytes: number): number[] {
  const end = Math.min(promptBytes, MAX_HASHED_BYTES);
  const offsets = new Set<number>();
  for (let spacing = FINEST_SPACING_BYTES; spacing <= end; spacing *= 2) {
    const last = end - (end % spacing);
    offsets.add(2 * spacing).add(3 * spacing);
    for (let back = 0; back < OFFSETS_AT_EACH_SPACING; back++) offsets.add(last - back * spacing);
  }
  return [...offsets].filter((offset) => offset >= MIN_OFFSET_BYTES && offset <= end).sort((a, b) => a - b);
}

/** The first field is the version of the format. */
export function formatFingerprints({ keyId, promptBytes, knownBytes, hashes, messageEnds }: Fingerprints): string {
  return `1.${keyId}.${promptBytes}.${knownBytes}.${hashes}${messageEnds ? `.${messageEnds}` : ''}`;
}

/** Nothing for another version, or for text that is not in the format. */
export function parseFingerprints(text = ''): Fingerprints | undefined {
  const [, keyId, promptBytes, knownBytes, hashes, messageEnds] =
    /^1\.(\w{8})\.(\d{1,10})\.(\d{1,10})\.([\w-]+)(?:\.([\w-]+))?$/.exec(text) ?? [];
  if (!keyId || !hashes) return undefined;
  return { keyId, promptBytes: Number(promptBytes), knownBytes: Number(knownBytes), hashes, messageEnds };
}
