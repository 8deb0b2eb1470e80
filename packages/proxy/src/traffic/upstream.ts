import type { Socket } from 'node:net';
import type { Replica } from '@tokenwait/otel';
import { buildConnector, Client } from 'undici';
import type { ProxyOptions } from '../options.ts';
import { systemCodeOf } from './errors.ts';
import { Shortcut } from './shortcut.ts';

/** vLLM closes a connection that has been idle for 5 s. */
const KEEP_ALIVE_MS = 3000;
/** A refusal costs a request nothing, but a connection that hangs costs it the whole connect timeout. */
const SKIP_AFTER_HANG_MS = 30_000;

export interface Connection {
  client: Client;
  socket?: Socket;
  shortcut: Shortcut;
  /** Requests written to `socket`. */
  uses: number;
}

/** One server and its connections, without a cap. undici's pool cannot tell whether a socket was reused. */
export class Upstream {
  readonly replica: Replica;
  /** What stands before `/v1` in its URL. */
  readonly basePath: string;
  skipUntil = 0;
  readonly #options: ProxyOptions;
  /** Shared, since it keeps the sessions. Reads over TLS take no shortcut. */
  readonly #connectTls: buildConnector.connector | undefined;
  readonly #idle: Connection[] = [];
  #failure: string | undefined;

  constructor(replica: Replica, ca: string | undefined, options: ProxyOptions) {
    this.replica = replica;
    this.basePath = replica.url.pathname.replace(/\/$/, '');
    this.#options = options;
    this.#connectTls =
      replica.url.protocol === 'https:' ? buildConnector({ timeout: options.connectTimeoutMs, ca }) : undefined;
  }

  take(): Connection {
    return this.#idle.pop() ?? this.open();
  }

  open(): Connection {
    const shortcut = new Shortcut();
    const connect =
      this.#connectTls ?? buildConnector({ timeout: this.#options.connectTimeoutMs, onread: shortcut.onread });
    const client = new Client(this.replica.url.origin, {
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
      headersTimeout: this.#options.headersTimeoutMs,
      // The relay keeps this time, since undici does not see every read.
      bodyTimeout: 0,
      connect: (target, done) =>
        connect(target, (...result) => {
          connection.socket = shortcut.socket = result[1] ?? undefined;
          connection.uses = 0;
          this.#note(result[0]);
          done(...result);
        }),
    });
    const connection: Connection = { client, shortcut, uses: 0 };
    client.on('disconnect', () => {
      const index = this.#idle.indexOf(connection);
      if (index >= 0) this.#idle.splice(index, 1);
    });
    return connection;
  }

  giveBack(connection: Connection): void {
    this.#idle.push(connection);
  }

  async close(): Promise<void> {
    await Promise.all(this.#idle.splice(0).map(({ client }) => client.destroy()));
  }

  #note(error: Error | null): void {
    const failure = error ? systemCodeOf(error) : undefined;
    this.skipUntil = failure === 'UND_ERR_CONNECT_TIMEOUT' ? performance.now() + SKIP_AFTER_HANG_MS : 0;
    if (failure === this.#failure) return;
    this.#failure = failure;
    const hint = /CERT|SIGNATURE/.test(failure ?? '') ? '. For a private authority, set --upstream-ca' : '';
    this.#options.log(
      `${this.replica.name}: ${failure ? `cannot connect (${failure})${hint}` : 'accepts connections again'}`,
    );
  }
}

/** Takes upstreams in turn. */
export class Rotation {
  readonly #upstreams: Upstream[];
  #turn = 0;

  constructor(upstreams: Upstream[]) {
    this.#upstreams = upstreams;
  }

  next(tried: ReadonlySet<Upstream>): Upstream | undefined {
    const all = this.#upstreams;
    const untried = [...all.slice(this.#turn), ...all.slice(0, this.#turn)].filter((upstream) => !tried.has(upstream));
    const chosen = untried.find((upstream) => upstream.skipUntil <= performance.now()) ?? untried[0];
    if (chosen) this.#turn = (all.indexOf(chosen) + 1) % all.length;
    return chosen;
  }
}
