/** Keys whose string says only that there is output, whatever it holds. */
const TEXT_KEY = /"(?:content|text|reasoning|reasoning_content|thinking|arguments|partial_json)": ?"(?!")/;
const STRING_CONTENT = /(?:[ !#-[\]-\xff]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})+/y;
const MAX_BYTES = 1024;
/** Where events differ in more than their text, as with logprobs, learning from each would be wasted. */
const MAX_LESSONS = 8;

/** Nearly every event of a stream is the one before it with other text. Seeing that costs a tenth of parsing it. */
export class Repeats<Meaning> {
  #before = '';
  #after = '';
  #meaning: Meaning | undefined;
  #lessons = 0;

  /** `frame` is one well-formed event. */
  learn(frame: Buffer, meaning: Meaning): void {
    if (frame.length > MAX_BYTES || this.#lessons++ >= MAX_LESSONS) return;
    const event = frame.toString('latin1');
    const key = /^data:.*\r?\n\r?\n$|^event:.*\r?\ndata:.*\r?\n\r?\n$/.test(event) && TEXT_KEY.exec(event);
    if (!key) return;
    const start = key.index + key[0].length;
    this.#before = event.slice(0, start);
    this.#after = event.slice(textEnd(event, start));
    this.#meaning = meaning;
  }

  /** What the learned event meant, if `bytes` are that event but for its text. */
  meaningOf(bytes: Buffer): Meaning | undefined {
    if (this.#meaning === undefined || bytes.length > MAX_BYTES) return undefined;
    const event = bytes.toString('latin1');
    const start = this.#before.length;
    // Not `startsWith`, which V8 runs a character at a time.
    if (event.slice(0, start) !== this.#before) return undefined;
    const end = textEnd(event, start);
    return end > start && event.slice(end) === this.#after ? this.#meaning : undefined;
  }
}

function textEnd(event: string, start: number): number {
  STRING_CONTENT.lastIndex = start;
  return STRING_CONTENT.test(event) ? STRING_CONTENT.lastIndex : start;
}
