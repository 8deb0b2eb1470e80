import type { Duplex, Readable } from 'node:stream';
import type { Dispatcher } from 'undici';
import type { ChunkTaker } from './chunk-fast-path.ts';
import { type ErrorCode, errorCodeOf } from './errors.ts';
import type { RawHeaders } from './headers.ts';
import { Upload } from './upload.ts';
import type { Connection, Rotation, Upstream } from './upstream.ts';

export interface Outgoing {
  method: string;
  target: string;
  headers: RawHeaders;
  /** One that is in pieces gets its `Content-Length` here. */
  body?: Buffer[] | Upload;
  /** The same, asking for the usage event. It goes only to an upstream whose answer to that we can undo. */
  editedBody?: Buffer[];
  upgrade?: string;
}

/** One buffer is undici's quick way to send a body, but it keeps that until the reply ends. So only a small one is joined. */
const MAX_JOINED_BYTES = 8 * 1024;
/**
 * A socket that the upstream had closed before we wrote fails within a round trip. This much more allows for a busy event
 * loop at either end. One that fails later may have died under the request, which must then not run twice.
 */
const DEAD_SOCKET_MARGIN_MS = 50;

export interface ReplyHead {
  status: number;
  statusText?: string;
  raw: RawHeaders;
  header(name: string): string | undefined;
  upstream: Upstream;
  flow: { pause(): void; resume(): void };
}

export interface SendListener {
  /** Returns any headers that only this upstream is to get. */
  onAttempt?(upstream: Upstream, edited: boolean): RawHeaders | undefined;
  onSent?(): void;
  /** Returns what takes the body. */
  onHead(head: ReplyHead): ChunkTaker;
  onUpgrade?(headers: RawHeaders, socket: Duplex): void;
  onEnd(): void;
  onFailure(code: ErrorCode): void;
}

/**
 * Sends a request to the next upstream that accepts a connection. Once written, it is sent again only once, and only
 * where a reused socket was already dead, or the request changes nothing. Returns a function that cancels it.
 */
export function send(rotation: Rotation, outgoing: Outgoing, listener: SendListener): () => void {
  // The callbacks below must not refer to `outgoing`, which would keep its body in memory until the reply ends.
  let { body, editedBody } = outgoing;
  const { method, target, headers: commonHeaders, upgrade } = outgoing;
  const tried = new Set<Upstream>();
  let current: Connection | undefined;
  let retried = false;

  const attempt = (upstream: Upstream, connection: Connection): void => {
    let readBefore: number | undefined;
    let writtenAtMs = 0;
    let bodiless = false;
    let chunked = false;
    let taker: ChunkTaker | undefined;
    current = connection;
    tried.add(upstream);
    const edited = editedBody !== undefined && upstream.server.canUndoEdit === true;
    const added = listener.onAttempt?.(upstream, edited) ?? [];
    const content = contentOf(edited ? editedBody : body);
    const headers = [...commonHeaders, ...content.headers, ...added];
    connection.client.dispatch(
      { method, path: upstream.basePath + target, headers, upgrade, body: content.body },
      {
        onRequestStart() {
          readBefore = connection.socket?.bytesRead ?? 0;
          writtenAtMs = performance.now();
          connection.uses++;
          listener.onSent?.();
        },
        onRequestUpgrade(controller, _status, _headers, socket) {
          current = undefined;
          listener.onUpgrade?.(rawOf(controller), socket);
        },
        onResponseStart(controller, status, parsed, statusText) {
          if (status < 200) return;
          body = editedBody = undefined;
          bodiless = status === 204 || status === 304;
          const header = (name: string): string | undefined => parsed[name]?.toString();
          chunked = header('transfer-encoding')?.toLowerCase() === 'chunked';
          taker = listener.onHead({ status, statusText, raw: rawOf(controller), header, upstream, flow: controller });
        },
        onResponseData(_controller, data) {
          if (taker && chunked) connection.fastPath.parsed(data, taker);
          taker?.push(data);
        },
        onResponseEnd(controller) {
          current = undefined;
          connection.fastPath.close();
          controller.resume(); // A paused parser would stall the connection's next request.
          upstream.giveBack(connection);
          listener.onEnd();
        },
        onResponseError(_controller, error) {
          if (current !== connection) return;
          cancel();
          // These may state the length of a body that they do not have, which undici takes for a cut.
          if (bodiless) return listener.onEnd();
          const code = errorCodeOf(error, readBefore !== undefined);
          const resendable = !(body instanceof Upload && body.touched);
          const stale =
            code === 'upstream_failed' && connection.uses > 1 && connection.socket?.bytesRead === readBefore;
          const wasDead = performance.now() - writtenAtMs <= connection.connectMs + DEAD_SOCKET_MARGIN_MS;
          if (resendable && stale && !retried && (wasDead || method === 'GET' || method === 'HEAD')) {
            retried = true;
            attempt(upstream, upstream.open());
          } else if (readBefore === undefined && code !== 'bad_request') tryNext(code);
          else listener.onFailure(code);
        },
      },
    );
  };

  const tryNext = (otherwise: ErrorCode): void => {
    const upstream = rotation.next(tried);
    if (upstream) attempt(upstream, upstream.take());
    else listener.onFailure(otherwise);
  };

  const cancel = (): void => {
    const connection = current;
    current = undefined;
    connection?.fastPath.close();
    void connection?.client.destroy();
  };

  tryNext('upstream_unreachable');
  return cancel;
}

function contentOf(body: Outgoing['body']): { headers: RawHeaders; body: Dispatcher.DispatchOptions['body'] } {
  // undici takes iterables, though its types leave them out.
  if (!Array.isArray(body)) return { headers: [], body: body?.passThrough() as Readable | undefined };
  const length = body.reduce((total, piece) => total + piece.length, 0);
  const source = length > MAX_JOINED_BYTES ? (emptied([...body]) as unknown as Readable) : Buffer.concat(body);
  return { headers: ['content-length', String(length)], body: source };
}

/** undici keeps what it is given until the reply ends, which for a queued stream can be minutes. */
function emptied(pieces: Buffer[]): Iterable<Buffer> {
  const next = (): IteratorResult<Buffer> => {
    const value = pieces.shift();
    return value ? { value } : { done: true, value };
  };
  return { [Symbol.iterator]: () => ({ next }) };
}

function rawOf({ rawHeaders }: Dispatcher.DispatchController): RawHeaders {
  return Array.isArray(rawHeaders) ? rawHeaders.map((part) => part.toString('latin1')) : [];
}
