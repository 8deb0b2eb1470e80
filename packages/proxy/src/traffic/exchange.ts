import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { type Ending, inferenceRoute, type JsonBody, type Wire } from '@tokenwait/wire';
import type { ProxyOptions } from '../options.ts';
import { isAllowed, withoutHost } from './allowed-routes.ts';
import { type ErrorCode, endingOf, sendError } from './errors.ts';
import { headOf, nextHop, type RawHeaders } from './headers.ts';
import { RANK_HEADER } from './rank-picker.ts';
import { Relay } from './relay.ts';
import { type Traced, traceRequest } from './request-span.ts';
import { type Outgoing, send } from './send.ts';
import type { TurnBudget } from './turn-budget.ts';
import { type BodyBudget, Upload } from './upload.ts';
import type { Rotation, Upstream } from './upstream.ts';

export interface ExchangeContext {
  options: ProxyOptions;
  rotation: Rotation;
  wire: Wire;
  budget: BodyBudget;
  /** How many data-parallel ranks an upstream has, or 0 where that is not known now. */
  ranksOf(upstream: string): number;
  /** A whole queue can leave at once, as when a gateway restarts or its timeouts fire together. */
  cancellations: TurnBudget;
  onFinished(exchange: Exchange): void;
}

/** One request and its reply. Every way that it can end leads to `#finish`, once. */
export class Exchange {
  readonly #context: ExchangeContext;
  readonly #request: IncomingMessage;
  readonly #response: ServerResponse;
  readonly #upload: Upload;
  readonly #target: string;
  #traced: Traced | undefined;
  #relay: Relay | undefined;
  #cancel: (() => void) | undefined;
  #releaseRank: (() => void) | undefined;
  #tunnelled = false;
  #finished = false;

  constructor(context: ExchangeContext, request: IncomingMessage, response: ServerResponse) {
    this.#context = context;
    this.#request = request;
    this.#response = response;
    this.#upload = new Upload(request, context.budget, (code) => this.fail(code));
    this.#target = withoutHost(request.url ?? '/');
  }

  start(upgrade?: string): void {
    const [request, upload] = [this.#request, this.#upload];
    const route = inferenceRoute(request.method ?? '', this.#target);
    if (route) this.#traced = traceRequest(this.#context.wire, request, route, this.#context.options);
    this.#response.once('close', () => this.#finished || this.#context.cancellations.run(() => this.abandon()));

    if (!isAllowed(this.#target, this.#context.options.allowedRoutes)) this.fail('route_not_allowed');
    else if (upload.announcedTooLarge) this.fail('body_too_large');
    else if (!upload.exists) this.#send({ upgrade });
    else if (route && !/^multipart\//i.test(request.headers['content-type'] ?? '')) {
      upload.hold(
        (piece) => this.#traced?.observation.requestData(piece),
        (body) => this.#sendWhole(body),
      );
    } else this.#send({ body: upload });
  }

  /** The client has gone. */
  abandon(): void {
    this.#finish({ kind: 'client_closed' });
  }

  fail(code: ErrorCode): void {
    if (this.#finished) return;
    this.#finish(endingOf(code, this.#relay !== undefined));
    if (this.#relay) this.#relay.breakOff();
    else if (this.#tunnelled || this.#response.headersSent) this.#request.socket.destroy();
    else sendError(this.#response, code, this.#ownReplyHeaders());
  }

  #ownReplyHeaders(): Record<string, string> {
    const { traceIdHeader } = this.#context.options;
    return traceIdHeader && this.#traced ? { [traceIdHeader]: this.#traced.traceId } : {};
  }

  #sendWhole(body: JsonBody): void {
    const options = { injectUsage: this.#context.options.injectUsage, headers: this.#request.headers };
    const editedBody = this.#traced?.observation.requestEnd(body, options);
    this.#send({ body: body.slice(), editedBody }, { 'content-length': undefined });
  }

  #send(content: Pick<Outgoing, 'body' | 'editedBody' | 'upgrade'>, changes: Record<string, undefined> = {}): void {
    const { options, rotation } = this.#context;
    const { observation, headers: traceHeaders } = this.#traced ?? {};
    const headers = nextHop(this.#request.rawHeaders, {
      host: undefined,
      expect: undefined,
      ...traceHeaders,
      ...changes,
    });
    const onFailure = (code: ErrorCode): void => this.fail(code);
    this.#cancel = send(
      rotation,
      { method: this.#request.method ?? 'GET', target: this.#target, headers, ...content },
      {
        onAttempt: (upstream, edited) => {
          const rank = options.pickRank && observation ? this.#pickRank(upstream) : undefined;
          observation?.routed(upstream.replica, rank);
          observation?.attempted(upstream.server, edited);
          return rank === undefined ? undefined : [RANK_HEADER, String(rank)];
        },
        onSent: () => observation?.sent(),
        onHead: (head) => {
          this.#upload.release();
          const [{ idleTimeoutMs }, ownHeaders] = [options, this.#ownReplyHeaders()];
          this.#relay = new Relay(this.#response, head, {
            observation,
            askedForUsage: observation?.askedForUsage === true,
            idleTimeoutMs,
            ownHeaders,
            onFailure,
          });
          return this.#relay;
        },
        onUpgrade: (replyHeaders, socket) => this.#tunnel(replyHeaders, socket),
        onEnd: () => this.#relay?.end(() => this.#finish({ kind: 'complete' })),
        onFailure,
      },
    );
  }

  /** A rank that the client named stays, and counts in that rank's load. */
  #pickRank({ replica, rankPicker }: Upstream): number | undefined {
    this.#releaseRank?.();
    const [named, ranks] = [this.#request.headers[RANK_HEADER], this.#context.ranksOf(replica.name)];
    const picked = named === undefined ? rankPicker.pick(ranks) : undefined;
    const rank = picked ?? Number(named);
    this.#releaseRank = Number.isInteger(rank) && rank >= 0 && rank < ranks ? rankPicker.hold(rank) : undefined;
    return picked;
  }

  #tunnel(headers: RawHeaders, upstream: Duplex): void {
    const client = this.#request.socket;
    this.#tunnelled = true;
    this.#cancel = () => upstream.end(() => upstream.destroy());
    client.write(headOf('HTTP/1.1 101 Switching Protocols', headers));
    upstream.on('error', () => client.destroy());
    upstream.on('close', () => client.destroySoon());
    client.pipe(upstream).pipe(client);
  }

  #finish(ending: Ending): void {
    if (this.#finished) return;
    this.#finished = true;
    this.#cancel?.();
    this.#releaseRank?.();
    this.#relay?.dispose();
    this.#upload.discard();
    this.#traced?.observation.end(ending);
    this.#context.onFinished(this);
  }
}
