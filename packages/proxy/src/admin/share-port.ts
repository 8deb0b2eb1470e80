import type { Server, Socket } from 'node:net';
import type { FastifyInstance } from 'fastify';

/** Every HTTP/2 connection begins with this method, which HTTP/1 has reserved: RFC 9113, section 3.4. */
const HTTP2_START = 'PRI';

/** Gives the port's HTTP/2 connections to another server, which is loaded when the first of them comes. */
export function shareWithHttp2(app: FastifyInstance, load: () => Promise<Server>, firstBytesTimeoutMs: number): void {
  const http1Listeners = app.server.listeners('connection');
  /** Those that the HTTP/1 server does not know of, and so would not close. */
  const sockets = new Set<Socket>();
  let http2: Promise<Server> | undefined;

  app.server.removeAllListeners('connection').on('connection', (socket: Socket) => {
    const destroy = (): void => void socket.destroy();
    const timer = setTimeout(destroy, firstBytesTimeoutMs).unref();
    let start = Buffer.alloc(0);
    const onData = (chunk: Buffer): void => {
      start = Buffer.concat([start, chunk]);
      if (start.length < HTTP2_START.length) return;
      clearTimeout(timer);
      socket.off('data', onData).off('end', destroy).pause().unshift(start);
      if (start.toString('latin1', 0, HTTP2_START.length) === HTTP2_START) {
        http2 ??= load();
        http2.then((server) => socket.destroyed || server.emit('connection', socket)).catch(destroy);
        return;
      }
      sockets.delete(socket.off('error', destroy));
      for (const listener of http1Listeners) listener.call(app.server, socket);
      socket.resume();
    };
    sockets.add(socket.on('data', onData).on('end', destroy).on('error', destroy));
    socket.on('close', () => {
      clearTimeout(timer);
      sockets.delete(socket);
    });
  });
  app.addHook('preClose', async () => {
    for (const socket of sockets) socket.destroy();
  });
}
