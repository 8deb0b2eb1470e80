import { readFileSync } from 'node:fs';
import { MODEL, playTraffic, type SimulatedEngine, startEngine } from '@tokenwait/sim';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { METRICS } from '../../packages/proxy/src/worker/metrics/table.ts';
import { until } from '../kit/until.ts';
import { type Jaeger, startJaeger } from './helpers/jaeger.ts';
import { inRepository } from './helpers/paths.ts';
import { metricsIn, type Prometheus, promtool, startPrometheus } from './helpers/prometheus.ts';
import { type RunningProxy, startProxy } from './helpers/proxy.ts';

interface Dashboard {
  panels: { title: string; targets?: { expr: string; legendFormat: string; exemplar?: boolean }[] }[];
  templating: { list: { name: string; query: string }[] };
}
type Rules = { groups: { rules: { name: string; query: string; health: string; lastError?: string }[] }[] };
type Exemplars = { exemplars: { labels: { trace_id: string; span_id: string }; value: string }[] }[];

const dashboard: Dashboard = JSON.parse(
  readFileSync(inRepository('examples/grafana/dashboards/tokenwait.json'), 'utf8'),
);
const targets = dashboard.panels.flatMap(({ title, targets = [] }) => targets.map((each) => ({ ...each, title })));
/** As Grafana would send it. */
const filled = (expr: string, replica = '.*'): string =>
  expr.replaceAll('$__rate_interval', '10m').replaceAll('$replica', replica);

let engine: SimulatedEngine;
let jaeger: Jaeger;
let proxy: RunningProxy;
let prometheus: Prometheus;

const firstValue = async (expr: string): Promise<number> => (await prometheus.query(expr))[0]?.value ?? Number.NaN;
const holds = (expr: string): Promise<boolean> => until(expr, async () => (await prometheus.query(expr)).length > 0);

async function expectMetricsExist(expr: string): Promise<void> {
  expect(metricsIn(expr), expr).not.toEqual([]);
  expect(await prometheus.api('label/__name__/values')).toEqual(expect.arrayContaining(metricsIn(expr)));
}

beforeAll(async () => {
  engine = await startEngine();
  jaeger = await startJaeger();
  proxy = await startProxy(
    ['--upstream', engine.url, '--replica', 'simulated', '--stuck-after', '3s', '--tenant-header', 'x-tenant'],
    {
      OTEL_EXPORTER_OTLP_ENDPOINT: jaeger.otlpUrl,
    },
  );
  prometheus = await startPrometheus(proxy.adminUrl);
  await holds('up == 1');
  for (const fault of ['calm', 'long_prompt', 'full_slots', 'changed_prefix'] as const) {
    await playTraffic({ url: proxy.url, fault, setSlowdown: engine.setSlowdown });
  }
  const { requestsStarted } = (await (await fetch(`${proxy.adminUrl}/status`)).json()) as { requestsStarted: number };
  await holds(`sum(tokenwait_requests_total{outcome="ok"}) == ${requestsStarted}`);
  await holds('replica:tokenwait_ttft_seconds:p99_5m');
});

afterAll(async () => {
  await prometheus?.stop();
  await engine?.close();
  await proxy?.stop();
  await jaeger?.stop();
});

test('promtool accepts the classic page, with every metric on it', async () => {
  const page = await (await fetch(`${proxy.adminUrl}/metrics`)).text();
  expect([...page.matchAll(/^# TYPE (\S+)/gm)].map(([, name]) => name).sort()).toEqual(Object.keys(METRICS).sort());
  expect(promtool(['check', 'metrics'], page)).toEqual({ status: 0, output: '' });
});

test("promtool accepts the example's configuration, and the rules pass their tests", () => {
  expect(promtool(['check', 'config', inRepository('examples/prometheus/prometheus.yml')])).toMatchObject({
    status: 0,
  });
  expect(promtool(['test', 'rules', inRepository('examples/prometheus/rules.test.yml')])).toMatchObject({ status: 0 });
});

test.for(targets)('the panel $title has data for $legendFormat', async ({ expr, legendFormat }) => {
  await expectMetricsExist(filled(expr));
  const legend = [...legendFormat.matchAll(/\{\{(\w+)\}\}/g)].map(([, label]) => label);
  for (const replica of ['.*', 'simulated']) {
    const samples = (await prometheus.query(filled(expr, replica))).filter(({ value }) => Number.isFinite(value));
    expect(samples).not.toEqual([]);
    expect(Object.keys(samples[0]?.labels ?? {})).toEqual(expect.arrayContaining(legend));
  }
});

test("the dashboard's menu lists the replicas", async () => {
  const { query = '' } = dashboard.templating.list.find(({ name }) => name === 'replica') ?? {};
  const [, metric = '', label] = /^label_values\((\w+), (\w+)\)$/.exec(query) ?? [];
  expect(await prometheus.api(`label/${label}/values`, { 'match[]': metric })).toEqual(['simulated']);
});

test('every rule runs on metrics that exist', async () => {
  const rules = (await prometheus.api<Rules>('rules')).groups.flatMap((group) => group.rules);
  const written = readFileSync(inRepository('examples/prometheus/rules.yml'), 'utf8').match(/- (alert|record):/g);
  expect(rules).toHaveLength(written?.length ?? Number.NaN);
  for (const { name, query, health, lastError } of rules) {
    expect(health, `${name}: ${lastError}`).toBe('ok');
    await expectMetricsExist(query);
    // Without its thresholds, a rule whose labels match nothing would still return nothing.
    expect(await prometheus.query(query.replace(/ (>|==) [\d.]+(?= and |$)/g, '')), name).not.toEqual([]);
  }
});

test.for(targets.filter(({ exemplar }) => exemplar))('a dot on $title opens its trace in Jaeger', async ({ expr }) => {
  const series = await prometheus.api<Exemplars>('query_exemplars', { query: filled(expr) });
  const [highest] = series.flatMap(({ exemplars }) => exemplars).sort((a, b) => Number(b.value) - Number(a.value));
  if (!highest) throw new Error('Prometheus has no exemplar.');
  const { trace_id, span_id } = highest.labels;
  const span = await until('the trace', async () =>
    (await jaeger.spans(trace_id)).find(({ spanId }) => spanId === span_id),
  );
  expect(span.name).toBe(`chat ${MODEL}`);
  const figures = [...Object.values(span.attributes), span.seconds];
  expect(figures).toContainEqual(expect.closeTo(Number(highest.value), 5));
});

// Last, because the engine does not recover.
test('a stuck engine raises its alert, and the requests abandoned on it raise P99', async () => {
  const p99 = filled(targets.find(({ title }) => title === 'P99 TTFT')?.expr ?? '');
  const before = await firstValue(p99);
  engine.setSlowdown(10_000);
  const client = new AbortController();
  const body = JSON.stringify({ model: MODEL, messages: [{ role: 'user', content: 'Hello' }], stream: true });
  const request = { method: 'POST', body, signal: client.signal };
  const replies = await Promise.all(
    Array.from({ length: 8 }, () => fetch(`${proxy.url}/v1/chat/completions`, request)),
  );
  expect(replies.map(({ status }) => status)).toEqual(Array(8).fill(200));
  await holds('ALERTS{alertname="TokenwaitEngineStuck", replica="simulated"}');
  await holds(`tokenwait_oldest_waiting_seconds > ${2 * before}`);
  client.abort();
  await holds('tokenwait_ttft_seconds_count{first_token="false"} == 8');
  expect(await firstValue(p99)).toBeGreaterThan(before);
  await holds(`replica:tokenwait_ttft_seconds:p99_5m > ${1.1 * before}`);
});
