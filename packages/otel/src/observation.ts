import type { Readable } from 'node:stream';
import {
  keyOf,
  known,
  type RequestRecord,
  type RequestStart,
  recordOf,
  type SpanAttributes,
  type TrackerEvent,
} from '@tokenwait/core';
import { surveyed, TURN_BYTES } from './json-survey.ts';
import type { LagWatch } from './lag-watch.ts';
import type { Replica } from './replica.ts';
import { describeReply, withReply } from './reply/describe-reply.ts';
import { type Ending, outcomeOf } from './reply/outcome.ts';
import { ReplyReader } from './reply/reply-reader.ts';
import { UsageHider } from './reply/usage-hider.ts';
import { askForUsage, hasDigest } from './request/ask-for-usage.ts';
import type { PrefixIndex } from './request/prefix-index.ts';
import { countPrompts, describeBody, indexBody, type RequestBody } from './request/request-body.ts';
import { type WatchedPrompt, watchPrompt } from './request/watched-prompt.ts';
import type { Route } from './routes.ts';
import { watchNodeStream, watchWebStream } from './streams.ts';
import { asName } from './untrusted.ts';

/** What an observation needs of its processor. */
export interface Observer {
  now(): number;
  emit(event: TrackerEvent): void;
  /** Runs `work`, and counts an exception instead of throwing it. Returns whether there was none. */
  guard(work: () => void): boolean;
  /** Counts an exception, for code that runs too often to make a closure for `guard`. */
  caught(error: unknown): void;
  lag: LagWatch;
  prefixes: PrefixIndex;
}

/** What the wire says of a request's span. It is kept apart from the span, which may have ended, or not be recording. */
export interface Description {
  name: string;
  failed: boolean;
  attributes: SpanAttributes;
}

export interface BodyOptions {
  /** Asks for a stream's usage event, which holds vLLM's timings, and hides it from a client that did not ask. */
  injectUsage?: boolean;
  /** The request's, by lower-case name. A body that a digest header vouches for is never edited. */
  headers?: Record<string, unknown>;
}

export interface ResponseHead {
  status: number;
  contentType?: string | null;
  /** The bytes that follow are still compressed, so they are passed on unread. */
  compressed?: boolean;
}

const NOTHING = Buffer.alloc(0);

/** Follows one request from its first byte to its end. No method throws, and only the first `end` counts. */
export class Observation {
  readonly #observer: Observer;
  readonly #onEnd: (description: Description) => void;
  readonly #attributes: SpanAttributes = {};
  readonly #route: Route;
  readonly #key: string;
  readonly #request: RequestStart & Pick<RequestRecord, 'headersAt' | 'clientStall' | 'unobserved'>;
  #body: RequestBody | undefined;
  #prompt: WatchedPrompt | undefined;
  #replica: Replica | undefined;
  #status: number | undefined;
  #reply: ReplyReader | undefined;
  #askedForUsage = false;
  #hider: UsageHider | undefined;
  #stalledAt: number | undefined;
  #ended = false;

  /** @internal */
  constructor(
    observer: Observer,
    route: Route,
    { traceId, spanId, tenant }: Pick<RequestStart, 'traceId' | 'spanId' | 'tenant'>,
    onEnd: (description: Description) => void,
  ) {
    this.#observer = observer;
    this.#onEnd = onEnd;
    this.#route = route;
    this.#key = keyOf({ traceId, spanId });
    const generates = route.dialect !== undefined;
    this.#request = { traceId, spanId, startedAt: observer.now(), generates, streamed: false, tenant: asName(tenant) };
    this.#set({
      'gen_ai.operation.name': route.operation,
      'gen_ai.provider.name': 'vllm',
      'http.route': route.path,
    });
  }

  /** Returns the body to send: `given` itself, unless the usage event had to be asked for. */
  requestBody<Body extends Uint8Array | string>(given: Body, options: BodyOptions = {}): Body | Buffer {
    const edited = this.#readBody(given, options);
    return edited ? Buffer.concat(edited) : given;
  }

  /** As `requestBody`, for a body in pieces. A large one is read over many turns, so no stream stalls. */
  requestPieces(pieces: Buffer[], options: BodyOptions, onRead: (body: Buffer[], edited: boolean) => void): void {
    const read = (bytes: Buffer): void => {
      const edited = this.#readBody(bytes, options);
      onRead(edited ?? [bytes], edited !== undefined);
    };
    if (pieces.reduce((total, piece) => total + piece.length, 0) <= TURN_BYTES) read(Buffer.concat(pieces));
    else surveyed(pieces).then(read, () => onRead(pieces, false));
  }

  #readBody(given: Uint8Array | string, options: BodyOptions): Buffer[] | undefined {
    let edited: Buffer[] | undefined;
    this.#step(() => {
      const bytes = bufferOf(given);
      this.#set({ 'http.request.body.size': bytes.length });
      const body = indexBody(bytes);
      if (!body) return;
      const attributes = describeBody(body);
      this.#set(attributes);
      this.#request.model = attributes['gen_ai.request.model'];
      if (!this.#route.dialect) return;
      this.#body = body;
      this.#request.streamed = attributes['gen_ai.request.stream'] === true;
      this.#request.sequences =
        (attributes['gen_ai.request.choice.count'] || 1) * countPrompts(body, this.#route.dialect);
      const hasOption = this.#route.dialect === 'chat' || this.#route.dialect === 'completions';
      edited = hasOption && options.injectUsage && !hasDigest(options.headers) ? askForUsage(body) : undefined;
    });
    this.#askedForUsage = edited !== undefined;
    return edited;
  }

  /** The request is about to be tried on `replica`. Time until `sent` is ours, not the engine's. */
  routed(replica: Replica): void {
    this.#step(() => {
      this.#request.replica = replica.name;
      this.#replica = replica;
    });
  }

  /** The request is being written. Call it again for each new attempt. */
  sent(): void {
    this.#step(() => {
      const at = this.#observer.now();
      this.#request.sentAt = at;
      this.#observer.emit({ type: 'sent', key: this.#key, at, request: { ...this.#request } });
      // After the bytes have left, so that reading the prompt delays nothing of this request.
      if (this.#body) setImmediate(() => this.#step(() => this.#readPrompt()));
    });
  }

  responseHead(head: ResponseHead): void {
    this.#observer.guard(() => {
      if (this.#askedForUsage && !head.compressed && isEventStream(head.contentType)) this.#hider = new UsageHider();
    });
    this.#step(() => {
      const at = this.#observer.now();
      const { status, contentType, compressed } = head;
      const { dialect } = this.#route;
      this.#status = status;
      // Only the headers of a success mark the end of tokenizing: after an error, the engine never gets the request.
      if (status >= 300) return;
      this.#request.headersAt = at;
      if (!dialect) return;
      this.#request.streamed = isEventStream(contentType);
      if (!compressed) this.#reply = new ReplyReader(dialect, this.#request.streamed, this.#replica?.isVllm === true);
      else this.#request.unobserved = true;
      if (this.#request.streamed) this.#observer.emit({ type: 'headers', key: this.#key, at });
    });
  }

  /** Passes a reply's body on, at its reader's pace, and ends the observation with it. Cancelling reaches `body`. */
  responseStream(body: ReadableStream<Uint8Array>): ReadableStream<Uint8Array>;
  responseStream(body: Readable): Readable;
  responseStream(body: ReadableStream<Uint8Array> | Readable): ReadableStream<Uint8Array> | Readable {
    let watched = body;
    const watching = this.#observer.guard(() => {
      watched = 'getReader' in body ? watchWebStream(this, body) : watchNodeStream(this, body);
    });
    if (!watching) {
      this.#lose();
      this.end({ kind: 'complete' });
    }
    return watched;
  }

  /** For those who move the bytes themselves. Returns what to pass on now: `chunk`, less a hidden usage event. */
  responseData(chunk: Uint8Array): Uint8Array {
    try {
      if (!this.#ended) this.#readChunk(chunk);
    } catch (error) {
      this.#observer.caught(error);
      this.#lose();
    }
    // A repeat is one whole event, and has output.
    if (!this.#hider || (this.#reply?.repeated && !this.#ended)) return chunk;
    try {
      return this.#hider.push(bufferOf(chunk));
    } catch (error) {
      this.#observer.caught(error);
      return chunk;
    }
  }

  #readChunk(chunk: Uint8Array): void {
    const at = this.#observer.now();
    if (!this.#reply?.push(bufferOf(chunk), at)) return;
    this.#observer.emit({ type: 'output', key: this.#key, at, lateBy: this.#observer.lag.lateBy(at) });
    if (this.#prompt) this.#rememberPrompt();
  }

  /** What `responseData` has held back, to pass on when the reply stops. */
  responseRest(): Uint8Array {
    return this.#hider?.flush() ?? NOTHING;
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

  end(ending: Ending = { kind: 'complete' }): void {
    if (this.#ended) return;
    const endedAt = this.#observer.now();
    this.clientStalled(false);
    if (ending?.kind === 'complete') this.#step(() => this.#reply?.finish());
    this.#ended = true;
    this.#observer.guard(() => {
      const record = this.#record(ending ?? { kind: 'complete' }, endedAt);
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

    // By the HTTP conventions, a client's mistake is no error of the server's.
    const clientsFault = sentStatus !== undefined && sentStatus >= 400 && sentStatus < 500;
    this.#set({
      'error.type': errorType,
      'http.response.status_code': sentStatus,
      'server.address': replica?.address.host,
      'server.port': replica?.address.port,
    });
    if (reply) this.#set(describeReply(reply, streamed));
    if (request.unobserved) this.#set({ 'tokenwait.observed': 'no' });
    const name = served === undefined ? this.#route.operation : `${this.#route.operation} ${served}`;
    this.#observer.guard(() =>
      this.#onEnd({ name, failed: !!errorType && !clientsFault, attributes: this.#attributes }),
    );
    const lags = this.#observer.lag.since(request.startedAt, endedAt);
    const record: RequestRecord = recordOf(request, { model: served, endedAt, outcome, lags });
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
    known(attributes, this.#attributes);
  }

  #step(work: () => void): void {
    if (!this.#ended && !this.#observer.guard(work)) this.#lose();
  }

  /** The reader's state is now unknown, and a missing number beats a wrong one. */
  #lose(): void {
    this.#reply = undefined;
    this.#request.unobserved = true;
  }
}

function bufferOf(data: Uint8Array | string): Buffer {
  if (Buffer.isBuffer(data)) return data;
  return typeof data === 'string' ? Buffer.from(data) : Buffer.from(data.buffer, data.byteOffset, data.byteLength);
}

function isEventStream(contentType: ResponseHead['contentType']): boolean {
  return /^\s*text\/event-stream/i.test(contentType ?? '');
}
