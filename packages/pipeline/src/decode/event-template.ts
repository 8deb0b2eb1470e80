const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const SPACE = 0x20;
/** After a backslash, each stands for one character (RFC 8259, section 7). */
const SHORT_ESCAPES = new Set(Buffer.from('"\\/bfnrt'));
/** One event of one line of data, up to the start of its text. These keys say that there is output, whatever they hold. */
const UP_TO_TEXT =
  /^(?:event:.*\r?\n)?data:.*?"(?:content|text|reasoning|reasoning_content|thinking)": ?"(?=[^"\\]+".*\r?\n\r?\n$)/;

/**
 * Nearly every event of a stream is the one before it with other text. Comparing its bytes costs a tenth of parsing
 * them, which would otherwise be a third of all that the pipeline does. Text with a `\u` escape is left to the parser.
 */
export class EventTemplate {
  /** The bytes before the text, and those after it. */
  readonly #head: Buffer;
  readonly #tail: Buffer;

  private constructor(frame: Buffer, textStart: number) {
    // A copy, since the read may be large, or its buffer used again.
    const bytes = Buffer.from(frame);
    this.#head = bytes.subarray(0, textStart);
    this.#tail = bytes.subarray(bytes.indexOf(QUOTE, textStart));
  }

  /** `frame` is one well-formed event. */
  static of(frame: Buffer): EventTemplate | undefined {
    const head = UP_TO_TEXT.exec(frame.toString('latin1'));
    return head ? new EventTemplate(frame, head[0].length) : undefined;
  }

  /** How many characters of text `frame` has, if it is this event but for its text. Otherwise 0. */
  textLengthOf(frame: Buffer): number {
    const textStart = this.#head.length;
    const textEnd = frame.length - this.#tail.length;
    if (textEnd <= textStart || this.#head.compare(frame, 0, textStart) || this.#tail.compare(frame, textEnd)) return 0;
    let characters = 0;
    for (let at = textStart; at < textEnd; at++) {
      const byte = frame[at] as number;
      if (byte === QUOTE || byte < SPACE) return 0;
      if (byte === BACKSLASH && (++at === textEnd || !SHORT_ESCAPES.has(frame[at] as number))) return 0;
      // In UTF-8, the bytes that continue a character begin with the bits 10.
      if (byte >> 6 !== 0b10) characters++;
    }
    return characters;
  }
}
