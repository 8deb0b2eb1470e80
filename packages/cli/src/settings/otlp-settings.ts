import type { Setting, Table } from './table.ts';
import * as value from './values.ts';

type Signal = 'TRACES' | 'METRICS';

/** A variable for one signal is the whole URL. Any other setting is a base, to which the signal's path is added. */
export function endpointSetting(signal: Signal) {
  const path = `/v1/${signal.toLowerCase()}`;
  return {
    takes: 'URL',
    parse(text) {
      const url = value.httpUrl(text, 'http://localhost:4318');
      url.pathname = url.pathname.replace(/(\/v1\/traces)?\/*$/, path);
      return url;
    },
    variables: {
      [`OTEL_EXPORTER_OTLP_${signal}_ENDPOINT`]: (text: string) => value.httpUrl(text, `http://localhost:4318${path}`),
      OTEL_EXPORTER_OTLP_ENDPOINT: undefined,
    },
    doc: 'An OTLP receiver. Without one, each slow request gets a line on standard output.',
  } satisfies Setting<URL>;
}

export function protocolSetting(signal: Signal) {
  return {
    takes: 'PROTOCOL',
    parse: value.oneOf('http/protobuf', 'http/json', 'grpc'),
    default: 'http/protobuf',
    variables: { [`OTEL_EXPORTER_OTLP_${signal}_PROTOCOL`]: undefined, OTEL_EXPORTER_OTLP_PROTOCOL: undefined },
    doc: '`http/protobuf`, `http/json` or `grpc`.',
  } satisfies Setting;
}

export const OTLP_SETTINGS = {
  otlpEndpoint: endpointSetting('TRACES'),
  otlpProtocol: protocolSetting('TRACES'),
  otlpMetrics: {
    parse: value.onOff,
    default: 'false',
    variables: { OTEL_METRICS_EXPORTER: (text) => /\botlp\b/i.test(text) },
    doc: 'Send the metrics over OTLP too. In the standard variable, `otlp` turns this on.',
  },
  otlpMetricsInterval: {
    takes: 'DURATION',
    parse: value.milliseconds,
    default: '60s',
    variables: { OTEL_METRIC_EXPORT_INTERVAL: (text) => value.milliseconds(text.replace(/\d$/, '$&ms')) },
    doc: 'Between exports of the metrics. The standard variable is in milliseconds.',
  },
  propagators: {
    takes: 'NAME',
    parse: (text: string) => text.toLowerCase(),
    separator: /[\s,]+/,
    default: 'tracecontext,baggage',
    variables: { OTEL_PROPAGATORS: undefined },
    doc: 'Formats of trace context: `tracecontext`, `baggage`, `b3`, `b3multi`, `jaeger`, `xray`, `ottrace` or `none`.',
  },
  phaseSpans: {
    takes: 'WHICH',
    parse: value.oneOf('all', 'notable'),
    default: 'all',
    doc: '`notable` gives a span for each phase only to slow, failed and abandoned requests and their blockers. Others get one span.',
  },
} satisfies Table;
