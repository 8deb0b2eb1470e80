import { setTimeout as delay } from 'node:timers/promises';
import { Guard, now, Wire } from '@tokenwait/wire';
import { isExposed } from './admin/access.ts';
import { adminServer } from './admin/admin-server.ts';
import type { Status } from './link/protocol.ts';
import { WorkerLink } from './link/worker-link.ts';
import { RepeatCounter } from './log.ts';
import type { ProxyOptions } from './options.ts';
import { listen, listenPatiently, urlOf, whenTaken } from './ports.ts';
import { fastPathWorks } from './traffic/fast-path-check.ts';
import { TrafficServer } from './traffic/traffic-server.ts';
import { Rotation, Upstream } from './traffic/upstream.ts';

export interface RunningProxy {
  url: string;
  adminUrl: string;
  status(): Status;
  /**
   * Fails readiness, drains, ends what is left and flushes. A second call cuts the drain and shortens the flush.
   * `workerStopped` is false where that thread is in a system call that hangs, for which `process.exit` would wait.
   */
  close(): Promise<{ workerStopped: boolean }>;
}

// After the drain. With the last bytes of replies and the log, they make up the 15 s that docs/proxy.md promises.
export const FLUSH_LIMIT_MS = 10_000;
export const STOP_LIMIT_MS = 2000;
/** What each of the two gets after a second signal. It is enough for a sound collector to take the cut requests' spans. */
const HURRIED_LIMIT_MS = 700;
/** A proxy that was signalled just before we started frees the port for clients within about a second. */
const PORT_WAIT_MS = 2000;
/** And it hands the admin port over within this, once we listen for clients. */
const HANDOVER_WAIT_MS = 1000;

/** Starts the two ports on this thread, which only forwards, and a worker thread for all of the analysis. */
export async function startProxy(given: ProxyOptions): Promise<RunningProxy> {
  const repeats = new RepeatCounter(given.log);
  const { log } = repeats;
  const options = { ...given, log };
  const worker = new WorkerLink(options);
  const [fastPath] = await Promise.all([options.fastPath && fastPathWorks(), worker.start()]);
  if (options.fastPath && !fastPath)
    log('The fast path for chunks failed its check, so it is off. That costs only CPU.', 'warn');

  const guard = new Guard((message) => log(`tokenwait: ${message}`, 'error'));
  const wire = new Wire(worker.send, guard);
  const upstreams = options.upstreams.map((each) => new Upstream(each, { ...options, fastPath }));
  // Before any request comes, so that the first streams have their token counts too.
  await Promise.all(upstreams.map((upstream) => upstream.identify()));
  const traffic = new TrafficServer({
    options,
    wire,
    rotation: new Rotation(upstreams),
    ranksOf: (upstream) => worker.ranksOf(upstream),
    budget: { maxBodyBytes: options.maxBodyBytes, freeBytes: options.maxHeldBodyBytes },
  });

  let closing: ReturnType<RunningProxy['close']> | undefined;
  const status = (): Status => {
    const ofWorker = worker.status;
    return {
      inFlight: traffic.inFlight,
      ...ofWorker,
      internalErrors: ofWorker.internalErrors + guard.errors,
      droppedLogLines: options.droppedLogLines?.() ?? 0,
    };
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

  const [stopping, hurry, stopped] = [new AbortController(), new AbortController(), new AbortController()];
  /** Whether `work` ended in time. */
  const within = (limitMs: number, work: Promise<unknown>): Promise<boolean> => {
    const limit = delay(limitMs - HURRIED_LIMIT_MS, undefined, { signal: hurry.signal, ref: false })
      .catch(() => {})
      .then(() => delay(HURRIED_LIMIT_MS, false, { ref: false }));
    return Promise.race([work.then(() => true), limit]);
  };

  /** Otherwise our probes would speak for a new proxy, and say for the whole of our drain that it is not ready. */
  const handOverAdminPort = async (): Promise<void> => {
    await whenTaken(options, stopped.signal);
    log('Another program now listens for the clients, so the admin port is left to it.');
    await admin.close();
  };
  const shutDown = async (): ReturnType<RunningProxy['close']> => {
    stopping.abort();
    const limit = setTimeout(() => traffic.cut(), options.drainTimeoutMs);
    const wasListening = traffic.app.server.listening;
    await traffic.stopListening();
    if (wasListening && options.port !== 0) void handOverAdminPort().catch(() => {});
    await traffic.drain();
    clearTimeout(limit);
    clearInterval(metricsTimer);
    await Promise.all(upstreams.map((upstream) => upstream.close()));
    if (!(await within(FLUSH_LIMIT_MS, worker.flush(status()))))
      log('The time for exporting is up. What is left is counted as lost.', 'warn');
    const workerStopped = await within(STOP_LIMIT_MS, worker.stop());
    wire.stop();
    stopped.abort();
    await admin.close();
    repeats.flush();
    return { workerStopped };
  };
  const close: RunningProxy['close'] = () => {
    if (closing) {
      traffic.cut();
      hurry.abort();
    }
    closing ??= shutDown();
    return closing;
  };

  try {
    const adminPlace = { host: options.adminHost, port: options.adminPort, flags: '--admin-host or --admin-port' };
    let adminFailure: Error | undefined;
    const adminUrl = await listen(admin, adminPlace).catch((error: Error) => {
      if (!options.waitsForAdminPort) throw error;
      adminFailure = error;
      return urlOf(adminPlace.host, adminPlace.port);
    });
    worker.begin(adminUrl);
    const place = { host: options.host, port: options.port, flags: '--host or --port' };
    const url = await listenPatiently(traffic.app, place, AbortSignal.timeout(PORT_WAIT_MS));
    if (adminFailure) {
      const opened = listenPatiently(admin, adminPlace, stopping.signal).then(
        () => log('The admin port is open now.'),
        () => {},
      );
      await Promise.race([opened, delay(HANDOVER_WAIT_MS)]);
    }
    log(`Listening on ${url}, admin on ${adminUrl}`);
    if (adminFailure && !admin.server.listening) {
      const consequence = 'Traffic flows, but there are no probes, metrics or page until that port can be had.';
      log(`WARNING: ${adminFailure.message} ${consequence}`, 'warn');
    }
    if (isExposed(adminUrl, options.adminToken))
      log('The admin port is open beyond loopback, with no --admin-token. It shows model and tenant names.', 'warn');
    return { url, adminUrl, status, close };
  } catch (error) {
    await close();
    throw error;
  }
}
