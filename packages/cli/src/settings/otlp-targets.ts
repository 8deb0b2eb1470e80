import type { OtlpTarget } from '@tokenwait/proxy/worker';
import { readLeniently } from './lenient.ts';
import { endpointSetting, protocolSetting } from './otlp-settings.ts';
import type { ProxySettings } from './proxy-settings.ts';
import { leadsTo } from './replicas.ts';
import type { Environment, Flags } from './table.ts';

/** Standard variables that change nothing here: their names, the values that ask for what we do anyway, and why. */
const NOT_HONOURED: [name: RegExp, harmless: RegExp | undefined, reason: string][] = [
  [
    /^OTEL_TRACES_EXPORTER$/,
    /^(otlp|none)$/,
    'names an exporter other than otlp, the only one there is. --record writes spans to a file.',
  ],
  [
    /^OTEL_METRICS_EXPORTER$/,
    /^(otlp|none)$/,
    "names an exporter other than otlp. Prometheus can always read the admin port's /metrics.",
  ],
  [/^OTEL_LOGS_EXPORTER$/, /^none$/, 'is ignored. The log goes to standard error.'],
  [
    /^OTEL_TRACES_SAMPLER$/,
    /^always_on$/,
    'is ignored, since it would hide slow requests. --sample-rate samples by verdict.',
  ],
  [/^OTEL_BSP_/, undefined, 'is ignored. Spans are batched by whole requests.'],
  [/^OTEL_(?!LOGRECORD_).*_COUNT_LIMIT$/, undefined, 'is ignored, since explain needs every attribute.'],
  [
    /^OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE$/,
    /^cumulative$/,
    "is ignored. Metrics are cumulative, which the Collector's cumulativetodelta processor can change.",
  ],
  [
    /^OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION$/,
    /^explicit_bucket_histogram$/,
    'is ignored. Histograms have explicit buckets.',
  ],
  [/^OTEL_(EXPERIMENTAL_)?CONFIG_FILE$/, undefined, 'is not read. Use flags or environment variables.'],
];

/** Where spans and metrics go over OTLP. `warn` hears of each setting that is not honoured. */
export function otlpTargetsOf(
  settings: ProxySettings,
  flags: Flags,
  env: Environment,
  warn: (problem: string) => void,
): { traces?: OtlpTarget; metrics?: OtlpTarget } {
  const read = (name: string): string => env[name]?.trim().toLowerCase() ?? '';
  if (read('OTEL_SDK_DISABLED') === 'true') return {};
  for (const name of Object.keys(env).filter(read)) {
    const [, harmless, reason] = NOT_HONOURED.find(([names]) => names.test(name)) ?? [];
    if (reason && !harmless?.test(read(name))) warn(`${name} ${reason}`);
  }

  const targetOf = (
    signal: string,
    { otlpEndpoint, otlpProtocol: protocol }: Pick<ProxySettings, 'otlpEndpoint' | 'otlpProtocol'>,
    isOurs: boolean,
  ): OtlpTarget | undefined => {
    if (!otlpEndpoint) return undefined;
    if (leadsTo(otlpEndpoint, settings.adminHost, settings.adminPort))
      return void warn(
        "--otlp-endpoint is the proxy's own admin port, so it is ignored. Only vLLM should send spans there.",
      );
    const standard = (name: string): string =>
      read(`OTEL_EXPORTER_OTLP_${signal}_${name}`) || read(`OTEL_EXPORTER_OTLP_${name}`);
    const url = new URL(otlpEndpoint);
    // https://opentelemetry.io/docs/specs/otel/protocol/exporter/: for gRPC, an endpoint with no scheme means TLS.
    if (protocol === 'grpc' && !isOurs && !standard('ENDPOINT').includes('://') && standard('INSECURE') !== 'true')
      url.protocol = 'https:';
    if (url.port === (protocol === 'grpc' ? '4318' : '4317'))
      warn(
        `Port ${url.port} is not usually for ${protocol}. gRPC is on 4317, HTTP on 4318, and --otlp-protocol chooses.`,
      );
    return { url: protocol === 'grpc' ? url.origin : url.href, protocol };
  };
  const hasOurEndpoint = flags.otlpEndpoint !== undefined || read('TOKENWAIT_OTLP_ENDPOINT') !== '';
  const traces = read('OTEL_TRACES_EXPORTER') === 'none' ? undefined : targetOf('TRACES', settings, hasOurEndpoint);
  if (!settings.otlpMetrics) return { traces };

  // A variable that is for metrics alone outranks our own settings, which are for both signals.
  const [ownEndpoint, ownProtocol] = ['ENDPOINT', 'PROTOCOL'].map((name) => read(`OTEL_EXPORTER_OTLP_METRICS_${name}`));
  const ofMetrics = readLeniently(
    { otlpEndpoint: endpointSetting('METRICS'), otlpProtocol: protocolSetting('METRICS') },
    { ...flags, ...(ownEndpoint && { otlpEndpoint: undefined }), ...(ownProtocol && { otlpProtocol: undefined }) },
    {
      ...env,
      ...(ownEndpoint && { TOKENWAIT_OTLP_ENDPOINT: '' }),
      ...(ownProtocol && { TOKENWAIT_OTLP_PROTOCOL: '' }),
    },
    warn,
  );
  if (!ofMetrics.otlpEndpoint)
    warn('Metrics over OTLP need --otlp-endpoint or OTEL_EXPORTER_OTLP_METRICS_ENDPOINT, so none are sent.');
  return { traces, metrics: targetOf('METRICS', ofMetrics, hasOurEndpoint && !ownEndpoint) };
}
