import type { Socket } from 'node:net';
import { KnownServer, transportOf } from '@tokenwait/signals';
import { buildConnector, Client } from 'undici';
import type { ProxyOptions, UpstreamOptions } from '../options.ts';
import { ChunkFastPath } from './chunk-fast-path.ts';
import { systemCodeOf } from './errors.ts';
import { RankPicker } from './rank-picker.ts';
import { steadyLookup } from './steady-lookup.ts';

/** vLLM closes a connection that has been idle for 5 s. */
const KEEP_ALIVE_MS = 3000;
/** A refusal costs a request nothing, but a connection that hangs costs it the whole connect timeout. */
const SKIP_AFTER_HANG_MS = 30_000;

const HINTS = [
  [/_ALERT_/, '. If vLLM has --ssl-cert-reqs, set --upstream-cert'],
  [/ALTNAME/, '. Give --upstream a host name that its certificate has, even with --upstream-ca'],
  [/CERT|SIGNATURE/, '. For a private authority, set --upstream-ca'],
  [/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/, '. It does not speak TLS, so try http://'],
] as const;

type Options = Pick<ProxyOptions, 'fastPath' | 'connectTimeoutMs' | 'headersTimeoutMs' | 'log'> & {
  injectUsage?: boolean;
};

export interface Connection {
  client: Client;
  socket?: Socket;
  fastPath: ChunkFastPath;
  /** Requests written to `socket`. */
  uses: number;
  /** How long it took to connect, which is at least one round trip. */
  connectMs: number;
}

/** One server and its connections, without a cap. undici's pool cannot tell whether a socket was reused. */
export class Upstream {
  readonly replica: UpstreamOptions;
  /** What stands before `/v1` in its URL. */
  readonly basePath: string;
  /** The worker has its own, but traffic must not wait for the worker. */
  readonly server: KnownServer;
  readonly rankPicker = new RankPicker();
  skipUntil = 0;
  readonly #options: Options;
  /** Shared, since it keeps the TLS sessions. Reads over TLS do not take the fast path. */
  readonly #connectTls: buildConnector.connector | undefined;
  readonly #idle: Connection[] = [];
  readonly #lookup = steadyLookup();
  #isUnreachable = false;

  constructor(replica: UpstreamOptions, options: Options) {
    this.replica = replica;
    this.basePath = replica.url.pathname.replace(/\/$/, '');
    this.#options = options;
    this.server = new KnownServer(replica.url, transportOf(replica));
    this.#connectTls =
      replica.url.protocol === 'https:'
        ? buildConnector({ timeout: options.connectTimeoutMs, lookup: this.#lookup, ...transportOf(replica) })
        : undefined;
  }

  /** No request waits for this. Until the answer comes, streams go upstream as they are. */
  identify(): Promise<unknown> | undefined {
    return this.#options.injectUsage ? this.server.askIfDue() : undefined;
  }

  take(): Connection {
    void this.identify();
    return this.#idle.pop() ?? this.open();
  }

  open(): Connection {
    const fastPath = new ChunkFastPath();
    const onread = this.#options.fastPath ? fastPath.onread : undefined;
    const { socketPath } = this.replica;
    const connect =
      this.#connectTls ??
      buildConnector({ timeout: this.#options.connectTimeoutMs, lookup: this.#lookup, socketPath, onread });
    const client = new Client(this.replica.url.origin, {
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
      headersTimeout: this.#options.headersTimeoutMs,
      // The relay keeps this time, since undici does not see every read.
      bodyTimeout: 0,
      connect: (target, done) => {
        const startedMs = performance.now();
        connect(target, (...result) => {
          connection.connectMs = performance.now() - startedMs;
          connection.socket = fastPath.socket = result[1] ?? undefined;
          connection.uses = 0;
          this.#note(result[0]);
          done(...result);
        });
      },
    });
    const connection: Connection = { client, fastPath, uses: 0, connectMs: 0 };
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
    this.server.stop();
    await Promise.all(this.#idle.splice(0).map(({ client }) => client.destroy()));
  }

  #note(error: Error | null): void {
    const failure = error ? systemCodeOf(error) : undefined;
    this.skipUntil = failure === 'UND_ERR_CONNECT_TIMEOUT' ? performance.now() + SKIP_AFTER_HANG_MS : 0;
    if (failure) this.server.wentAway();
    if (!failure && !this.#isUnreachable) return;
    this.#isUnreachable = failure !== undefined;
    const hint = HINTS.find(([code]) => code.test(failure ?? ''))?.[1] ?? '';
    this.#options.log(
      `${this.replica.name}: ${failure ? `cannot connect (${failure})${hint}` : 'accepts connections again'}`,
      failure ? 'error' : 'info',
    );
  }
}

/** Takes upstreams in round-robin order. */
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
