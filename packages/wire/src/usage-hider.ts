import { dataOf, SseFramer } from './sse-framer.ts';
import { asObject, isFilled, parseJson } from './untrusted.ts';

/** vLLM's usage event has some hundred bytes. A much larger event is passed on without being held. */
const MAX_USAGE_BYTES = 64 * 1024;
/** Without its opening quote: a search stops at each byte that could begin a match, and JSON is full of quotes. */
const USAGE_KEY = Buffer.from('usage"');
const HAS_CHOICE = /"choices"\s*:\s*\[\s*\{/;

/** Takes the usage event that we asked for out of a stream. Part of an event is held only while it could be that one. */
export class UsageHider {
  readonly #framer = new SseFramer(MAX_USAGE_BYTES);
  #held: Buffer[] = [];
  #passing = false;
  #hiding: boolean | undefined;
  readonly #onOtherShape: () => void;

  /** `onOtherShape` hears of a usage event that is not one to take out, as where a gateway rewrites the stream. */
  constructor(onOtherShape: () => void = () => {}) {
    this.#onOtherShape = onOtherShape;
  }

  /** Returns the bytes to pass on now. */
  push(chunk: Buffer): Buffer {
    if (this.#framer.isWholeEvents(chunk) && this.#surelyShows(chunk)) return chunk;
    const out: Buffer[] = [];
    let start = 0;
    this.#framer.push(chunk, (frame, end) => {
      if (!frame || !this.#hides(frame)) out.push(...this.#held, chunk.subarray(start, end));
      this.#held = [];
      this.#passing = false;
      start = end;
    });
    if (start < chunk.length) {
      this.#held.push(chunk.subarray(start));
      this.#passing ||= this.#framer.overflowing || HAS_CHOICE.test(Buffer.concat(this.#held).toString('latin1'));
      if (this.#passing) out.push(this.flush());
    }
    return out.length === 1 && out[0] ? out[0] : Buffer.concat(out);
  }

  /** Whatever is still held, for when the stream ends in the middle of an event. */
  flush(): Buffer {
    return Buffer.concat(this.#held.splice(0));
  }

  #surelyShows(bytes: Buffer): boolean {
    return this.#hiding === false || (this.#hiding === true && !bytes.includes(USAGE_KEY));
  }

  #hides(frame: Buffer): boolean {
    if (this.#surelyShows(frame)) return false;
    const event = asObject(parseJson(dataOf(frame)));
    if (!event) return false;
    const hasUsage = asObject(event.usage) !== undefined;
    // Usage on the first chunk means `--enable-force-include-usage`: the client gets the event without us too.
    this.#hiding ??= !(hasUsage && isFilled(event.choices));
    if (!hasUsage) return false;
    const hides = Array.isArray(event.choices) && event.choices.length === 0 && !HAS_CHOICE.test(frame.toString());
    // llama.cpp moves its `timings` to the usage event.
    if (!hides || 'timings' in event) this.#onOtherShape();
    return hides;
  }
}

/**
 * Whether a stream begins as only vLLM's do, from 0.10.2 on: with `prompt_token_ids`, on a chat event or beside a
 * completion's `stop_reason`. SGLang has that key on its choices, but no `stop_reason`.
 */
export function beginsAsVllm(firstRead: Buffer): boolean {
  const event = asObject(parseJson(dataOf(firstRead.subarray(0, firstRead.indexOf('\n\n') + 1)))) ?? {};
  const choice = asObject(Array.isArray(event.choices) ? event.choices[0] : undefined) ?? {};
  return 'prompt_token_ids' in event || ('prompt_token_ids' in choice && 'stop_reason' in choice);
}
