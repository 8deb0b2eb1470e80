import { items, type Range, strings } from '../json-walk.ts';
import type { RequestBody } from './request-body.ts';

/** Where a prompt's text lies in the body, in the order that the model reads it. */
export interface PromptText {
  /** Message -1 is what a chat template puts before the messages. */
  pieces: (Range & { message: number })[];
  bytes: number;
  /** Some of the prompt is not text. */
  opaque: boolean;
}

const PREAMBLE = ['tools', 'system', 'instructions'];
const CONVERSATION = ['messages', 'input', 'prompt'];
const MEDIA_KEY = /^(url|data|image_url|file_data|image_embeds)$/;
/** Enough of an image to tell it from another. */
const MEDIA_SAMPLE_BYTES = 64;
/** A few milliseconds of the event loop. A prompt of more has no known size until its usage comes. */
const MAX_STRINGS = 16_000;

export function promptTextOf({ bytes, fields }: RequestBody): PromptText {
  // vLLM adds the earlier turns of a stored response itself.
  const text: PromptText = { pieces: [], bytes: 0, opaque: fields.has('previous_response_id') };
  let budget = MAX_STRINGS;

  const collect = (value: Range, message: number): boolean => {
    let key: Range | undefined;
    for (const string of strings(bytes, value)) {
      if (budget-- === 0) return false;
      let { start, end } = string;
      if (string.isKey) key = string;
      if (string.isKey || end <= start) continue;
      if (key && key.end - key.start < 16 && MEDIA_KEY.test(bytes.toString('latin1', key.start, key.end))) {
        text.opaque = true;
        start = Math.max(start, ((start + end) >> 1) - MEDIA_SAMPLE_BYTES / 2);
        end = Math.min(end, start + MEDIA_SAMPLE_BYTES);
      }
      text.pieces.push({ start, end, message });
      text.bytes += end - start;
    }
    return true;
  };

  const present = (names: string[]): Range[] => names.flatMap((name) => fields.get(name) ?? []);
  for (const value of present(PREAMBLE)) if (!collect(value, -1)) return { ...text, opaque: true };
  let message = 0;
  for (const value of present(CONVERSATION)) {
    for (const item of items(bytes, value)) {
      const before = text.bytes;
      // An item with no text is a token id.
      if (!collect(item, message++) || text.bytes === before) return { ...text, opaque: true };
    }
  }
  return text;
}
