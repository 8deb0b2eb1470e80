import type { EngineTiming, RequestRecord } from '@tokenwait/core';
import { asObject, type Dialect, dataOf, JsonBody, parseJson, SseFramer } from '@tokenwait/wire';
import { type Facts, type OutputKind, readError, type Usage } from './dialects/facts.ts';
import { factsOf } from './dialects/index.ts';
import { EventTemplate } from './event-template.ts';
import { Gaps } from './gaps.ts';

// These bound what one reply can make us hold. Only logprobs or echoed prompts come near them.
const MAX_EVENT_BYTES = 1024 * 1024;
const MAX_REPLY_BYTES = 8 * 1024 * 1024;
const MAX_FINISH_REASONS = 128;
/** Where events differ in more than their text, as with logprobs, making a template of each would be wasted. */
const MAX_TEMPLATES = 8;
/** An event with one token has about 250 bytes. */
const MAX_TEMPLATE_BYTES = 1024;

type Marks = Pick<RequestRecord, 'firstEventAt' | 'firstTokenAt' | 'firstOutputAt' | 'firstAnswerAt' | 'lastTokenAt'>;

/** How much output one read held. */
type Output = Pick<Facts, 'tokens' | 'textLength'>;

/** Reads one reply as it passes, and keeps only times, counts and codes. */
export class ReplyReader {
  readonly marks: Marks = {};
  readonly usage: Usage = {};
  readonly finishReasons: string[] = [];
  readonly gaps = new Gaps();
  id: string | undefined;
  model: string | undefined;
  timing: EngineTiming | undefined;
  mayHideFirstToken = false;
  acceptanceLength: number | undefined;
  fingerprint: string | undefined;
  error: Facts['error'];
  firstOutput: OutputKind | undefined;
  outputEvents = 0;
  finishes = 0;
  sawDone = false;
  /** Why some of the reply was not read. */
  skipped: 'oversized' | 'malformed' | undefined;

  readonly #dialect: Dialect;
  readonly #serverIsVllm: boolean;
  readonly #framer: SseFramer | undefined;
  /** An unstreamed reply, until it is whole or too large. */
  #body: JsonBody | undefined;
  /** An earlier event that held nothing but output, and what it said. */
  #repeated: { template: EventTemplate; facts: Facts } | undefined;
  #templates = 0;

  constructor(dialect: Dialect, streamed: boolean, serverIsVllm: boolean) {
    this.#dialect = dialect;
    this.#serverIsVllm = serverIsVllm;
    if (streamed) this.#framer = new SseFramer(MAX_EVENT_BYTES);
    else this.#body = new JsonBody();
  }

  /** Returns something only if the read held a token. */
  push(chunk: Buffer, at: number): Output | undefined {
    if (!this.#framer) return void this.#hold(chunk);
    const repeated = this.#framer.isWholeEvents(chunk) ? this.#repeated : undefined;
    const textLength = repeated?.template.textLengthOf(chunk);
    if (repeated && textLength) return this.#mark(repeated.facts, at) ? { tokens: undefined, textLength } : undefined;
    let output: Output | undefined;
    this.#framer.push(chunk, (frame) => {
      if (!frame) this.skipped = 'oversized';
      const facts = frame && this.#readEvent(frame);
      if (!facts?.generated || !this.#mark(facts, at)) return;
      output = { tokens: plus(output?.tokens, facts.tokens), textLength: plus(output?.textLength, facts.textLength) };
    });
    if (this.#framer.overflowing) this.skipped = 'oversized';
    return output;
  }

  /** The upstream's reply is complete. */
  finish(): void {
    const body = this.#body;
    if (!body) return;
    this.#body = undefined;
    if (body.start === undefined) this.skipped = 'malformed';
    // Field by field, so that a long answer is passed over and its usage is still read.
    const fields = [...body.fields.keys()].map((name) => [name, body.get(name, MAX_EVENT_BYTES)]);
    this.#keep(factsOf(this.#dialect, Object.fromEntries(fields)));
  }

  #hold(chunk: Buffer): void {
    if ((this.#body?.length ?? 0) + chunk.length > MAX_REPLY_BYTES)
      [this.#body, this.skipped] = [undefined, 'oversized'];
    // A copy, since the caller may use its buffer again.
    this.#body?.push(Buffer.from(chunk));
  }

  #readEvent(frame: Buffer): Facts | undefined {
    const data = dataOf(frame);
    if (data === '[DONE]') this.sawDone = true;
    if (data === '') this.error ??= errorWithoutData(frame.toString());
    if (data === '' || data === '[DONE]') return undefined;
    const event = asObject(parseJson(data));
    if (!event) this.skipped ??= 'malformed';
    const facts = event && factsOf(this.#dialect, event);
    if (!facts) return undefined;
    this.#keep(facts);
    const counts = [facts.tokens, ...Object.values(facts.usage ?? {})];
    const onlyText = facts.textLength && !facts.finishReasons?.length && counts.every((count) => count === undefined);
    if (onlyText && frame.length <= MAX_TEMPLATE_BYTES && this.#templates < MAX_TEMPLATES) {
      const template = EventTemplate.of(frame);
      if (template) [this.#repeated, this.#templates] = [{ template, facts }, this.#templates + 1];
    }
    return facts;
  }

  /** Notes the first and last times of each kind. Returns whether tokens have begun to come. */
  #mark({ output, fromVllm }: Facts, at: number): boolean {
    const { marks } = this;
    // An event too large to read may have been the first of any kind.
    const missedNone = this.skipped !== 'oversized';
    if (missedNone) marks.firstEventAt ??= at;
    // vLLM sends its opening event with the first token, whose text a tool or reasoning parser may then hold back.
    // Other servers send that event at once, so there it is no token.
    const holdsToken = output || fromVllm || (this.#serverIsVllm && this.#dialect !== 'chat');
    if (holdsToken && missedNone) marks.firstTokenAt ??= at;
    const begun = marks.firstTokenAt !== undefined;
    if (!output) return begun;
    if (marks.lastTokenAt !== undefined && at > marks.lastTokenAt) this.gaps.add(at - marks.lastTokenAt);
    marks.lastTokenAt = at;
    if (missedNone) {
      marks.firstOutputAt ??= at;
      if (output === 'text') marks.firstAnswerAt ??= at;
      this.firstOutput ??= output;
    }
    this.outputEvents++;
    return begun;
  }

  #keep(facts: Facts): void {
    const { id, model, timing, acceptanceLength, fingerprint, error, usage, finishReasons = [] } = facts;
    this.mayHideFirstToken ||= facts.mayHideFirstToken === true;
    this.id ??= id;
    this.model ??= model;
    this.timing ??= timing;
    this.acceptanceLength ??= acceptanceLength;
    this.fingerprint ??= fingerprint;
    this.error ??= error;
    for (const name in usage)
      this.usage[name as keyof Usage] = usage[name as keyof Usage] ?? this.usage[name as keyof Usage];
    for (const reason of finishReasons) if (this.finishes++ < MAX_FINISH_REASONS) this.finishReasons.push(reason);
  }
}

/** Older releases of llama.cpp put an error in a field named `error`, and of Dynamo in a comment under `event: error`. */
function errorWithoutData(frame: string): Facts['error'] {
  const found = /^(?:error:(.*)|event: ?error\s*)$/m.exec(frame);
  return found ? readError(asObject(parseJson(found[1] ?? '')) ?? {}) : undefined;
}

/** Unknown only where both are. */
function plus(a: number | undefined, b: number | undefined): number | undefined {
  return a === undefined ? b : a + (b ?? 0);
}
