import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import type { Socket } from 'node:net';
import { onTestFinished } from 'vitest';

export interface Stoppable {
  url: string;
  /** Closes the port and every connection, as a process that dies does. */
  stop(): void;
  start(): Promise<void>;
}

/** A server that can come back on the same port. That lies below the range from which free ports are handed out. */
export async function stoppable(handle: http.RequestListener): Promise<Stoppable> {
  const sockets = new Set<Socket>();
  const server = http.createServer({ keepAliveTimeout: 0 }, handle).on('connection', (socket) => {
    sockets.add(socket.on('error', () => {}).on('close', () => sockets.delete(socket)));
  });
  let port = 0;
  const start = async (): Promise<void> => {
    if (!server.listening) await once(server.listen({ port, host: '127.0.0.1', backlog: 2048 }), 'listening');
  };
  const stop = (): void => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  while (!server.listening) {
    port = randomInt(20_000, 30_000);
    await start().catch((error) => {
      if (error.code !== 'EADDRINUSE') throw error;
    });
  }
  onTestFinished(stop);
  return { url: `http://127.0.0.1:${port}`, stop, start };
}
