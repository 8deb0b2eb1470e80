import type { AddressInfo } from 'node:net';
import { Guard, now, Wire } from '@tokenwait/wire';
import type { FastifyInstance } from 'fastify';
import { adminServer } from './admin/admin-server.ts';
import type { Status } from './link/protocol.ts';
import { WorkerLink } from './link/worker-link.ts';
import type { ProxyOptions } from './options.ts';
import { systemCodeOf } from './traffic/errors.ts';
import { fastPathWorks } from './traffic/fast-path-check.ts';
import { TrafficServer } from './traffic/traffic-server.ts';
import { Rotation, Upstream } from './traffic/upstream.ts';

export interface RunningProxy {
  url: string;
  adminUrl: string;
  status(): Status;
  /** Fails readiness, drains, ends what is left and flushes. A second call ends the draining at once. */
  close(): Promise<void>;
}

/** Node accepts one connection in each turn, so a burst outgrows its default of 511. The kernel lowers this to its own limit. */
const BACKLOG = 65_535;

/** A port that cannot be opened. The message is for the user. */
export class ListenError extends Error {}

/** Starts the two ports on this thread, which only forwards, and a worker thread for all of the analysis. */
export async function startProxy(options: ProxyOptions): Promise<RunningProxy> {
  const { log } = options;
  const worker = new WorkerLink(options);
  const [fastPath] = await Promise.all([options.fastPath && fastPathWorks(), worker.start()]);
  if (options.fastPath && !fastPath)
    log('The fast path for chunks failed its check, so it is off. That costs only CPU.');

  const guard = new Guard((message) => log(`tokenwait: ${message}`));
  const wire = new Wire(worker.send, guard);
  const upstreams = options.upstreams.map((each) => new Upstream(each, { ...options, fastPath }));
  const traffic = new TrafficServer({
    options,
    wire,
    rotation: new Rotation(upstreams),
    ranksOf: (upstream) => worker.ranksOf(upstream),
    budget: { maxBodyBytes: options.maxBodyBytes, freeBytes: options.maxHeldBodyBytes },
  });

  let closing: Promise<void> | undefined;
  const status = (): Status => {
    const ofWorker = worker.status;
    return { inFlight: traffic.inFlight, ...ofWorker, internalErrors: ofWorker.internalErrors + guard.errors };
  };
  const admin = adminServer({
    access: {
      names: [options.adminHost, ...(options.adminAllowedHosts ?? [])].map((name) => name.toLowerCase()),
      token: options.adminToken,
      log,
    },
    worker,
    pageHtml: options.pageHtml,
    isReady: () => !closing,
    status,
  });

  const exportMetrics = (): void => void worker.ask('exportMetrics', now(), status()).catch(() => {});
  const metricsTimer = options.metricsIntervalMs && setInterval(exportMetrics, options.metricsIntervalMs).unref();

  const shutDown = async (): Promise<void> => {
    const limit = setTimeout(() => traffic.cut(), options.drainTimeoutMs);
    await traffic.drain();
    clearTimeout(limit);
    clearInterval(metricsTimer);
    await Promise.all([worker.close(status()), ...upstreams.map((upstream) => upstream.close())]);
    wire.stop();
    await admin.close();
  };
  const close = (): Promise<void> => {
    if (closing) traffic.cut();
    closing ??= shutDown();
    return closing;
  };

  try {
    const adminUrl = await listen(admin, options.adminHost, options.adminPort, '--admin-host or --admin-port');
    worker.begin(adminUrl);
    const url = await listen(traffic.app, options.host, options.port, '--host or --port');
    log(`Listening on ${url}, admin on ${adminUrl}`);
    if (options.adminToken === undefined && !/^http:\/\/(127\.|\[::1\])/.test(adminUrl)) {
      log('The admin port is open beyond loopback, with no --admin-token. It shows model and tenant names.');
    }
    return { url, adminUrl, status, close };
  } catch (error) {
    await close();
    throw error;
  }
}

async function listen(app: FastifyInstance, host: string, port: number, flags: string): Promise<string> {
  // For `localhost` Fastify opens a second server, which would miss upgrades and the drain.
  await app
    .listen({ host: host === 'localhost' ? '127.0.0.1' : host, port, backlog: BACKLOG })
    .catch((error: Error) => {
      const code = systemCodeOf(error);
      const reason = code === 'EADDRINUSE' ? 'another program has that port' : code;
      throw new ListenError(`Cannot listen on ${host}:${port}: ${reason}. Choose another with ${flags}.`);
    });
  const bound = app.server.address() as AddressInfo;
  return `http://${bound.family === 'IPv6' ? `[${bound.address}]` : bound.address}:${bound.port}`;
}
