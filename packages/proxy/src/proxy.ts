import type { AddressInfo } from 'node:net';
import { defaultResource, detectResources, envDetector, resourceFromAttributes } from '@opentelemetry/resources';
import { AlwaysOnSampler, BasicTracerProvider } from '@opentelemetry/sdk-trace-base';
import { ATTR_SERVICE_NAME, ATTR_SERVICE_VERSION } from '@opentelemetry/semantic-conventions';
import { type Counts, TokenwaitSpanProcessor } from '@tokenwait/otel';
import type { FastifyInstance } from 'fastify';
import { adminServer } from './admin/admin-server.ts';
import { LivePage } from './admin/live-page.ts';
import { Advice } from './advice.ts';
import { Metrics } from './metrics/metrics.ts';
import type { ProxyOptions } from './options.ts';
import { probe } from './probe.ts';
import { systemCodeOf } from './traffic/errors.ts';
import { TrafficServer } from './traffic/traffic-server.ts';
import { Rotation, Upstream } from './traffic/upstream.ts';

export interface RunningProxy {
  url: string;
  adminUrl: string;
  status(): Counts & { inFlight: number; stuck: Record<string, number> };
  /** Fails readiness, drains, ends what is left and flushes. A second call ends the draining at once. */
  close(): Promise<void>;
}

/** Node accepts one connection in each turn, so a burst outgrows its default of 511. The kernel lowers this to its own limit. */
const BACKLOG = 65_535;

/** A port that cannot be opened. The message is for the user. */
export class ListenError extends Error {}

export async function startProxy(options: ProxyOptions): Promise<RunningProxy> {
  const { log, telemetry } = options;
  const advice = new Advice(log, options.injectUsage);
  const processor: TokenwaitSpanProcessor = new TokenwaitSpanProcessor({
    receivesEngineSpans: true,
    ...telemetry,
    onStatus: (subject, { message }) => log(`${subject}: ${message}`),
    onNotice: (notice) => advice.onNotice(notice),
    onRequest(finished) {
      advice.onReport(finished.report);
      page.add(finished.row);
      metrics.add(finished);
      telemetry.onRequest?.(finished);
    },
  });
  const page = new LivePage({
    waiting: () => processor.waiting(),
    stuck: () => processor.stuck,
    html: options.pageHtml,
  });
  const provider = new BasicTracerProvider({
    resource: defaultResource()
      .merge(resourceFromAttributes({ [ATTR_SERVICE_NAME]: 'tokenwait', [ATTR_SERVICE_VERSION]: options.version }))
      .merge(detectResources({ detectors: [envDetector] })),
    // A caller's sampling would hide the very requests that slow others down.
    sampler: new AlwaysOnSampler(),
    spanProcessors: [processor],
  });
  const upstreams = options.upstreams.map((each) => new Upstream(processor.addReplica(each), each.ca, options));
  const traffic = new TrafficServer({
    options,
    rotation: new Rotation(upstreams),
    tracing: {
      tracer: provider.getTracer('tokenwait', options.version),
      processor,
      tenantHeader: options.tenantHeader,
    },
    budget: { maxBodyBytes: options.maxBodyBytes, freeBytes: options.maxHeldBodyBytes },
  });

  let closing: Promise<void> | undefined;
  const probing = new AbortController();
  const status = (): ReturnType<RunningProxy['status']> => ({
    inFlight: traffic.inFlight,
    stuck: processor.stuck,
    ...processor.counts,
  });
  const admin = adminServer({
    access: {
      names: [options.adminHost, ...(options.adminAllowedHosts ?? [])].map((name) => name.toLowerCase()),
      token: options.adminToken,
      log,
    },
    isReady: () => !closing,
    status,
    onSpans: (spans) => processor.receiveEngineSpans(spans),
  });
  page.routes(admin);
  const metrics = new Metrics({
    replicas: upstreams.map(({ replica }) => replica.name),
    exemplars: 'otlp' in telemetry.exporters,
    status,
    waiting: () => processor.waiting(1),
  });
  metrics.routes(admin);

  const shutDown = async (): Promise<void> => {
    probing.abort();
    const limit = setTimeout(() => traffic.cut(), options.drainTimeoutMs);
    await traffic.drain();
    clearTimeout(limit);
    await Promise.all([provider.shutdown(), ...upstreams.map((upstream) => upstream.close())]);
    await admin.close();
  };
  const close = (): Promise<void> => {
    if (closing) traffic.cut();
    closing ??= shutDown();
    return closing;
  };

  try {
    const adminUrl = await listen(admin, options.adminHost, options.adminPort, '--admin-host or --admin-port');
    const url = await listen(traffic.app, options.host, options.port, '--host or --port');
    advice.adminUrl = adminUrl;
    log(`Listening on ${url}, admin on ${adminUrl}`);
    if (options.adminToken === undefined && !/^http:\/\/(127\.|\[::1\])/.test(adminUrl)) {
      log('The admin port is open beyond loopback, with no --admin-token. It shows model and tenant names.');
    }
    advice.atStart();
    for (const [index, { replica }] of upstreams.entries()) {
      void probe(replica, options.upstreams[index]?.ca, probing.signal).then((found) => {
        if (!closing) log(`${replica.name}: ${found}`);
      });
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
