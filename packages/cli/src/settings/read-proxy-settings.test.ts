import { expect, test } from 'vitest';
import { PROXY_SETTINGS } from './proxy-settings.ts';
import { readProxySettings } from './read-proxy-settings.ts';
import { type Environment, type Flags, flagOf } from './table.ts';

const read = (flags: Flags, env: Environment = {}) => readProxySettings({ upstream: 'vllm:8000', ...flags }, env);

test('only a setting that says where and what to forward can stop the start', () => {
  const fatal = Object.keys(PROXY_SETTINGS).filter((name) => {
    try {
      expect(read({ [name]: '' }).warnings[0]).toContain(flagOf(name));
      return false;
    } catch (error) {
      expect((error as Error).name).toBe('UsageError');
      return true;
    }
  });
  expect(fatal.join(' ')).toBe(
    'upstream upstreamCa upstreamCert upstreamKey host port allowRoute ' +
      'uploadTimeout connectTimeout headersTimeout idleTimeout drainTimeout maxBodySize maxHeldBodies',
  );
});

test.each<[Flags, Environment, string, object]>([
  [
    {},
    { OTEL_EXPORTER_OTLP_PROTOCOL: 'thrift' },
    'OTEL_EXPORTER_OTLP_PROTOCOL: "thrift"',
    { otlpProtocol: 'http/protobuf' },
  ],
  [{}, { OTEL_EXPORTER_OTLP_ENDPOINT: 'unix:///otel.sock' }, 'It is ignored.', { otlpEndpoint: undefined }],
  [{ sampleRate: '5' }, {}, 'It is taken to be 1.', { sampleRate: 1 }],
  [{ tenantHeader: 'authorization' }, {}, 'holds a credential', { tenantHeader: undefined }],
  [{ tenantHeader: 'x-tenant', isolateTenants: 'sure' }, {}, 'taken to be true', { isolateTenants: true }],
  [{ upstream: ['a', 'b'], gpuMetrics: 'none' }, {}, '--gpu-metrics: 1 given, for 2 --upstream.', { gpuMetrics: [] }],
  [{ upstream: ['a', 'b'], replica: ['x', 'x'] }, {}, 'the same name', { replica: [] }],
  [{ gpus: '0' }, {}, 'needs --gpu-metrics', { gpus: [] }],
  [{ ttftTarget: 'tenant:a=1s' }, {}, 'needs --tenant-header', {}],
  [{}, { OTEL_PROPAGATORS: 'B3, datadog' }, '"datadog" is ignored', { propagators: ['b3'] }],
  [{}, { OTEL_PROPAGATORS: 'datadog' }, '"datadog" is ignored', { propagators: ['tracecontext'] }],
  [{}, { OTEL_TRACES_SAMPLER: 'traceidratio' }, '--sample-rate', {}],
  [{}, { OTEL_TRACES_EXPORTER: 'zipkin' }, 'OTEL_TRACES_EXPORTER names', {}],
  [{}, { OTEL_METRICS_EXPORTER: 'prometheus' }, "admin port's /metrics", { otlpMetrics: false }],
  [{}, { OTEL_METRICS_EXPORTER: 'otlp' }, 'need --otlp-endpoint', {}],
  [{ otlpEndpoint: 'collector:4317' }, {}, '--otlp-protocol chooses', {}],
])('%j with %j is a warning', (flags, env, warning, settings) => {
  expect(read(flags, env)).toMatchObject({ settings, warnings: [expect.stringContaining(warning)] });
});

test.each<Flags>([{ otlpEndpoint: 'localhost:8081' }, { otlpEndpoint: 'collector', isolateTenants: true }])(
  'with %j, spans would go where they must not, so they are not sent',
  (flags) => {
    expect(read(flags)).toMatchObject({ otlp: { traces: undefined }, warnings: [expect.any(String)] });
  },
);

test('an empty --admin-token locks the admin port, and does not open it', () => {
  const [first, second] = [read({ adminToken: '' }), read({ adminToken: ' ' })];
  expect([first.settings.adminToken?.length, first.warnings[1]]).toEqual([
    36,
    expect.stringContaining('but its probes'),
  ]);
  expect(second.settings.adminToken).not.toBe(first.settings.adminToken);
});

const GRPC = { OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc', OTEL_EXPORTER_OTLP_ENDPOINT: 'c:4317' };
const METRICS = { OTEL_METRICS_EXPORTER: 'otlp' };

test.each<[Flags, Environment, ...(string | undefined)[]]>([
  [{}, GRPC, 'https://c:4317', undefined],
  [{}, { ...GRPC, OTEL_EXPORTER_OTLP_INSECURE: 'true' }, 'http://c:4317', undefined],
  [{}, { ...GRPC, ...METRICS, OTEL_EXPORTER_OTLP_ENDPOINT: 'http://c:4317' }, 'http://c:4317', 'http://c:4317'],
  [{ otlpEndpoint: 'flag:4317' }, GRPC, 'http://flag:4317', undefined],
  [{ otlpEndpoint: 'c/x/v1/traces' }, METRICS, 'http://c/x/v1/traces', 'http://c/x/v1/metrics'],
  [
    { otlpEndpoint: 'c' },
    { ...METRICS, OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: 'p/m' },
    'http://c/v1/traces',
    'http://p/m',
  ],
  [{ otlpEndpoint: 'c' }, { ...METRICS, OTEL_TRACES_EXPORTER: 'none' }, undefined, 'http://c/v1/metrics'],
  [{ otlpEndpoint: 'c' }, { ...METRICS, OTEL_SDK_DISABLED: 'TRUE' }, undefined, undefined],
])('%j with %j sends spans to %s and metrics to %s', (flags, env, ...urls) => {
  const { otlp, warnings } = read(flags, env);
  expect([otlp.traces?.url, otlp.metrics?.url, ...warnings]).toEqual(urls);
});
