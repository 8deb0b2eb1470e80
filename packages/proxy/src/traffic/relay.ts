import type { ServerResponse } from 'node:http';
import type { Transform } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import { isEventStream, type Observation } from '@tokenwait/wire';
import type { ChunkTaker } from './chunk-fast-path.ts';
import type { ErrorCode } from './errors.ts';
import { nextHop } from './headers.ts';
import { IdleWatch } from './idle-watch.ts';
import type { ReplyHead } from './send.ts';

export interface RelayOptions {
  observation: Observation | undefined;
  askedForUsage: boolean;
  idleTimeoutMs: number;
  /** Added to the upstream's. */
  ownHeaders: Record<string, string>;
  onFailure(code: ErrorCode): void;
}

const INFLATERS = new Map<string, () => Transform>([
  ['gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
]);
/** For a client to read what came before the reply broke off. */
const LINGER_MS = 30_000;
/** Each resume lets in another read of 64 KiB. If we paused again before taking that much, reads would pile up. */
const BACKLOG_BYTES = 128 * 1024;

/** Passes one reply to the client, each read at once. A client that does not read pauses the upstream (backpressure). */
export class Relay implements ChunkTaker {
  readonly #response: ServerResponse;
  readonly #observation: Observation | undefined;
  readonly #upstream: ReplyHead['flow'];
  readonly #inflater: Transform | undefined;
  readonly #hasLength: boolean;
  readonly #idle: IdleWatch;
  #stalled = false;

  constructor(response: ServerResponse, head: ReplyHead, options: RelayOptions) {
    this.#response = response;
    this.#observation = options.observation;
    this.#upstream = head.flow;
    const contentType = head.header('content-type');
    const encoding = head.header('content-encoding')?.toLowerCase() ?? 'identity';
    const streamed = isEventStream(contentType);
    const hides = options.askedForUsage && streamed;
    // We ask for no compression. If it comes anyway, our usage event can only be taken out of the inflated stream.
    const inflater = hides ? INFLATERS.get(encoding)?.() : undefined;
    const readable = encoding === 'identity' || inflater !== undefined;
    this.#inflater = inflater;
    this.#hasLength = !(hides && readable) && head.header('content-length') !== undefined;
    inflater?.on('data', (chunk: Buffer) => this.#deliver(chunk));
    inflater?.on('drain', () => head.flow.resume());
    inflater?.on('error', () => options.onFailure('upstream_failed'));

    const changes: Record<string, string | undefined> = { ...options.ownHeaders };
    if (hides && readable) changes['content-length'] = undefined;
    if (inflater) changes['content-encoding'] = undefined;
    if (streamed) {
      changes['x-accel-buffering'] = 'no';
      if (!head.header('cache-control')) changes['cache-control'] = 'no-cache';
    }
    // A redirect to the upstream's own address would make the client bypass the proxy.
    const [location, base] = [head.header('location'), head.upstream.replica.url.origin + head.upstream.basePath];
    if (location?.startsWith(`${base}/`)) changes.location = location.slice(base.length).replace(/^[/\\]+/, '/');

    options.observation?.responseHead({ status: head.status, contentType, compressed: !readable });
    // undici decodes the reason phrase as UTF-8, and Node throws on what that can give.
    const reason = /^[ -~]+$/.test(head.statusText ?? '') ? head.statusText : undefined;
    response.writeHead(head.status, reason, nextHop(head.raw, changes));
    // Not `flushHeaders`, which writes them as UTF-8 and so alters bytes above 127.
    response.write('', 'latin1');
    this.#idle = new IdleWatch(options.idleTimeoutMs, () => options.onFailure('idle_timeout'));
  }

  get paused(): boolean {
    return this.#stalled || this.#inflater?.writableNeedDrain === true;
  }

  push(data: Buffer, framed?: Buffer): void {
    if (!this.#stalled) this.#idle.moved();
    if (!this.#inflater) this.#deliver(data, framed);
    else if (!this.#inflater.write(data) && this.#inflater.writableLength > BACKLOG_BYTES) this.#upstream.pause();
  }

  end(onEnded: () => void): void {
    const finish = (): void => {
      this.#response.end(this.#observation?.responseRest());
      onEnded();
    };
    if (this.#inflater) this.#inflater.once('end', finish).end();
    else finish();
  }

  /** Delivers what came, and then breaks the connection, so that the client cannot take the reply for whole. */
  breakOff(): void {
    const [response, socket] = [this.#response, this.#response.socket];
    if (!socket) return void response.destroy();
    socket.setTimeout(LINGER_MS, () => socket.destroy());
    // Without a length or chunks, as in HTTP/1.0, only a reset differs from an ordinary end.
    const close = (): unknown =>
      response.chunkedEncoding || this.#hasLength ? socket.destroy() : socket.resetAndDestroy();
    response.write(this.#observation?.responseRest() ?? '', close);
  }

  dispose(): void {
    this.#idle.stop();
    this.#inflater?.destroy();
  }

  #deliver(data: Buffer, framed?: Buffer): void {
    const bytes = this.#observation?.responseData(data) ?? data;
    const response = this.#response;
    const isBehind = response.writableLength > 0;
    if (bytes.length === 0 || (framed && bytes === data && !isBehind && this.#writeFramed(framed))) return;
    // A chunk from Node's pool would hold its whole slab while it waits.
    const hasRoom = response.write(framed && isBehind ? new Uint8Array(bytes) : bytes);
    if (!hasRoom && response.writableLength > BACKLOG_BYTES && !this.#stalled) this.#waitForClient();
  }

  /** `response.write` would frame the chunk again, as four writes. But only it can ask for a `drain`. */
  #writeFramed(framed: Buffer): boolean {
    const { socket, chunkedEncoding } = this.#response;
    if (!chunkedEncoding || !socket?.writable || framed.length >= socket.writableHighWaterMark) return false;
    socket.write(framed);
    return true;
  }

  #waitForClient(): void {
    const flow = this.#inflater ?? this.#upstream;
    flow.pause();
    this.#stalled = true;
    this.#observation?.clientStalled(true);
    this.#response.once('drain', () => {
      this.#stalled = false;
      this.#idle.moved();
      this.#observation?.clientStalled(false);
      flow.resume();
    });
  }
}
