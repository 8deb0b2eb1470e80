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
  readonly #bytes: Uint8Array;
  readonly #textStart: number;
  readonly #textEnd: number;

  private constructor(frame: Buffer, textStart: number) {
    // A copy, since the read may be large, or its buffer used again.
    this.#bytes = new Uint8Array(frame);
    this.#textStart = textStart;
    this.#textEnd = frame.indexOf(QUOTE, textStart);
  }

  /** `frame` is one well-formed event. */
  static of(frame: Buffer): EventTemplate | undefined {
    const head = UP_TO_TEXT.exec(frame.toString('latin1'));
    return head ? new EventTemplate(frame, head[0].length) : undefined;
  }

  /** How many characters of text `frame` has, if it is this event but for its text. Otherwise 0. */
  textLengthOf(frame: Buffer): number {
    const template = this.#bytes;
    const shift = frame.length - template.length;
    for (let at = 0; at < this.#textStart; at++) if (frame[at] !== template[at]) return 0;
    for (let at = this.#textEnd; at < template.length; at++) if (frame[at + shift] !== template[at]) return 0;
    const textEnd = this.#textEnd + shift;
    let characters = 0;
    for (let at = this.#textStart; at < textEnd; at++) {
      const byte = frame[at] as number;
      if (byte === QUOTE || byte < SPACE) return 0;
      if (byte === BACKSLASH && (++at === textEnd || !SHORT_ESCAPES.has(frame[at] as number))) return 0;
      // In UTF-8, the bytes that continue a character begin with the bits 10.
      if (byte >> 6 !== 0b10) characters++;
    }
    return characters;
  }
}
