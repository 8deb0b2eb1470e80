import { type IncomingMessage, type Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import Fastify, { type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import { stopAccepting } from '../ports.ts';
import { clientErrorCodeOf, rawError } from './errors.ts';
import { Exchange, type ExchangeContext } from './exchange.ts';
import { headOf, pairsOf } from './headers.ts';
import { TurnBudget } from './turn-budget.ts';

const REQUEST_HEADERS_TIMEOUT_MS = 60_000;
/**
 * A client cannot tell whether a request ran that it sent just as we closed its connection. So a drain closes idle
 * connections only after this long without any request. A busy client has by then had a reply with `Connection: close`.
 */
const IDLE_GRACE_MS = 1000;
const DRAIN_CHECK_MS = 10;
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
  readonly #sockets = new Set<Socket>();
  /** While draining, for how long no request has been open. It is counted in checks, which a pause of the process is not. */
  #idleMs = 0;
  #isCut = false;

  constructor(context: Omit<ExchangeContext, 'cancellations' | 'onFinished'>) {
    this.#context = {
      ...context,
      cancellations: new TurnBudget(),
      onFinished: (exchange) => {
        this.#open.delete(exchange);
        this.#idleMs = 0;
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
    this.app.server.on('connection', (socket: Socket) => {
      if (!this.#sockets.has(socket)) this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
    });
    this.app.server.on('upgrade', (request, socket, head) => this.#upgrade(request, socket as Socket, head));
  }

  get inFlight(): number {
    return this.#open.size;
  }

  /** Frees the port, and tells each connection with its next reply that it is to close. */
  async stopListening(): Promise<void> {
    await stopAccepting(this.app.server);
    for (const socket of this.#sockets) {
      // Only the last, since those before it may be pipelined. It changes nothing once the headers have left.
      const latest = this.#latest.get(socket);
      if (latest) latest.shouldKeepAlive = false;
    }
  }

  /** Waits until the clients have gone or fallen silent, or `cut` has been called, and then closes their connections. */
  async drain(): Promise<void> {
    const isBusy = (): boolean => this.#open.size > 0 || (this.#sockets.size > 0 && this.#idleMs < IDLE_GRACE_MS);
    for (this.#idleMs = 0; isBusy() && !this.#isCut; this.#idleMs += DRAIN_CHECK_MS) await delay(DRAIN_CHECK_MS);
    for (let waitedMs = 0; this.#sockets.size > 0 && waitedMs < LAST_BYTES_MS; waitedMs += DRAIN_CHECK_MS) {
      // Node's `closeIdleConnections` would throw away what a reply that has ended has yet to send.
      for (const socket of this.#sockets) if (this.#latest.get(socket)?.writableFinished !== false) socket.destroy();
      await delay(DRAIN_CHECK_MS);
    }
    this.cut();
    for (const socket of this.#sockets) socket.destroy();
    this.app.server.close();
  }

  cut(): void {
    this.#isCut = true;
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
