import { hostname } from 'node:os';
import { expect, test } from 'vitest';
import { PROXY_SETTINGS, type ProxySettings } from './proxy-settings.ts';
import { readProxySettings } from './read-proxy-settings.ts';
import { replicasOf } from './replicas.ts';
import { type Environment, type Flags, readSettings, UsageError } from './table.ts';

const read = (flags: Flags, env: Environment = {}): ProxySettings => readSettings(PROXY_SETTINGS, flags, env);

function problemOf(flags: Flags): string | undefined {
  try {
    replicasOf(readProxySettings({ upstream: 'vllm:8000', ...flags }, {}).settings);
  } catch (error) {
    expect(error).toBeInstanceOf(UsageError);
    return (error as Error).message;
  }
}

test('by default it listens on loopback, and no limit cuts a generation of 310 s or a drain of 90 s', () => {
  expect(read({})).toMatchObject({
    host: '127.0.0.1',
    adminHost: '127.0.0.1',
    ttftTarget: [{ target: 0.5 }],
    headersTimeout: 3_600_000,
    idleTimeout: 1_800_000,
    drainTimeout: 600_000,
    maxBodySize: 64 * 2 ** 20,
    injectUsage: true,
  });
});

test.each([
  ['localhost:8000', 'http://localhost:8000/'],
  [':8000', 'http://localhost:8000/'],
  ['http://vllm:8000/', 'http://vllm:8000/'],
  ['HTTP://vllm:8000/v1/', 'http://vllm:8000/'],
  ['"vllm:8000/v1"\r', 'http://vllm:8000/'],
  ['[::1]:8000/v1/chat/completions', 'http://[::1]:8000/'],
  ['vllm:8000/v1/models', 'http://vllm:8000/'],
  ['vllm:8000/v1/messages', 'http://vllm:8000/'],
  ['https://gateway/llm/v1', 'https://gateway/llm'],
])('the upstream %j is %s', (upstream, href) => {
  expect(read({ upstream }).upstream.map(String)).toEqual([href]);
});

test.each([
  ['idleTimeout', '1.5s', 1500],
  ['idleTimeout', '250 MS', 250],
  ['drainTimeout', '2min', 120_000],
  ['maxBodySize', '500kB', 500_000],
  ['maxBodySize', '1Gi', 2 ** 30],
  ['injectUsage', 'off', false],
  ['host', '[::]', '::'],
  ['otlpEndpoint', 'collector:4318', new URL('http://collector:4318/v1/traces')],
  ['otlpEndpoint', 'http://collector:4318/v1/traces/', new URL('http://collector:4318/v1/traces')],
])('%s takes %j', (name, text, value) => {
  expect(String(read({ [name]: text })[name])).toBe(String(value));
});

test('a flag wins over our variable, that over the standard one, and an empty variable is unset', () => {
  const env = { TOKENWAIT_OTLP_ENDPOINT: 'ours', OTEL_EXPORTER_OTLP_ENDPOINT: 'standard' };
  const all = [read({ otlpEndpoint: 'flag' }, env), read({}, env), read({}, { ...env, TOKENWAIT_OTLP_ENDPOINT: '' })];
  expect(all.map(({ otlpEndpoint }) => otlpEndpoint?.host)).toEqual(['flag', 'ours', 'standard']);
});

test('the variables that Kubernetes sets for a service named tokenwait are no settings', () => {
  const env = { TOKENWAIT_PORT: 'tcp://10.0.0.7:80', TOKENWAIT_ADMIN_PORT: 'tcp://10.0.0.8:81' };
  expect(read({}, env)).toMatchObject({ port: 8080, adminPort: 8081 });
});

test('each upstream gets its own name and GPU source, and a loopback one the name of this machine', () => {
  const env = { TOKENWAIT_UPSTREAM: 'localhost:8000, vllm:8000/llm', TOKENWAIT_GPU_METRICS: 'none dcgm:9400' };
  expect(replicasOf(read({}, env)).map(({ name, gpu }) => [name, gpu && String(gpu.source)])).toEqual([
    [`${hostname()}:8000`, undefined],
    ['vllm:8000/llm', 'http://dcgm:9400/metrics'],
  ]);
});

test.each<[Flags, string]>([
  [{ upstream: '8000' }, '--upstream: "8000" is not a URL. Try http://localhost:8000.'],
  [{ upstream: 'http:/vllm' }, 'is not a URL'],
  [{ upstream: 'grpc://vllm' }, 'must start with http:// or https://'],
  [{ upstream: ['vllm:8000', 'vllm:8000/v1'] }, 'Give each --upstream once'],
  [{ port: '65536' }, 'Give a number up to 65535'],
  [{ port: '8081' }, '--port and --admin-port are both 8081'],
  [{ host: 'http://0.0.0.0' }, 'with no scheme or port'],
  [{ idleTimeout: '30' }, 'Give a unit'],
  [{ idleTimeout: '1constructor' }, 'Give a unit'],
  [{ maxBodySize: '3GiB' }, 'from 1 byte to 2GiB'],
  [{ upstreamCa: import.meta.dirname }, 'it is a folder'],
  [{ upstreamCa: import.meta.filename }, 'holds no PEM certificate'],
])('%j is refused with %j', (flags, message) => {
  expect(problemOf(flags)).toContain(message);
});

test.each<[Flags, boolean]>([
  [{ upstream: 'localhost:8080' }, true],
  [{ upstream: 'localhost:8080', host: '0.0.0.0' }, true],
  [{ upstream: 'localhost', port: '80' }, true],
  [{ upstream: '10.0.0.5:8080', host: '10.0.0.5' }, true],
  [{ upstream: 'localhost:8000', host: '10.0.0.5', port: '8000' }, false],
  [{ upstream: 'vllm:8080', host: '0.0.0.0' }, false],
])('%j would send requests back to the proxy: %s', (flags, loops) => {
  expect(problemOf(flags)).toEqual(loops ? expect.stringContaining("is the proxy's own") : undefined);
});

test.each([
  'http://me:hunter2@vllm',
  'me:hunter2@vllm',
  'http://me:hunter2,x@vllm',
  'http://me:hunter2//x@vllm',
  'vllm?key=hunter2',
])('the secret in %s is not echoed', (upstream) => {
  expect(problemOf({ upstream })).toMatch(/^(?!.*hunter2).*--upstream/s);
});
