import { type Span, SpanStatusCode } from '@opentelemetry/api';
import {
  ATTR_ERROR_TYPE,
  ATTR_HTTP_RESPONSE_STATUS_CODE,
  ATTR_HTTP_ROUTE,
  ATTR_SERVER_ADDRESS,
  ATTR_SERVER_PORT,
} from '@opentelemetry/semantic-conventions';
import {
  keyOf,
  known,
  type RequestRecord,
  type RequestStart,
  type SpanAttributes,
  type TrackerEvent,
} from '@tokenwait/core';
import type { Replica } from './replica.ts';
import { describeReply, withReply } from './reply/describe-reply.ts';
import { type Ending, outcomeOf } from './reply/outcome.ts';
import { ReplyReader } from './reply/reply-reader.ts';
import type { PrefixIndex } from './request/prefix-index.ts';
import { countPrompts, describeBody, type RequestBody } from './request/request-body.ts';
import { type WatchedPrompt, watchPrompt } from './request/watched-prompt.ts';
import type { Route } from './routes.ts';
import { asName } from './untrusted.ts';

/** What an observation needs of its processor. */
export interface Observer {
  now(): number;
  emit(event: TrackerEvent): void;
  /** Runs `work`, and counts an exception instead of throwing it. Returns whether there was none. */
  guard(work: () => void): boolean;
  prefixes: PrefixIndex;
}

export interface ResponseHead {
  status: number;
  contentType?: string;
  /** False where the bytes that follow are compressed. */
  readable: boolean;
}

/** Follows one request from its first byte to its end. No method throws, and only the first `end` counts. */
export class Observation {
  readonly #observer: Observer;
  readonly #span: Span;
  readonly #route: Route;
  readonly #key: string;
  readonly #request: RequestStart & Pick<RequestRecord, 'headersAt' | 'clientStall' | 'unobserved'>;
  #body: RequestBody | undefined;
  #prompt: WatchedPrompt | undefined;
  #replica: Replica | undefined;
  #status: number | undefined;
  #reply: ReplyReader | undefined;
  #stalledAt: number | undefined;
  #ended = false;

  constructor(observer: Observer, span: Span, route: Route, tenant: string | undefined) {
    const { traceId, spanId } = span.spanContext();
    this.#observer = observer;
    this.#span = span;
    this.#route = route;
    this.#key = keyOf({ traceId, spanId });
    const generates = route.dialect !== undefined;
    this.#request = { traceId, spanId, startedAt: observer.now(), generates, streamed: false, tenant: asName(tenant) };
    this.#set({
      'gen_ai.operation.name': route.operation,
      'gen_ai.provider.name': 'vllm',
      [ATTR_HTTP_ROUTE]: route.path,
    });
  }

  requestBody(body: RequestBody): void {
    this.#step(() => {
      const attributes = describeBody(body);
      this.#set(attributes);
      this.#request.model = attributes['gen_ai.request.model'];
      if (!this.#route.dialect) return;
      this.#body = body;
      this.#request.streamed = attributes['gen_ai.request.stream'] === true;
      this.#request.sequences =
        (attributes['gen_ai.request.choice.count'] || 1) * countPrompts(body, this.#route.dialect);
    });
  }

  /** The request is about to be tried on `replica`. Time until `sent` is ours, not the engine's. */
  routed(replica: Replica): void {
    this.#replica = replica;
    this.#request.replica = replica.name;
  }

  sent(): void {
    this.#step(() => {
      const at = this.#observer.now();
      this.#request.sentAt = at;
      this.#observer.emit({ type: 'sent', key: this.#key, at, request: { ...this.#request } });
      // After the bytes have left, so that reading the prompt delays nothing of this request.
      if (this.#body) setImmediate(() => this.#step(() => this.#readPrompt()));
    });
  }

  responseHead({ status, contentType, readable }: ResponseHead): void {
    this.#step(() => {
      const at = this.#observer.now();
      const { dialect } = this.#route;
      this.#status = status;
      // Only the headers of a success mark the end of tokenizing: after an error, the engine never gets the request.
      if (status >= 300) return;
      this.#request.headersAt = at;
      if (!dialect) return;
      this.#request.streamed = isEventStream(contentType);
      if (readable) this.#reply = new ReplyReader(dialect, this.#request.streamed, this.#replica?.isVllm === true);
      else this.#request.unobserved = true;
      if (this.#request.streamed) this.#observer.emit({ type: 'headers', key: this.#key, at });
    });
  }

  /** `at` lets a caller pass the bytes on first, and still stamp them with their arrival. */
  responseData(chunk: Buffer, at: number = this.#observer.now()): void {
    this.#step(() => {
      if (!this.#reply?.push(chunk, at)) return;
      this.#observer.emit({ type: 'output', key: this.#key, at });
      this.#rememberPrompt();
    });
  }

  /** The client has stopped reading, or started again. */
  clientStalled(stalled: boolean): void {
    this.#step(() => {
      const at = this.#observer.now();
      if (this.#stalledAt !== undefined)
        this.#request.clientStall = (this.#request.clientStall ?? 0) + at - this.#stalledAt;
      if (stalled !== (this.#stalledAt !== undefined))
        this.#observer.emit({ type: 'paused', key: this.#key, paused: stalled });
      this.#stalledAt = stalled ? at : undefined;
    });
  }

  /** Ends the span too. */
  end(ending: Ending): void {
    if (this.#ended) return;
    const endedAt = this.#observer.now();
    this.clientStalled(false);
    if (ending.kind === 'complete') this.#step(() => this.#reply?.finish());
    this.#ended = true;
    this.#observer.guard(() => {
      const record = this.#record(ending, endedAt);
      this.#span.end();
      this.#observer.emit({ type: 'ended', key: this.#key, record });
    });
  }

  #record(ending: Ending, endedAt: number): RequestRecord {
    const [request, reply, replica, status] = [this.#request, this.#reply, this.#replica, this.#status];
    const { streamed, sequences = 1, model } = request;
    const { outcome, errorType } = outcomeOf({ ending, status, streamed, sequences, reply });
    if (outcome === 'ok') this.#rememberPrompt();
    if (model !== undefined && status !== undefined && status < 300) replica?.addModel(model);
    const served = model !== undefined && status !== 404 && replica?.serves(model) ? model : undefined;
    const sentStatus = status ?? ('status' in ending ? ending.status : undefined);

    this.#span.updateName(served === undefined ? this.#route.operation : `${this.#route.operation} ${served}`);
    // By the HTTP conventions, a client's mistake is no error of the server's.
    const clientsFault = sentStatus !== undefined && sentStatus >= 400 && sentStatus < 500;
    if (errorType && !clientsFault) this.#span.setStatus({ code: SpanStatusCode.ERROR });
    this.#set({
      [ATTR_ERROR_TYPE]: errorType,
      [ATTR_HTTP_RESPONSE_STATUS_CODE]: sentStatus,
      [ATTR_SERVER_ADDRESS]: replica?.address.host,
      [ATTR_SERVER_PORT]: replica?.address.port,
      ...(reply && describeReply(reply, streamed)),
      ...(request.unobserved && { 'tokenwait.observed': 'no' }),
    });
    const record: RequestRecord = { ...request, model: served, endedAt, outcome };
    return reply ? withReply(record, reply) : record;
  }

  #readPrompt(): void {
    const [body, replica, { dialect }, { tenant, model }] = [this.#body, this.#replica, this.#route, this.#request];
    this.#body = undefined;
    if (!body || !replica || !dialect) return;
    this.#prompt = watchPrompt(this.#observer.prefixes, body, { dialect, replica: replica.index, tenant, model });
    this.#request.prompt = this.#prompt.prompt;
    this.#observer.emit({ type: 'prompt', key: this.#key, prompt: this.#request.prompt });
  }

  #rememberPrompt(): void {
    if (this.#replica) this.#prompt?.remember(this.#replica.index);
    this.#prompt = undefined;
  }

  #set(attributes: SpanAttributes): void {
    this.#span.setAttributes(known(attributes));
  }

  #step(work: () => void): void {
    if (this.#ended || this.#observer.guard(work)) return;
    // The reader's state is now unknown, and a missing number beats a wrong one.
    this.#reply = undefined;
    this.#request.unobserved = true;
  }
}

export function isEventStream(contentType: string | undefined): boolean {
  return /^\s*text\/event-stream/i.test(contentType ?? '');
}
