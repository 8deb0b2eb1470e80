import { type IncomingMessage, type Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import Fastify, { type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import { clientErrorCodeOf, rawError } from './errors.ts';
import { Exchange, type ExchangeContext } from './exchange.ts';
import { headOf, pairsOf } from './headers.ts';

const REQUEST_HEADERS_TIMEOUT_MS = 60_000;
/** For replies that have ended but are still on their way to the client. */
const LAST_BYTES_MS = 2000;

/** The port that clients talk to. */
export class TrafficServer {
  readonly app: FastifyInstance;
  readonly #context: ExchangeContext;
  readonly #open = new Map<Exchange, IncomingMessage>();
  readonly #latest = new WeakMap<Socket, ServerResponse>();
  /** A pipelined reply has no socket until its turn, and would never hear that the client left. */
  readonly #pipelined = new WeakMap<Socket, Set<Exchange>>();
  #onIdle: (() => void) | undefined;

  constructor(context: Omit<ExchangeContext, 'onFinished'>) {
    this.#context = {
      ...context,
      onFinished: (exchange) => {
        this.#open.delete(exchange);
        if (this.#open.size === 0) this.#onIdle?.();
      },
    };
    // Taken over before routing and body parsing, so Fastify judges no path, method or content type.
    const forward = (request: FastifyRequest, reply: FastifyReply): void => {
      reply.hijack();
      this.#forward(request.raw, reply.raw);
    };
    const requestTimeout = context.options.uploadTimeoutMs;
    const headersTimeout = Math.min(requestTimeout, REQUEST_HEADERS_TIMEOUT_MS);
    this.app = Fastify({
      requestTimeout,
      http: { requestTimeout, headersTimeout, connectionsCheckingInterval: Math.min(requestTimeout, 1000) },
      clientErrorHandler: (error, socket) => this.#unreadable(error, socket),
      frameworkErrors: (_error, request, reply) => forward(request, reply),
    });
    this.app.addHook('onRequest', forward);
    this.app.server.on('upgrade', (request, socket, head) => this.#upgrade(request, socket as Socket, head));
  }

  get inFlight(): number {
    return this.#open.size;
  }

  /** Stops listening, and waits until the open requests have ended or `cut` has been called. */
  async drain(): Promise<void> {
    const { server } = this.app;
    const closed = new Promise((resolve) => server.close(resolve));
    if (this.#open.size > 0) await new Promise<void>((resolve) => (this.#onIdle = resolve));
    const sweep = setInterval(() => server.closeIdleConnections(), 20);
    const limit = setTimeout(() => {
      this.cut();
      server.closeAllConnections();
    }, LAST_BYTES_MS);
    await closed;
    clearInterval(sweep);
    clearTimeout(limit);
  }

  cut(): void {
    for (const exchange of this.#open.keys()) exchange.fail('drain_timeout');
  }

  #forward(request: IncomingMessage, response: ServerResponse, upgrade?: string): void {
    if (!this.app.server.listening) response.shouldKeepAlive = false;
    const exchange = new Exchange(this.#context, request, response);
    this.#open.set(exchange, request);
    this.#latest.set(request.socket, response);
    if (!response.socket) this.#watchPipelined(request.socket, response, exchange);
    exchange.start(upgrade);
  }

  /** Fastify's own answer has another shape, and would be written into the middle of an open reply. */
  #unreadable(error: Error, socket: Socket): void {
    const [code, latest] = [clientErrorCodeOf(error), this.#latest.get(socket)];
    if (code && socket.writable) {
      if (latest && !latest.req.complete) [...this.#open].find(([, request]) => request === latest.req)?.[0].fail(code);
      else if (!latest || latest.writableFinished) socket.write(rawError(code));
    }
    // A turn later, since Node holds a reply's first bytes back until then. Meanwhile nothing more may be read.
    setImmediate(() => socket.destroy());
    socket.pause();
  }

  #watchPipelined(socket: Socket, response: ServerResponse, exchange: Exchange): void {
    const waiting = this.#pipelined.get(socket) ?? new Set();
    if (!this.#pipelined.has(socket)) {
      socket.once('close', () => {
        for (const each of waiting) each.abandon();
      });
    }
    this.#pipelined.set(socket, waiting.add(exchange));
    response.once('close', () => waiting.delete(exchange));
  }

  #upgrade(request: IncomingMessage, socket: Socket, head: Buffer): void {
    if (head.length > 0) socket.unshift(head);
    if (request.method !== 'GET' || request.headers.upgrade?.toLowerCase() !== 'websocket') {
      declineUpgrade(this.app.server, request, socket);
      return;
    }
    // An ordinary reply object, for an upstream that answers with anything but 101.
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    response.assignSocket(socket);
    response.on('finish', () => socket.destroySoon());
    socket.on('drain', () => response.emit('drain'));
    socket.on('error', () => socket.destroy());
    // Node's server no longer watches this socket, and leaves it half open when the client goes.
    socket.on('end', () => socket.destroySoon());
    this.#forward(request, response, request.headers.upgrade);
  }
}

/** Java's client offers h2c on every request. Node has by now left the body unparsed, so it gets the request anew. */
function declineUpgrade(server: Server, request: IncomingMessage, socket: Socket): void {
  const headers = pairsOf(request.rawHeaders).filter(([name]) => name.toLowerCase() !== 'upgrade');
  socket.unshift(headOf(`${request.method} ${request.url} HTTP/${request.httpVersion}`, headers.flat()));
  server.emit('connection', socket);
}
