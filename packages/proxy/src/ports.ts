// Taking a port and letting go of it, so that one proxy can follow another. Node 20 has no `reusePort`, so the two never
// listen at once: between them a client is refused, and knows that it may send again.
import { once } from 'node:events';
import { type AddressInfo, connect, isIPv6, Server } from 'node:net';
import { setTimeout as delay, setImmediate as nextTurn } from 'node:timers/promises';
import type { FastifyInstance } from 'fastify';
import { systemCodeOf } from './traffic/errors.ts';

/** A port that cannot be opened. The message is for the user. */
export class ListenError extends Error {}

interface Place {
  host: string;
  port: number;
}

/** Node accepts one connection in each turn, so a burst outgrows its default of 511. The kernel lowers this to its own limit. */
const BACKLOG = 65_535;
const RETRY_MS = 50;
/** A turn of the event loop that has nothing to do takes a few tens of microseconds. */
const EMPTY_TURN_MS = 0.1;
/** A loop that is never idle has no such turn. */
const MAX_ACCEPTING_MS = 1000;

/** For `localhost` Fastify opens a second server, which would miss upgrades and the drain. */
const addressOf = (host: string): string => (host === 'localhost' ? '127.0.0.1' : host);

export const urlOf = (host: string, port: number): string =>
  `http://${isIPv6(host) ? `[${host}]` : addressOf(host)}:${port}`;

/** Resolves to the URL. `flags` are those that chose the place. */
export async function listen(app: FastifyInstance, { host, port, flags }: Place & { flags: string }): Promise<string> {
  await app.listen({ host: addressOf(host), port, backlog: BACKLOG }).catch((error: Error) => {
    const code = systemCodeOf(error);
    const reason = code === 'EADDRINUSE' ? 'another program has that port' : code;
    throw new ListenError(`Cannot listen on ${host}:${port}: ${reason}. Choose another with ${flags}.`);
  });
  const bound = app.server.address() as AddressInfo;
  return urlOf(bound.address, bound.port);
}

/** Tries again until `signal` aborts, and then rejects with the last failure. */
export async function listenPatiently(
  app: FastifyInstance,
  place: Place & { flags: string },
  signal: AbortSignal,
): Promise<string> {
  for (;;) {
    try {
      return await listen(app, place);
    } catch (error) {
      await delay(RETRY_MS);
      if (signal.aborted) throw error;
    }
  }
}

/**
 * Closing a port resets the connections that wait in its accept queue, whose clients have already sent their requests.
 * So this closes it right after a turn that found that queue empty and did nothing else, in which more could have come.
 */
export async function stopAccepting(server: Server): Promise<void> {
  let accepted = 0;
  server.on('connection', () => accepted++);
  const startMs = performance.now();
  // The rest of this turn is no whole one.
  await nextTurn();
  for (let isSafe = !server.listening; !isSafe; ) {
    const [acceptedBefore, turnStartMs] = [accepted, performance.now()];
    await nextTurn();
    const waitedMs = turnStartMs - startMs;
    const isShort = performance.now() - turnStartMs < EMPTY_TURN_MS || waitedMs > MAX_ACCEPTING_MS / 2;
    isSafe = (accepted === acceptedBefore && isShort) || waitedMs > MAX_ACCEPTING_MS;
  }
  // An HTTP server's own `close` would also end its idle connections, on which a request may be on its way.
  Server.prototype.close.call(server);
}

/** Resolves once another program listens on a port that we have let go of, and rejects when `signal` aborts. */
export async function whenTaken({ host, port }: Place, signal: AbortSignal): Promise<void> {
  for (let isTaken = false; !isTaken; ) {
    await delay(RETRY_MS, undefined, { signal });
    const socket = connect({ host: addressOf(host), port });
    isTaken = await once(socket, 'connect', { signal }).then(Boolean, () => false);
    socket.destroy();
  }
}
