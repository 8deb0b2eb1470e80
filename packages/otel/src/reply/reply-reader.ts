import type { EngineTiming, RequestRecord } from '@tokenwait/core';
import { documentStart, members, parseAt, parseJson } from '../json-walk.ts';
import type { Dialect } from '../routes.ts';
import { asObject } from '../untrusted.ts';
import { type Facts, factsOf, type OutputKind, type Usage } from './dialects.ts';
import { Gaps } from './gaps.ts';
import { Repeats } from './repeats.ts';
import { dataOf, SseFramer } from './sse-framer.ts';

const MAX_EVENT_BYTES = 1024 * 1024;
const MAX_REPLY_BYTES = 8 * 1024 * 1024;
const MAX_FINISH_REASONS = 128;

type Marks = Pick<RequestRecord, 'firstEventAt' | 'firstTokenAt' | 'firstOutputAt' | 'firstAnswerAt' | 'lastTokenAt'>;

/** Reads one reply as it passes, and keeps only times, counts and codes. */
export class ReplyReader {
  readonly marks: Marks = {};
  readonly usage: Usage = {};
  readonly finishReasons: string[] = [];
  readonly gaps = new Gaps();
  id: string | undefined;
  model: string | undefined;
  timing: EngineTiming | undefined;
  error: Facts['error'];
  firstOutput: OutputKind | undefined;
  outputEvents = 0;
  finishes = 0;
  sawDone = false;
  /** The last read was one whole event, which differed from an earlier one in its text alone. */
  repeated = false;
  /** Why some of the reply was not read. */
  skipped: 'oversized' | 'malformed' | undefined;

  readonly #dialect: Dialect;
  readonly #serverIsVllm: boolean;
  readonly #framer: SseFramer | undefined;
  readonly #repeats = new Repeats<Facts>();
  #body: Buffer[] = [];
  #bodyBytes = 0;

  constructor(dialect: Dialect, streamed: boolean, serverIsVllm: boolean) {
    this.#dialect = dialect;
    this.#serverIsVllm = serverIsVllm;
    this.#framer = streamed ? new SseFramer(MAX_EVENT_BYTES) : undefined;
  }

  /** Returns whether the read held a token. */
  push(chunk: Buffer, at: number): boolean {
    if (!this.#framer) {
      this.#bodyBytes += chunk.length;
      if (this.#bodyBytes <= MAX_REPLY_BYTES) this.#body.push(chunk);
      else [this.#body, this.skipped] = [[], 'oversized'];
      return false;
    }
    const repeat = this.#framer.betweenEvents ? this.#repeats.meaningOf(chunk) : undefined;
    this.repeated = repeat !== undefined;
    return repeat ? this.#mark(repeat, at) : this.#readEvents(this.#framer, chunk, at);
  }

  /** The upstream's reply is complete. */
  finish(): void {
    if (this.#framer || this.skipped) return;
    const bytes = Buffer.concat(this.#body.splice(0));
    const fields = members(bytes, documentStart(bytes));
    if (!fields) this.skipped = 'malformed';
    // Field by field, so that a long answer is passed over and its usage is still read.
    const reply = [...(fields ?? [])].map(([name, range]) => [name, parseAt(bytes, range, MAX_EVENT_BYTES)]);
    this.#keep(factsOf(this.#dialect, Object.fromEntries(reply)));
  }

  #readEvents(framer: SseFramer, chunk: Buffer, at: number): boolean {
    let heldToken = false;
    framer.push(chunk, (frame) => {
      if (frame) heldToken = this.#readEvent(frame, at) || heldToken;
      else this.skipped = 'oversized';
    });
    if (framer.overflowing) this.skipped = 'oversized';
    return heldToken;
  }

  #readEvent(frame: Buffer, at: number): boolean {
    const repeat = this.#repeats.meaningOf(frame);
    if (repeat) return this.#mark(repeat, at);
    const data = dataOf(frame);
    if (data === '[DONE]') this.sawDone = true;
    if (data === '' || data === '[DONE]') return false;
    const event = asObject(parseJson(data));
    if (!event) {
      this.skipped ??= 'malformed';
      return false;
    }
    const facts = factsOf(this.#dialect, event);
    this.#keep(facts);
    if (!facts.generated) return false;
    const { output, fromVllm, finishReasons = [], usage = {} } = facts;
    const onlyOutput =
      output && finishReasons.length === 0 && Object.values(usage).every((count) => count === undefined);
    if (onlyOutput) this.#repeats.learn(frame, { output, fromVllm });
    return this.#mark(facts, at);
  }

  /** Returns whether the event held a token. */
  #mark({ output, fromVllm }: Facts, at: number): boolean {
    const { marks } = this;
    // An event too large to read may have been the first of any kind.
    const missedNone = this.skipped !== 'oversized';
    if (missedNone) marks.firstEventAt ??= at;
    // vLLM sends its opening event with the first token, which a parser may then hold back. Others send it at once.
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

  #keep({ id, model, timing, error, usage, finishReasons = [] }: Facts): void {
    this.id ??= id;
    this.model ??= model;
    this.timing ??= timing;
    this.error ??= error;
    for (const name in usage)
      this.usage[name as keyof Usage] = usage[name as keyof Usage] ?? this.usage[name as keyof Usage];
    for (const reason of finishReasons) if (this.finishes++ < MAX_FINISH_REASONS) this.finishReasons.push(reason);
  }
}
