import { ExportResultCode } from '@opentelemetry/core';
import type { SpanExporter } from '@opentelemetry/sdk-trace-base';
import { CAUSES } from '@tokenwait/core';
import type { Finished } from '@tokenwait/otel';
import { expect, test, vi } from 'vitest';
import { MAX_LABEL_SETS } from '../../packages/proxy/src/worker/metrics/label-limit.ts';
import { ASK, STREAM } from '../kit/client.ts';
import { elapse, Inbox } from '../kit/inbox.ts';
import { type Settings, setUp } from '../kit/proxy.ts';
import { METRICS, replyOf, SSE, streamOf } from '../kit/replies.ts';
import { type Answer, HELLO, replies, streams } from '../kit/servers.ts';

const OPENMETRICS = 'application/openmetrics-text';
const TIMED = streamOf('chat', ['a', 'b', 'c'], METRICS);
const timed = streams(30, ...TIMED.slice(0, 2), 20, ...TIMED.slice(2));
const hang: Answer = ({ response }) => response.writeHead(200, SSE).flushHeaders();
const answering = (result: Parameters<Parameters<SpanExporter['export']>[1]>[0]): SpanExporter => ({
  export: (_spans, done) => done(result),
  shutdown: async () => {},
});
const otlp = answering({ code: ExportResultCode.SUCCESS });

const scrape = async (url: string, accept = 'text/plain'): Promise<string> =>
  (await fetch(`${url}/metrics`, { headers: { accept } })).text();

/** The values of the series of that name which have all those labels. */
function values(page: string, name: string, ...labels: string[]): number[] {
  return page
    .split('\n')
    .filter((line) => line.split(/[{ ]/)[0] === name && labels.every((label) => line.includes(label)))
    .map((line) => Number(line.split(' ').at(-1)));
}

async function watch(answer: Answer, telemetry: Settings['telemetry'] = {}) {
  const finished = new Inbox<Finished>();
  const { vllm, proxy } = await setUp(answer, {
    tenantHeader: 'x-tenant',
    telemetry: { ...telemetry, onRequest: finished.push },
  });
  const pageAfter = async (requests: number, accept?: string): Promise<string> => {
    await finished.until((items) => items.length >= requests);
    return scrape(proxy.adminUrl, accept);
  };
  return { vllm, proxy, finished, pageAfter };
}

test('a request is counted with the same figures as its span', async () => {
  const { proxy, finished, pageAfter } = await watch(timed, { ttftTarget: 0.01 });
  await proxy.call(STREAM).reply;
  const page = await pageAfter(1);
  const { row, attributes } = await finished.next();
  const genAi = ['gen_ai_operation_name="chat"', 'gen_ai_provider_name="vllm"', 'gen_ai_request_model="m"'];
  expect(values(page, 'gen_ai_server_request_duration_seconds_sum', ...genAi, 'error_type=""')).toEqual([row.duration]);
  expect(values(page, 'gen_ai_server_time_to_first_token_seconds_sum', ...genAi)).toEqual([row.ttft]);
  expect(values(page, 'gen_ai_server_time_per_output_token_seconds_sum', ...genAi)).toEqual([row.itl]);
  expect(values(page, 'tokenwait_ttft_seconds_sum', 'r0', '"true"')).toEqual([row.ttft]);
  expect(values(page, 'tokenwait_phase_seconds_sum', 'source="measured"')).toEqual(Object.values(row.phases));
  expect(values(page, 'tokenwait_phase_seconds_count')).toEqual([1, 1, 1, 1, 1, 1]);
  expect(values(page, 'tokenwait_itl_seconds_sum', '"max"')).toEqual([attributes['tokenwait.itl.max']]);
  const waits = values(page, 'tokenwait_wait_seconds_total', 'slow="true"');
  expect(waits.reduce((a, b) => a + b)).toBeCloseTo(row.ttft ?? Number.NaN, 6);
  expect(values(page, 'tokenwait_slow_requests_total', 'r0', `"${row.cause}"`)).toEqual([1]);
  expect(values(page, 'tokenwait_requests_total', 'r0', '"ok"')).toEqual([1]);
  const tokens = ['input', 'cached', 'output'].flatMap((kind) => values(page, `tokenwait_${kind}_tokens_total`));
  expect(tokens).toEqual([100, 64, 3]);
});

test('what alerts use is there at zero before any request, and what is unknown is absent', async () => {
  const page = await (await watch(timed)).pageAfter(0);
  expect(values(page, 'tokenwait_requests_total', 'r0')).toEqual(Array(6).fill(0));
  expect(values(page, 'tokenwait_slow_requests_total', 'r0')).toEqual(CAUSES.map(() => 0));
  expect(values(page, 'tokenwait_ttft_seconds_count', 'r0')).toEqual([0, 0]);
  for (const name of ['export_dropped_requests_total', 'internal_errors_total', 'engine_stuck_seconds']) {
    expect(values(page, `tokenwait_${name}`), name).toEqual([0]);
  }
  expect(page).not.toContain('tokenwait_cached_tokens_total');
});

test('a waiting stream shows at once, and its wait is still counted when its client gives up', async () => {
  const { vllm, proxy, pageAfter } = await watch(hang, { ttftTarget: 0.01 });
  const call = proxy.call(STREAM);
  await Promise.all([vllm.requests.next(), call.head]);
  await elapse(50);
  const during = await pageAfter(0);
  expect(values(during, 'tokenwait_requests_in_flight')).toEqual([1]);
  expect(values(during, 'tokenwait_oldest_waiting_seconds')[0]).toBeGreaterThanOrEqual(0.05);
  call.hangUp();
  const after = await pageAfter(1);
  expect(values(after, 'tokenwait_oldest_waiting_seconds')).toEqual([0]);
  expect(values(after, 'tokenwait_ttft_seconds_sum', 'r0', '"false"')[0]).toBeGreaterThanOrEqual(0.05);
  expect(values(after, 'gen_ai_server_request_duration_seconds_count', 'error_type="client_closed"')).toEqual([1]);
  expect(after).not.toContain('gen_ai_server_time_to_first_token_seconds');
});

test('a quick refusal does not pass for a fast request', async () => {
  const { proxy, pageAfter } = await watch(replies({}, 503), { ttftTarget: 60 });
  await proxy.call(STREAM).reply;
  const page = await pageAfter(1);
  expect(values(page, 'tokenwait_requests_total', 'r0', '"rejected"')).toEqual([1]);
  expect(values(page, 'tokenwait_ttft_seconds_count', 'r0')).toEqual([0, 0]);
});

test('exemplars name the trace, only in OpenMetrics, and only where spans go to a backend', async () => {
  const [traced, untraced] = [await watch(timed, { exporters: { otlp } }), await watch(timed)];
  await Promise.all([traced.proxy.call(STREAM).reply, untraced.proxy.call(STREAM).reply]);
  const { traceId, spanId, ttft } = (await traced.finished.next()).row;
  const open = await traced.pageAfter(1, OPENMETRICS);
  expect(open).toContain(` 1 # {trace_id="${traceId}",span_id="${spanId}"} ${ttft} `);
  expect(open).toContain('# TYPE tokenwait_requests counter\ntokenwait_requests_total{');
  expect(open).toMatch(/\n# EOF\n$/);
  const classic = await traced.pageAfter(1);
  expect(classic).toContain('# TYPE tokenwait_requests_total counter\ntokenwait_requests_total{');
  expect(classic).not.toMatch(/trace_id|EOF/);
  expect(await untraced.pageAfter(1, OPENMETRICS)).not.toContain('trace_id');
});

test('the format follows the Accept header', async () => {
  const { adminUrl } = (await watch(timed)).proxy;
  const cases = {
    [`${OPENMETRICS};version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3,*/*;q=0.2`]: OPENMETRICS,
    'Application/OpenMetrics-Text ; version=1.0.0': OPENMETRICS,
    [`${OPENMETRICS};q=0.2, text/plain`]: 'text/plain',
    [`${OPENMETRICS};q=0`]: 'text/plain',
    'text/html,*/*;q=0.8': 'text/plain',
  };
  for (const [accept, type] of Object.entries(cases)) {
    const { headers } = await fetch(`${adminUrl}/metrics`, { method: 'HEAD', headers: { accept } });
    expect(headers.get('content-type')?.split(';')[0], accept).toBe(type);
  }
});

test('tenants, and models that the server does not serve, are in no label', async () => {
  const { proxy, pageAfter } = await watch(replies({}, 404));
  await proxy.call({ ...ASK, model: 'invented' }, { headers: { 'x-tenant': 'acme' } }).reply;
  const page = await pageAfter(1);
  expect(values(page, 'gen_ai_server_request_duration_seconds_count', 'model=""', '"404"')).toEqual([1]);
  expect(page).not.toContain('invented');
});

test('a server that takes any model name still gives bounded series, each once, and no count is lost', async () => {
  const { proxy, pageAfter } = await watch(replies(replyOf('chat', 2)));
  const odd = ['a"} 1\\\nb', 'x\ud800', 'x\ud801'];
  const models = [...odd, ...Array.from({ length: MAX_LABEL_SETS + 10 }, (_, index) => `model-${index}`)];
  for (const model of models) await proxy.call({ ...ASK, model }).reply;
  const page = await pageAfter(models.length);
  const counts = values(page, 'gen_ai_server_request_duration_seconds_count', 'error_type=""');
  expect(counts).toHaveLength(MAX_LABEL_SETS + 1);
  expect(counts.reduce((a, b) => a + b)).toBe(models.length);
  expect(values(page, 'tokenwait_input_tokens_total', '"_OTHER"')).toEqual([1200]);
  expect(page).toContain('gen_ai_request_model="a\\"} 1\\\\\uFFFDb"');
  const series = page.split(/\n+/).map((line) => line.replace(/ \S+$/, ''));
  expect(new Set(series).size).toBe(series.length);
});

test('lost traces and failed scrapes are counted', async () => {
  const error = Object.assign(new Error('refused'), { code: 400 });
  const exporters = { otlp: answering({ code: ExportResultCode.FAILED, error }) };
  const { vllm, proxy, pageAfter } = await watch(timed, { exporters });
  await proxy.call(STREAM).reply;
  await proxy.log.find((line) => line.includes('cannot export'));
  vllm.server.close().closeAllConnections();
  await vi.waitUntil(() => proxy.status().scrapeFailures > 0, 20_000);
  await pageAfter(1); // A second scrape must not count them again.
  const page = await pageAfter(1);
  expect(values(page, 'tokenwait_export_dropped_requests_total', 'otlp')).toEqual([1]);
  expect(values(page, 'tokenwait_export_failures_total', 'otlp')).toEqual([1]);
  expect(values(page, 'tokenwait_scrape_failures_total')[0]).toBeGreaterThan(0);
});

test('TTFT is counted when the first token comes, once, and not when a long answer ends', async () => {
  const { vllm, proxy, pageAfter } = await watch(hang);
  const call = proxy.call(STREAM);
  const [{ response }] = await Promise.all([vllm.requests.next(), call.head]);
  response.write(TIMED.slice(0, 2).join(''));
  await call.received('"a"');
  const during = await pageAfter(0);
  expect(values(during, 'tokenwait_requests_total', 'r0', '"ok"')).toEqual([0]);
  response.end(TIMED.slice(2).join(''));
  for (const page of [during, await pageAfter(1)]) {
    expect(values(page, 'tokenwait_ttft_seconds_count', 'r0', '"true"')).toEqual([1]);
    expect(values(page, 'gen_ai_server_time_to_first_token_seconds_count', '"chat"', 'model="m"')).toEqual([1]);
    expect(values(page, 'tokenwait_phase_seconds_count', '"ingress"')).toEqual([1]);
  }
});

test('a request is counted when it ends, though its verdict waits for one that it may have blocked', async () => {
  const { vllm, proxy, finished, pageAfter } = await watch(hang);
  await Promise.all([proxy.call(STREAM).head, vllm.requests.next()]);
  const call = proxy.call(STREAM);
  const [{ response }] = await Promise.all([vllm.requests.next(), call.head]);
  response.end(TIMED.join(''));
  await call.reply;
  const page = await pageAfter(0);
  expect(finished.items).toEqual([]);
  expect(values(page, 'tokenwait_requests_total', 'r0', '"ok"')).toEqual([1]);
  expect(values(page, 'gen_ai_server_time_to_first_token_seconds_count')).toEqual([1]);
  expect(values(page, 'tokenwait_output_tokens_total')).toEqual([3]);
});

test('a request that is sampled out counts once, and gives no exemplar', async () => {
  const { proxy, pageAfter } = await watch(timed, {
    exporters: { otlp },
    sampleRate: 1e-9,
    ttftTarget: 60,
    decodeTarget: 1e-3,
  });
  await proxy.call(STREAM).reply;
  const page = await pageAfter(1, OPENMETRICS);
  expect(values(page, 'tokenwait_requests_total', 'r0', '"ok"')).toEqual([1]);
  expect(page).not.toContain('trace_id');
});

test.each([
  ['estimated', ['handoff', 'queue_wait', 'prefill'], ''],
  ['unsplit', ['handoff'], 'vllm:num_requests_running{engine="0"} 0\nvllm:num_requests_running{engine="1"} 0\n'],
])('%s phases are kept apart from measured ones', async (source, phases, gauges) => {
  const { vllm, proxy, pageAfter } = await watch(streams(30, ...HELLO));
  await vllm.showMetrics(gauges);
  await proxy.call(STREAM).reply;
  const found = [...(await pageAfter(1)).matchAll(/^tokenwait_phase_seconds_count\{.*phase="(\w+)",source="(\w+)"/gm)];
  const phasesFrom = (wanted: string) => found.filter((match) => match[2] === wanted).map((match) => match[1]);
  expect([phasesFrom(source), phasesFrom('measured')]).toEqual([phases, ['ingress', 'tokenize', 'decode']]);
});
