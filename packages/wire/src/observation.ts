import type { Readable } from 'node:stream';
import { askForUsage, hasDigest } from './ask-for-usage.ts';
import type { Guard } from './guard.ts';
import { JsonBody } from './json-body.ts';
import type { LagWatch } from './lag-watch.ts';
import type { Ending, RequestStarted, WireMessage } from './messages.ts';
import { isEventStream } from './sse-framer.ts';
import { watchNodeStream, watchWebStream } from './streams.ts';
import { beginsAsVllm, UsageHider } from './usage-hider.ts';

/** What an observation needs of its wire. */
export interface Outlet {
  send(message: WireMessage): void;
  now(): number;
  guard: Guard;
  lag: LagWatch;
}

/** @internal What is known of whether a server's answer to the edit can be undone, and what its replies add to that. */
export interface EditedServer {
  readonly canUndoEdit: boolean | undefined;
  showed(canUndoEdit: boolean): void;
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

/** Scanning this much JSON takes a millisecond or two, after which other streams get a turn of the event loop. */
const BYTES_PER_TURN = 256 * 1024;
const NOTHING = Buffer.alloc(0);

/**
 * Follows one request from its first byte to its end. It makes the one edit, which is to ask for the usage event and to
 * hide it again, and hands all else on unread. No method throws, and only the first `end` counts.
 */
export class Observation {
  /** @internal Where the request goes. */
  server: EditedServer | undefined;
  /** @internal Whether the body that was sent is the edited one. */
  askedForUsage = false;
  readonly #outlet: Outlet;
  readonly #id: number;
  readonly #startedAt: number;
  /** Only these two APIs have `stream_options`. The others always report usage. */
  readonly #canAskForUsage: boolean;
  /** Whether the pipeline has a use for the reply's bytes. */
  #wantsReply: boolean;
  #identifiesServer = false;
  #hider: UsageHider | undefined;
  #stalled = false;
  #ended = false;

  /** @internal */
  constructor(outlet: Outlet, id: number, request: RequestStarted) {
    const { dialect } = request.route;
    this.#outlet = outlet;
    this.#id = id;
    this.#startedAt = outlet.now();
    this.#canAskForUsage = dialect === 'chat' || dialect === 'completions';
    this.#wantsReply = dialect !== undefined;
    this.#send(() => ({ type: 'start', id, at: this.#startedAt, epochMs: Date.now(), request }));
  }

  /** Returns the body to send: `given` itself, unless the usage event had to be asked for. */
  requestBody<Body extends Uint8Array | string>(given: Body, options: BodyOptions = {}): Body | Buffer {
    const body = new JsonBody();
    const edited = this.#readPiece(body, given) && this.#handOver(body, options);
    return edited ? Buffer.concat(edited) : given;
  }

  /** As `requestBody`, for a body in pieces. A large one is read over many turns, so no stream stalls. */
  requestPieces(pieces: Buffer[], options: BodyOptions, onRead: (body: Buffer[], edited: boolean) => void): void {
    const body = new JsonBody();
    const readFrom = (first: number, offset: number): void => {
      const turnEnd = body.length + BYTES_PER_TURN;
      for (let index = first, from = offset; index < pieces.length; index++, from = 0) {
        const part = (pieces[index] as Buffer).subarray(from, from + turnEnd - body.length);
        if (!this.#readPiece(body, part)) return void onRead(pieces, false);
        if (body.length === turnEnd) return void setImmediate(readFrom, index, from + part.length);
      }
      const edited = this.#handOver(body, options);
      onRead(edited ?? pieces, edited !== undefined);
    };
    readFrom(0, 0);
  }

  /** @internal For the proxy, which holds the body itself, and hands on each piece as it arrives. */
  requestData(bytes: Buffer): void {
    this.#send((id, at) => ({ type: 'request_data', id, at, bytes }));
  }

  /** @internal The body is whole. Returns its pieces, if they were edited. */
  requestEnd(body: JsonBody, options: BodyOptions): Buffer[] | undefined {
    let edited: Buffer[] | undefined;
    this.#send((id, at) => {
      const mayEdit = this.#canAskForUsage && options.injectUsage && this.server?.canUndoEdit !== false;
      if (mayEdit && !hasDigest(options.headers)) edited = askForUsage(body);
      const rank = String(options.headers?.['x-data-parallel-rank']);
      const priority = String(options.headers?.['x-vllm-priority']);
      return {
        type: 'request_end',
        id,
        at,
        rank: /^\d{1,4}$/.test(rank) ? Number(rank) : undefined,
        priority: /^[+-]?\d{1,15}$/.test(priority) ? Number(priority) : undefined,
      };
    });
    this.askedForUsage = edited !== undefined;
    return edited;
  }

  /**
   * The request is about to be tried on `replica`. Time until `sent` is ours, not the engine's. `rank` is the value of an
   * `X-data-parallel-rank` header that is added only now.
   */
  routed(replica: { name: string }, rank?: number): void {
    this.server = (replica as { server?: EditedServer } | undefined)?.server;
    this.#send((id, at) => ({ type: 'routed', id, at, replica: replica.name, rank }));
  }

  /** @internal For the proxy, which chooses between the two bodies only once it has chosen the server. */
  attempted(server: EditedServer, edited: boolean): void {
    this.server = server;
    this.askedForUsage = edited;
  }

  /** The request is being written. Call it again for each new attempt. */
  sent(): void {
    this.#send((id, at) => ({ type: 'sent', id, at }));
  }

  responseHead(head: ResponseHead): void {
    this.#outlet.guard.run(() => {
      const { status, compressed } = head;
      const streamed = isEventStream(head.contentType);
      const { server } = this;
      if (this.askedForUsage && streamed && !compressed) this.#hider = new UsageHider(() => server?.showed(false));
      this.#identifiesServer = streamed && server !== undefined && server.canUndoEdit === undefined;
      this.#send((id, at) => ({ type: 'response_head', id, at, status, streamed }));
      if (compressed && status < 300) this.#giveUpOnReply();
    });
  }

  /** Passes a reply's body on, with backpressure, and ends the observation with it. Cancelling reaches `body`. */
  responseStream(body: ReadableStream<Uint8Array>): ReadableStream<Uint8Array>;
  responseStream(body: Readable): Readable;
  responseStream(body: ReadableStream<Uint8Array> | Readable): ReadableStream<Uint8Array> | Readable {
    let watched = body;
    const watching = this.#outlet.guard.run(() => {
      watched = 'getReader' in body ? watchWebStream(this, body) : watchNodeStream(this, body);
    });
    if (!watching) {
      this.#giveUpOnReply();
      this.end();
    }
    return watched;
  }

  /** For those who move the bytes themselves. Returns what to pass on now: `chunk`, less a hidden usage event. */
  responseData(chunk: Uint8Array): Uint8Array {
    // This runs for every token, so it makes no closure.
    try {
      const bytes = bufferOf(chunk);
      if (this.#wantsReply && !this.#ended) {
        const at = this.#outlet.now();
        this.#outlet.send({ type: 'response_data', id: this.#id, at, bytes, lateBy: this.#outlet.lag.lateBy(at) });
      }
      if (this.#identifiesServer) this.#identifyServer(bytes);
      return this.#hider ? this.#hider.push(bytes) : chunk;
    } catch (error) {
      this.#outlet.guard.caught(error);
      this.#giveUpOnReply();
      return chunk;
    }
  }

  /** What `responseData` has held back, to pass on when the reply stops. */
  responseRest(): Uint8Array {
    return this.#hider?.flush() ?? NOTHING;
  }

  /** The client has stopped reading, or started again. */
  clientStalled(stalled: boolean): void {
    if (stalled !== this.#stalled) this.#send((id, at) => ({ type: 'backpressure', id, at, stalled }));
    this.#stalled = stalled;
  }

  end(ending?: Ending): void {
    this.clientStalled(false);
    this.#send((id, at) => {
      this.#ended = true;
      const lags = this.#outlet.lag.since(this.#startedAt, at);
      return { type: 'end', id, at, ending: ending ?? { kind: 'complete' }, lags };
    });
  }

  /** Returns whether the piece could be read. */
  #readPiece(body: JsonBody, piece: Uint8Array | string): boolean {
    return this.#outlet.guard.run(() => body.push(bufferOf(piece)));
  }

  #handOver(body: JsonBody, options: BodyOptions): Buffer[] | undefined {
    this.#send((id, at) => ({ type: 'request_body', id, at, body }));
    return this.requestEnd(body, options);
  }

  #identifyServer(firstRead: Buffer): void {
    this.#identifiesServer = false;
    if (beginsAsVllm(firstRead)) this.server?.showed(true);
  }

  #giveUpOnReply(): void {
    if (this.#wantsReply) this.#send((id, at) => ({ type: 'unreadable', id, at }));
    this.#wantsReply = false;
  }

  #send(message: (id: number, at: number) => WireMessage): void {
    const outlet = this.#outlet;
    if (!this.#ended) outlet.guard.run(() => outlet.send(message(this.#id, outlet.now())));
  }
}

function bufferOf(data: Uint8Array | string): Buffer {
  if (Buffer.isBuffer(data)) return data;
  return typeof data === 'string' ? Buffer.from(data) : Buffer.from(data.buffer, data.byteOffset, data.byteLength);
}
