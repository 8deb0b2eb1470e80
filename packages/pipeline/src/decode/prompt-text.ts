import { type ByteRange, type JsonKind, JsonScanner } from '@tokenwait/core';
import { type Dialect, type JsonBody, parseJson } from '@tokenwait/wire';

/** `unescaped` stands for its bytes, where those have escapes that JSON does not need. */
type PromptString = ByteRange & { unescaped?: Buffer };

/** The text of a prompt that reaches the engine, in the order in which the model reads it. */
export interface PromptText {
  /** Where each string lies in the body. Message -1 is what a chat template puts before the messages. */
  strings: (PromptString & { message: number })[];
  bytes: number;
  /** Some of the prompt is not text, so its size in tokens cannot be told from its bytes. */
  opaque: boolean;
}

/** vLLM accepts a field of another API, and ignores it. */
const FIELDS: Record<Dialect, { preamble: string[]; conversation: string }> = {
  chat: { preamble: ['tools'], conversation: 'messages' },
  completions: { preamble: [], conversation: 'prompt' },
  responses: { preamble: ['tools', 'instructions'], conversation: 'input' },
  messages: { preamble: ['tools', 'system'], conversation: 'messages' },
};
/** The depths of the keys of a message or tool, and of those of a part of a message's content. */
const ITEM_DEPTH = 2;
const PART_DEPTH = 4;
/**
 * These never reach the engine. Clients move `cache_control` on with every turn, and `data` in a part is that of redacted
 * thinking. See `_convert_block` in vllm/entrypoints/anthropic/serving.py.
 */
const IGNORED_IN_ITEM = new Set(['type', 'cache_control', 'id', 'status', 'encrypted_content', 'annotations']);
const IGNORED_IN_PART = new Set(['type', 'cache_control', 'signature', 'data', 'citations', 'annotations', 'logprobs']);
/** With its opening quote. vLLM drops a system block that begins so, since it differs in every request. */
const BILLING_HEADER = '"x-anthropic-billing-header';
const MEDIA_KEYS = new Set(['url', 'data', 'image_url', 'file_data', 'image_embeds']);
const MAX_KEY_BYTES = '"encrypted_content"'.length;
const SCOPE_FIELDS = ['cache_salt', 'chat_template', 'chat_template_kwargs', 'reasoning_effort', 'documents'];
const MAX_SCOPE_BYTES = 64 * 1024;
/** Enough of an image to tell it from another. */
const MEDIA_SAMPLE_BYTES = 64;
// These bound the time that a prompt takes, which in the library is the application's. A prompt of more strings has no
// known size until its usage comes. Of a longer field, about half a million tokens, the rest is taken to be text.
const MAX_STRINGS = 16_000;
const MAX_SCANNED_BYTES = 2 * 2 ** 20;
/** A scan can stop only between two pushes. */
const BYTES_PER_PUSH = 16 * 1024;
const MAX_PROMPTS = 4096;

export function promptTextOf(body: JsonBody, dialect: Dialect): PromptText {
  // vLLM adds the earlier turns of a stored response itself.
  const text: PromptText = { strings: [], bytes: 0, opaque: Boolean(body.get('previous_response_id')) };
  const { preamble, conversation } = FIELDS[dialect];
  let stringsLeft = MAX_STRINGS;
  let messages = 0;

  for (const name of [...preamble, conversation]) {
    const isPreamble = name !== conversation;
    let [firstOfMessage, hasString, key, role] = [text.strings.length, false, '', ''];
    /** While a value that never reaches the engine is being passed: its depth. */
    let ignoredAt: number | undefined;
    const whole = scanField(body, name, (kind, range, endsItem, depth) => {
      hasString ||= kind === 'string';
      if (ignoredAt !== undefined) {
        if (depth === ignoredAt) ignoredAt = undefined;
      } else if (kind === 'key') {
        key = range.end - range.start <= MAX_KEY_BYTES ? body.text(range).slice(1, -1) : '';
        // A tool's schema reaches the engine whole, whatever its keys are called.
        if (
          depth === ITEM_DEPTH
            ? IGNORED_IN_ITEM.has(key)
            : depth === PART_DEPTH && !isPreamble && IGNORED_IN_PART.has(key)
        )
          ignoredAt = depth;
      } else if (kind === 'string' && range.end - range.start > 2) {
        const isRole = key === 'role' && depth === ITEM_DEPTH;
        if (isRole) role = body.text(range);
        const inSystem = dialect === 'messages' && (name === 'system' ? depth > 0 : role === '"system"');
        if (!(inSystem && isBillingHeader(body, range))) {
          const isMedia = MEDIA_KEYS.has(key);
          const string = {
            ...(isMedia ? sampleOf(range) : contentOf(body, range)),
            message: isPreamble ? -1 : messages,
          };
          // A chat template writes the role first, wherever the client put it.
          text.strings.splice(isRole ? firstOfMessage : text.strings.length, 0, string);
          text.bytes += string.unescaped?.length ?? string.end - string.start;
          text.opaque ||= isMedia;
        }
      }
      if (endsItem && !isPreamble) {
        // An item with no text is a token id.
        if (!hasString) return false;
        [messages, firstOfMessage, hasString, key, role] = [messages + 1, text.strings.length, false, '', ''];
      }
      return (kind !== 'key' && kind !== 'string') || --stringsLeft > 0;
    });
    if (!whole) return { ...text, opaque: true };
  }
  return text;
}

/**
 * What else decides whether two prompts can share KV blocks: vLLM shares none between salts, and the other fields go into
 * the chat template, which may put them anywhere. To vLLM, a null field is no field.
 */
export function scopeOf(body: JsonBody): string[] {
  const [salt = 'null', ...others] = SCOPE_FIELDS.map((name) => {
    const range = body.fields.get(name);
    return range ? body.text({ start: range.start, end: Math.min(range.end, range.start + MAX_SCOPE_BYTES) }) : 'null';
  });
  return others.every((text) => text === 'null') ? [salt] : [salt, ...others];
}

function isBillingHeader(body: JsonBody, { start }: ByteRange): boolean {
  return body.text({ start, end: start + BILLING_HEADER.length }) === BILLING_HEADER;
}

function sampleOf({ start, end }: ByteRange): PromptString {
  const from = Math.max(start + 1, Math.floor((start + end - MEDIA_SAMPLE_BYTES) / 2));
  return { start: from, end: Math.min(end - 1, from + MEDIA_SAMPLE_BYTES) };
}

/** Python escapes all that is not ASCII, Go `<` and PHP `/`, so one text has many spellings. This gives them all one. */
function contentOf(body: JsonBody, range: ByteRange): PromptString {
  const content = { start: range.start + 1, end: range.end - 1 };
  if (range.end - range.start > MAX_SCANNED_BYTES) return content;
  const bytes = Buffer.concat(body.slice(range.start, range.end));
  const value = bytes.includes('\\u') || bytes.includes('\\/') ? parseJson(bytes.toString()) : undefined;
  return typeof value === 'string'
    ? { ...content, unescaped: Buffer.from(JSON.stringify(value).slice(1, -1)) }
    : content;
}

/** A completions request can hold a list of prompts. A list of numbers is one prompt, as token ids. */
export function countPrompts(body: JsonBody): number {
  let count = 0;
  scanField(body, 'prompt', (kind, _range, endsItem) => !endsItem || (kind !== 'scalar' && ++count < MAX_PROMPTS));
  return count || 1;
}

/**
 * Gives `visit` each key and value in a top-level field, for as long as it returns true. An item is a member of the
 * field's list, or else the field's whole value. Returns whether it got to the end.
 */
function scanField(
  body: JsonBody,
  name: string,
  visit: (kind: JsonKind, range: ByteRange, endsItem: boolean, depth: number) => boolean,
): boolean {
  const field = body.fields.get(name);
  if (!field) return true;
  const first = body.text({ start: field.start, end: field.start + 1 });
  if (first !== '[' && first !== '{') return visit(first === '"' ? 'string' : 'scalar', field, true, 0);

  let [going, visitedTo] = [true, field.start];
  const scanner = new JsonScanner((kind, start, end, depth) => {
    visitedTo = field.start + end;
    going &&= visit(kind, { start: field.start + start, end: visitedTo }, depth === (first === '[' ? 1 : 0), depth);
  });
  const stop = Math.min(field.end, field.start + MAX_SCANNED_BYTES);
  for (let at = field.start; going && at < stop; at += BYTES_PER_PUSH)
    for (const piece of body.slice(at, Math.min(stop, at + BYTES_PER_PUSH))) scanner.push(piece);
  return going && (stop === field.end || visit('string', { start: visitedTo, end: field.end }, true, 0));
}
