import { OTLPTraceExporter as JsonExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { OTLPTraceExporter as ProtobufExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import type { SpanExporter } from '@opentelemetry/sdk-trace-base';
import type { RequestRow } from '@tokenwait/core';
import { type RunningProxy, startProxy } from '@tokenwait/proxy';
import { renderLivePage } from '@tokenwait/ui';
import manifest from '../../../package.json' with { type: 'json' };
import { putStreamsFirst } from './background-threads.ts';
import { fileProblem } from './file-problem.ts';
import { openRecordFile } from './record-file.ts';
import { PROXY_SETTINGS, type ProxySettings, targetsOf } from './settings/proxy-settings.ts';
import { replicasOf } from './settings/replicas.ts';
import { type Environment, type Flags, readSettings, UsageError, variableOf } from './settings/table.ts';
import { slowLine } from './slow-line.ts';
import { letYoungGrow } from './small-heap.ts';
import { lineWriter } from './terminal.ts';

export interface Output {
  log(line: string): void;
  /** `exported` is whether its spans go to an OTLP receiver. */
  onRequest(row: RequestRow, exported: boolean): void;
}

/** Runs until SIGTERM or SIGINT has been handled. */
export async function runProxy(flags: Flags): Promise<void> {
  letYoungGrow();
  putStreamsFirst();
  const [log, print] = [lineWriter(process.stderr), lineWriter(process.stdout)];
  const proxy = await launchProxy(flags, process.env, {
    log,
    onRequest: (row, exported) => void (row.slow && !exported && print(slowLine(row))),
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
  for (const [name, { droppedRequests }] of Object.entries(proxy.status().exporters)) {
    if (droppedRequests > 0) log(`${name}: the spans of ${droppedRequests} requests could not be exported.`);
  }
}

export async function launchProxy(flags: Flags, env: Environment, { log, onRequest }: Output): Promise<RunningProxy> {
  const settings = readSettings(PROXY_SETTINGS, flags, env);
  const upstreams = replicasOf(settings);
  if (settings.isolateTenants && !settings.tenantHeader)
    throw new UsageError('--isolate-tenants needs --tenant-header.');
  const exporters = await exportersOf(settings, env, log);
  const declared = Object.keys(PROXY_SETTINGS).map(variableOf);
  // No error, because Kubernetes sets such variables for a service named tokenwait.
  for (const name of Object.keys(env)) {
    if (/^TOKENWAIT_(?!SERVICE_|PORT_)/.test(name) && !declared.includes(name))
      log(`${name} is not a setting: see --help.`);
  }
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
    tenantHeader: settings.tenantHeader,
    pageHtml: renderLivePage({ traceUrl: settings.traceUrl }),
    version: manifest.version,
    telemetry: {
      exporters,
      sampleRate: settings.sampleRate,
      ...targetsOf(settings),
      stuckAfter: settings.stuckAfter / 1000,
      isolateTenants: settings.isolateTenants,
      onRequest: ({ row }) => onRequest(row, 'otlp' in exporters),
    },
    log,
  });
}

async function exportersOf(
  settings: ProxySettings,
  env: Environment,
  log: Output['log'],
): Promise<Record<string, SpanExporter>> {
  const { otlpEndpoint: url, otlpProtocol, record } = settings;
  const exporters: Record<string, SpanExporter> = {};
  const disabled =
    /^\s*true\s*$/i.test(env.OTEL_SDK_DISABLED ?? '') || /^\s*none\s*$/i.test(env.OTEL_TRACES_EXPORTER ?? '');
  if (url && !disabled) {
    exporters.otlp = new (otlpProtocol === 'http/json' ? JsonExporter : ProtobufExporter)({ url: url.href });
    log(`Sending spans to ${url.origin}${url.pathname} as ${otlpProtocol}`);
    if (url.port === '4317') log('Port 4317 is usually gRPC, which tokenwait does not send. OTLP/HTTP is on 4318.');
  } else if (url) log('OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER turns the OTLP export off.');
  else
    log(
      'No OTLP endpoint, so slow requests are printed here. For traces, set --otlp-endpoint or OTEL_EXPORTER_OTLP_ENDPOINT.',
    );
  if (record !== undefined) {
    const limits = { maxBytes: settings.maxRecordSize, maxFiles: settings.maxRecordFiles };
    exporters.record = await openRecordFile(record, { ...limits, log }).catch((error: unknown) => {
      throw new UsageError(`--record: ${fileProblem(record, error)}`);
    });
  }
  return exporters;
}
