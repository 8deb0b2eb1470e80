/** Keys whose string says only that there is output, whatever it holds. */
const TEXT_KEY = /"(?:content|text|reasoning|reasoning_content|thinking|arguments|partial_json)": ?"(?!")/;
const [QUOTE, BACKSLASH] = [0x22, 0x5c];
const SHORT_ESCAPES = [...Buffer.from('"\\/bfnrt')];
const NONE = new Uint8Array(0);
const MAX_BYTES = 1024;
/** Where events differ in more than their text, as with logprobs, learning from each would be wasted. */
const MAX_LESSONS = 8;

/** Nearly every event of a stream is the one before it with other text. Seeing that costs a tenth of parsing it. */
export class Repeats<Meaning> {
  /** Its text lies from `#start` to `#end`. */
  #event: Uint8Array = NONE;
  #start = 0;
  #end = 0;
  #meaning: Meaning | undefined;
  #lessons = 0;

  /** `frame` is one well-formed event. */
  learn(frame: Buffer, meaning: Meaning): void {
    if (frame.length > MAX_BYTES || this.#lessons++ >= MAX_LESSONS) return;
    const event = frame.toString('latin1');
    const key = /^data:.*\r?\n\r?\n$|^event:.*\r?\ndata:.*\r?\n\r?\n$/.test(event) && TEXT_KEY.exec(event);
    if (!key) return;
    // A copy, since the read may be large, or its buffer used again.
    this.#event = new Uint8Array(frame);
    this.#start = key.index + key[0].length;
    this.#end = textEnd(frame, this.#start);
    this.#meaning = meaning;
  }

  /** What the learned event meant, if `bytes` are that event but for its text. */
  meaningOf(bytes: Buffer): Meaning | undefined {
    if (this.#meaning === undefined || bytes.length > MAX_BYTES) return undefined;
    const event = this.#event;
    const start = this.#start;
    const end = this.#end + bytes.length - event.length;
    if (end <= start || !matches(bytes, 0, event, 0, start)) return undefined;
    return textEnd(bytes, start) === end && matches(bytes, end, event, this.#end, event.length)
      ? this.#meaning
      : undefined;
  }
}

/** In JavaScript, since the calls into Node and V8 cost more than this. */
function matches(bytes: Buffer, at: number, event: Uint8Array, from: number, to: number): boolean {
  for (let index = from; index < to; index++) if (bytes[at + index - from] !== event[index]) return false;
  return true;
}

/** Where the valid content of a JSON string ends. */
function textEnd(bytes: Buffer, start: number): number {
  let at = start;
  while (at < bytes.length) {
    const byte = bytes[at] as number;
    if (byte === QUOTE || byte < 0x20) break;
    const length = byte === BACKSLASH ? escapeLength(bytes, at) : 1;
    if (length === 0) break;
    at += length;
  }
  return at;
}

function escapeLength(bytes: Buffer, at: number): number {
  if (SHORT_ESCAPES.includes(bytes[at + 1] as number)) return 2;
  return /^u[\da-fA-F]{4}/.test(bytes.toString('latin1', at + 1, at + 6)) ? 6 : 0;
}
