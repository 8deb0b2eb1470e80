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
  withEngineTiming,
} from '@tokenwait/core';
import type { Replica } from './replica.ts';
import { type Ending, outcomeOf } from './reply/outcome.ts';
import { ReplyReader } from './reply/reply-reader.ts';
import type { Chunk, PrefixIndex } from './request/prefix-index.ts';
import { promptTextOf } from './request/prompt-text.ts';
import { countPrompts, describeBody, field, type RequestBody } from './request/request-body.ts';
import type { Route } from './routes.ts';
import { asCount, asName } from './untrusted.ts';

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
  #chunks: Chunk[] | undefined;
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
      this.#request.headersAt = at;
      this.#status = status;
      if (!dialect || status >= 300) return;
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
      'gen_ai.response.id': reply?.id,
      'gen_ai.response.model': reply?.model,
      'gen_ai.response.finish_reasons': reply?.finishes ? reply.finishReasons : undefined,
      'gen_ai.usage.reasoning.output_tokens': reply?.usage.reasoning,
      'tokenwait.first_output': reply?.firstOutput,
      'tokenwait.output_events': streamed ? reply?.outputEvents : undefined,
      'tokenwait.observed': request.unobserved ? 'no' : reply?.skipped && 'partly',
    });

    const record: RequestRecord = {
      ...request,
      ...reply?.marks,
      model: served,
      endedAt,
      outcome,
      inputTokens: reply?.usage.input,
      cachedTokens: reply?.usage.cached,
      outputTokens: reply?.usage.output,
      gaps: reply?.gaps.summary(),
    };
    if (record.firstOutputAt === undefined) {
      // An engine that fails before the first token still sends the opening event.
      if (outcome !== 'ok' && outcome !== 'client_closed') return { ...record, firstTokenAt: undefined };
      if (reply?.skipped) record.unobserved = true;
      // An answer of nothing but its end token.
      if (outcome === 'ok') record.firstTokenAt ??= record.firstEventAt;
    }
    return reply?.timing ? withEngineTiming(record, reply.timing) : record;
  }

  #readPrompt(): void {
    const [body, replica, { dialect }, { prefixes }] = [this.#body, this.#replica, this.#route, this.#observer];
    this.#body = undefined;
    if (!body || !replica || !dialect) return;
    const text = promptTextOf(body);
    const salt = body.fields.get('cache_salt');
    const scope = [
      this.#request.tenant,
      this.#request.model,
      salt && body.bytes.toString('latin1', salt.start, salt.end),
    ];
    this.#chunks = prefixes.chunk(body.bytes, text, JSON.stringify(scope));
    this.#request.prompt = {
      bytes: text.bytes,
      opaque: text.opaque || countPrompts(body, dialect) > 1 || undefined,
      maxTokens: asCount(field(body, 'truncate_prompt_tokens')),
      reuse: prefixes.lookUp(this.#chunks, replica.index),
    };
    this.#observer.emit({ type: 'prompt', key: this.#key, prompt: this.#request.prompt });
  }

  /** Only once it has been computed: the retry of an abandoned request misses no cache. */
  #rememberPrompt(): void {
    if (this.#chunks && this.#replica) this.#observer.prefixes.remember(this.#chunks, this.#replica.index);
    this.#chunks = undefined;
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
