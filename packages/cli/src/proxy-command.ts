import { Worker } from 'node:worker_threads';
import type { RequestRow } from '@tokenwait/core';
import { type RunningProxy, startProxy } from '@tokenwait/proxy';
import { renderLivePage } from '@tokenwait/ui';
import type { WorkerSettings } from './proxy-worker.ts';
import { PROXY_SETTINGS, type ProxySettings, targetsOf } from './settings/proxy-settings.ts';
import { replicasOf } from './settings/replicas.ts';
import { type Environment, type Flags, readSettings, UsageError, variableOf } from './settings/table.ts';
import { slowLine } from './slow-line.ts';
import { lineWriter } from './terminal.ts';

export interface Output {
  log(line: string): void;
  /** `unexported` is for the slow requests, and only where their spans go to no OTLP receiver. */
  rows: 'all' | 'unexported';
  onRow(row: RequestRow): void;
}

/**
 * V8 sizes a heap by the machine's memory, and lets garbage pile up to match, which is too much for a sidecar. A worker
 * that outgrows its limit is replaced, and traffic flows on. `NODE_OPTIONS=--max-old-space-size` overrides it.
 */
const WORKER_HEAP = { maxYoungGenerationSizeMb: 12, maxOldGenerationSizeMb: 1024 };

/** Runs until SIGTERM or SIGINT has been handled. */
export async function runProxy(flags: Flags): Promise<void> {
  const [log, print] = [lineWriter(process.stderr), lineWriter(process.stdout)];
  const proxy = await launchProxy(flags, process.env, {
    log,
    rows: 'unexported',
    onRow: (row) => print(slowLine(row)),
  });
  await new Promise<void>((resolve) => {
    let firstAt: number | undefined;
    const stop = (): void => {
      // npm passes on a signal that the whole process group got, so one Ctrl-C can arrive twice.
      if (firstAt !== undefined && performance.now() - firstAt < 500) return;
      const { inFlight } = proxy.status();
      if (firstAt === undefined && inFlight > 0)
        log(`Waiting for ${inFlight} open requests. Signal again to cut them.`);
      firstAt ??= performance.now();
      resolve(proxy.close());
    };
    process.on('SIGTERM', stop).on('SIGINT', stop);
  });
  const { exporters, unobservedRequests } = proxy.status();
  if (unobservedRequests > 0) log(`${unobservedRequests} requests were forwarded without being observed.`);
  for (const [name, { droppedRequests }] of Object.entries(exporters)) {
    if (droppedRequests > 0) log(`${name}: the spans of ${droppedRequests} requests could not be exported.`);
  }
}

export async function launchProxy(flags: Flags, env: Environment, { log, rows, onRow }: Output): Promise<RunningProxy> {
  const settings = readSettings(PROXY_SETTINGS, flags, env);
  const upstreams = replicasOf(settings);
  if (settings.isolateTenants && !settings.tenantHeader)
    throw new UsageError('--isolate-tenants needs --tenant-header.');
  if (!settings.tenantHeader && [...settings.ttftTarget, ...settings.decodeTarget].some(({ tenant }) => tenant))
    throw new UsageError('A target for a tenant needs --tenant-header.');
  const otlp = otlpOf(settings, env, log);
  const declared = Object.keys(PROXY_SETTINGS).map(variableOf);
  // No error, because Kubernetes sets such variables for a service named tokenwait.
  for (const name of Object.keys(env)) {
    if (/^TOKENWAIT_(?!SERVICE_|PORT_)/.test(name) && !declared.includes(name))
      log(`${name} is not a setting: see --help.`);
  }
  const { record, maxRecordSize: maxBytes, maxRecordFiles: maxFiles } = settings;
  const workerData: WorkerSettings = {
    upstreams: upstreams.map(({ url, gpu, ...rest }) => ({
      ...rest,
      url: url.href,
      gpu: gpu && { ...gpu, source: String(gpu.source) },
    })),
    injectUsage: settings.injectUsage,
    telemetry: {
      ...targetsOf(settings),
      sampleRate: settings.sampleRate,
      stuckAfter: settings.stuckAfter / 1000,
      isolateTenants: settings.isolateTenants,
    },
    otlp,
    record: record === undefined ? undefined : { path: record, maxBytes, maxFiles },
    rows: rows === 'all' ? 'all' : otlp ? 'none' : 'slow',
  };
  return startProxy({
    upstreams,
    host: settings.host,
    port: settings.port,
    adminHost: settings.adminHost,
    adminPort: settings.adminPort,
    adminAllowedHosts: settings.adminAllowHost,
    adminToken: settings.adminToken,
    allowedRoutes: settings.allowRoute,
    uploadTimeoutMs: settings.uploadTimeout,
    connectTimeoutMs: settings.connectTimeout,
    headersTimeoutMs: settings.headersTimeout,
    idleTimeoutMs: settings.idleTimeout,
    drainTimeoutMs: settings.drainTimeout,
    maxBodyBytes: settings.maxBodySize,
    maxHeldBodyBytes: Math.max(settings.maxHeldBodies, settings.maxBodySize),
    injectUsage: settings.injectUsage,
    pickRank: settings.pickRank,
    tenantHeader: settings.tenantHeader,
    traceIdHeader: settings.traceIdHeader,
    pageHtml: renderLivePage({ traceUrl: settings.traceUrl }),
    fastPath: settings.fastPath,
    // The build puts the worker's entry point beside this file's.
    startWorker: (isReplacement) =>
      new Worker(new URL('proxy-worker.js', import.meta.url), {
        workerData: { ...workerData, isReplacement },
        resourceLimits: WORKER_HEAP,
      }),
    onRow,
    log,
  }).catch((error: Error) => {
    // An error keeps its name on the way from the worker, but not its class.
    throw error.name === 'UsageError' ? new UsageError(error.message) : error;
  });
}

function otlpOf(settings: ProxySettings, env: Environment, log: Output['log']): WorkerSettings['otlp'] {
  const { otlpEndpoint: url, otlpProtocol: protocol } = settings;
  if (!url) {
    log(
      'No OTLP endpoint, so slow requests are printed here. For traces, set --otlp-endpoint or OTEL_EXPORTER_OTLP_ENDPOINT.',
    );
    return undefined;
  }
  if (/^\s*true\s*$/i.test(env.OTEL_SDK_DISABLED ?? '') || /^\s*none\s*$/i.test(env.OTEL_TRACES_EXPORTER ?? '')) {
    log('OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER turns the OTLP export off.');
    return undefined;
  }
  log(`Sending spans to ${url.origin}${url.pathname} as ${protocol}`);
  if (url.port === '4317') log('Port 4317 is usually gRPC, which tokenwait does not send. OTLP/HTTP is on 4318.');
  return { url: url.href, protocol };
}
