import { Worker } from 'node:worker_threads';
import type { RequestRow } from '@tokenwait/core';
import { loadPropagators, type RunningProxy, startProxy } from '@tokenwait/proxy';
import { renderLivePage } from '@tokenwait/ui';
import type { WorkerSettings } from './proxy-worker.ts';
import { PROXY_SETTINGS, targetsOf } from './settings/proxy-settings.ts';
import { readProxySettings } from './settings/read-proxy-settings.ts';
import { replicasOf } from './settings/replicas.ts';
import { type Environment, type Flags, variableOf } from './settings/table.ts';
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
  const { settings, otlp, warnings } = readProxySettings(flags, env);
  const upstreams = replicasOf(settings);
  for (const warning of warnings) log(`WARNING: ${warning}`);
  logDestinations(otlp, settings.otlpEndpoint !== undefined, log);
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
      phaseSpans: settings.phaseSpans,
      stuckAfter: settings.stuckAfter / 1000,
      isolateTenants: settings.isolateTenants,
      fingerprints: settings.fingerprints,
      fleetKey: settings.fleetKey,
    },
    otlp,
    record: record === undefined ? undefined : { path: record, maxBytes, maxFiles },
    rows: rows === 'all' ? 'all' : otlp.traces ? 'none' : 'slow',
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
    propagators: await loadPropagators(settings.propagators),
    metricsIntervalMs: otlp.metrics && settings.otlpMetricsInterval,
    pageHtml: renderLivePage({ traceUrl: settings.traceUrl }),
    fastPath: settings.fastPath,
    // The build puts the worker's entry point beside this file's.
    startWorker: () =>
      new Worker(new URL('proxy-worker.js', import.meta.url), {
        workerData,
        resourceLimits: WORKER_HEAP,
      }),
    onRow,
    log,
  });
}

function logDestinations({ traces, metrics }: WorkerSettings['otlp'], hasEndpoint: boolean, log: Output['log']): void {
  for (const [what, target] of Object.entries({ spans: traces, metrics })) {
    // Without the query, which may hold a secret.
    if (target) log(`Sending ${what} to ${target.url.replace(/[?#].*/, '')} as ${target.protocol}`);
  }
  if (traces) return;
  log(
    hasEndpoint
      ? 'OTEL_SDK_DISABLED, OTEL_TRACES_EXPORTER or a warning above turns the OTLP export of spans off.'
      : 'No OTLP endpoint, so slow requests are printed here. For traces, set --otlp-endpoint or OTEL_EXPORTER_OTLP_ENDPOINT.',
  );
}
