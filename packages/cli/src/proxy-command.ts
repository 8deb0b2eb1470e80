import { createInterface } from 'node:readline';
import { Worker } from 'node:worker_threads';
import type { RequestRow } from '@tokenwait/core';
import { ListenError, type Log, loadPropagators, type RunningProxy, startProxy } from '@tokenwait/proxy';
import { renderLivePage } from '@tokenwait/ui';
import { EXIT_CODES } from './explain/gate.ts';
import { openProxyOutput } from './proxy-output.ts';
import type { WorkerSettings } from './proxy-worker.ts';
import { readLeniently } from './settings/lenient.ts';
import { PROXY_SETTINGS, targetsOf } from './settings/proxy-settings.ts';
import { readProxySettings } from './settings/read-proxy-settings.ts';
import { replicasOf } from './settings/replicas.ts';
import { type Environment, type Flags, UsageError, variableOf } from './settings/table.ts';

export interface Output {
  log: Log;
  droppedLogLines?(): number;
  /** `unexported` is for the slow requests, and only where their spans go to no OTLP receiver. */
  rows: 'all' | 'unexported';
  onRow(row: RequestRow): void;
}

/**
 * V8 sizes a heap by the machine's memory, and lets garbage pile up to match, which is too much for a sidecar. A worker
 * that outgrows its limit is replaced, and traffic flows on. `NODE_OPTIONS=--max-old-space-size` overrides it.
 */
const WORKER_HEAP = { maxYoungGenerationSizeMb: 24, maxOldGenerationSizeMb: 1024 };

/** npm passes on a signal that the whole process group got, so one Ctrl-C can arrive twice. */
const SAME_SIGNAL_MS = 500;

/** Runs until a signal has been handled, and then ends the process. */
export async function runProxy(flags: Flags): Promise<void> {
  const { logFormat } = readLeniently({ logFormat: PROXY_SETTINGS.logFormat }, flags, process.env, () => {});
  const output = await openProxyOutput(logFormat);
  const { log } = output;
  // Node would write these to the terminal itself, and wait for it.
  process.removeAllListeners('warning').on('warning', ({ name, message }) => log(`${name}: ${message}`, 'warn'));

  let canExit = true;
  try {
    const launching = launchProxy(flags, process.env, { ...output, rows: 'unexported' }, { waitsForAdminPort: true });
    canExit = await serveUntilSignalled(launching, log);
  } catch (error) {
    if (!(error instanceof UsageError || error instanceof ListenError)) throw error;
    for (const line of `tokenwait: ${error.message}`.split('\n')) log(line, 'error');
    process.exitCode = EXIT_CODES.usage;
  }
  // `process.exit` joins every thread, so it would wait for ever for one that a terminal or a disk holds up.
  if (!((await output.flush()) && canExit)) process.removeAllListeners('SIGTERM').kill(process.pid, 'SIGTERM');
  process.exit();
}

/** Resolves to whether the worker thread has stopped. */
async function serveUntilSignalled(launching: Promise<RunningProxy>, log: Log): Promise<boolean> {
  // Set up before the start has ended, since traffic may flow by then.
  const { workerStopped } = await new Promise<{ workerStopped: boolean }>((resolve, reject) => {
    let firstAt: number | undefined;
    const stop = (signal: NodeJS.Signals): void => {
      const isFirst = firstAt === undefined;
      firstAt ??= performance.now();
      // A terminal that goes away sends SIGHUP more than once, and nobody means by it that streams are to be cut.
      if (!isFirst && (signal === 'SIGHUP' || performance.now() - firstAt < SAME_SIGNAL_MS)) return;
      launching.then((proxy) => {
        const { inFlight } = proxy.status();
        if (isFirst && inFlight > 0) log(`Waiting for ${inFlight} open requests. Signal again to cut them.`);
        else log(`${signal}: stopping${isFirst ? '' : ' at once'}.`);
        resolve(proxy.close());
      }, reject);
    };
    process.on('SIGTERM', stop).on('SIGINT', stop).on('SIGHUP', stop);
    launching.catch(reject);
  });
  const { exporters, unobservedRequests } = (await launching).status();
  if (unobservedRequests > 0) log(`${unobservedRequests} requests were forwarded without being observed.`, 'warn');
  for (const [name, { droppedRequests }] of Object.entries(exporters)) {
    if (droppedRequests > 0) log(`${name}: the spans of ${droppedRequests} requests could not be exported.`, 'warn');
  }
  return workerStopped;
}

export async function launchProxy(
  flags: Flags,
  env: Environment,
  { log, droppedLogLines, rows, onRow }: Output,
  { waitsForAdminPort = false } = {},
): Promise<RunningProxy> {
  const { settings, otlp, warnings } = readProxySettings(flags, env);
  const upstreams = replicasOf(settings);
  for (const warning of warnings) log(`WARNING: ${warning}`, 'warn');
  logDestinations(otlp, settings.otlpEndpoint !== undefined, log);
  const declared = Object.keys(PROXY_SETTINGS).map(variableOf);
  // No error, because Kubernetes sets such variables for a service named tokenwait.
  for (const name of Object.keys(env)) {
    if (/^TOKENWAIT_(?!SERVICE_|PORT_)/.test(name) && !declared.includes(name))
      log(`${name} is not a setting: see --help.`, 'warn');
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
    warnings,
    record: record === undefined ? undefined : { path: record, maxBytes, maxFiles },
    rows: rows === 'all' ? 'all' : otlp.traces ? 'none' : 'slow',
  };
  return startProxy({
    upstreams,
    host: settings.host,
    port: settings.port,
    adminHost: settings.adminHost,
    adminPort: settings.adminPort,
    waitsForAdminPort,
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
    startWorker: () => startWorker(workerData, log),
    onRow,
    log,
    droppedLogLines,
  });
}

function startWorker(settings: WorkerSettings, log: Log): Worker {
  const workerData = { ...settings, startedMs: Date.now() };
  // The build puts the worker's entry point beside this file's.
  const entry = new URL('proxy-worker.js', import.meta.url);
  const worker = new Worker(entry, { workerData, resourceLimits: WORKER_HEAP, stdout: true, stderr: true });
  // What a library prints there, as grpc-js does, Node would pass to the terminal on the forwarding thread.
  for (const stream of [worker.stdout, worker.stderr]) createInterface(stream).on('line', (line) => log(line, 'warn'));
  return worker;
}

function logDestinations({ traces, metrics }: WorkerSettings['otlp'], hasEndpoint: boolean, log: Log): void {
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
