import http from 'node:http';
import type { ReadableSpan } from '@opentelemetry/sdk-trace-base';
import { describe, expect, test } from 'vitest';
import { STREAM } from '../kit/client.ts';
import { elapse, Inbox } from '../kit/inbox.ts';
import { proxyTo, setUp, type TestProxy, type Traced } from '../kit/proxy.ts';
import { DONE, finish, METRICS, SSE, streamOf, text, usage } from '../kit/replies.ts';
import { closedPort, HELLO, listen, mockVllm, streams } from '../kit/servers.ts';

const hello = streams(...HELLO);

function stateOf(span: ReadableSpan | undefined, source: 'scheduler' | 'gpu'): Record<string, unknown> {
  const prefix = `tokenwait.${source}.`;
  const entries = Object.entries(span?.attributes ?? {}).filter(([name]) => name.startsWith(prefix));
  return Object.fromEntries(entries.map(([name, value]) => [name.slice(prefix.length), value]));
}

const phaseOf = (span: Traced, name: string): ReadableSpan | undefined =>
  span.phases.find((phase) => phase.name === name);

describe('scheduler state', () => {
  const COUNTS = 'vllm:num_requests_running 3\nvllm:num_requests_waiting 1\n';
  const [OLD, NEW] = ['vllm:gpu_cache_usage_perc 0.25\n', 'vllm:kv_cache_usage_perc 0.5\n'];
  const known = { running: 3, waiting: 1, sample_age: expect.any(Number) };

  test.each([
    ['the old name', COUNTS + OLD, { ...known, kv_cache_usage: 0.25 }, /Reading vLLM's \/metrics/],
    ['the new name', COUNTS + NEW, { ...known, kv_cache_usage: 0.5 }, /Reading vLLM's \/metrics/],
    ['both names', COUNTS + OLD + NEW, { ...known, kv_cache_usage: 0.5 }, /Reading vLLM's \/metrics/],
    ['neither name', COUNTS, known, /it lacks vllm:kv_cache_usage_perc/],
    ['an empty body', '', {}, /no scheduler series; --disable-log-stats/],
  ])('from a page with %s is what the page says, never a sum or a zero', async (_, page, expected, message) => {
    const { vllm, proxy } = await setUp(hello);
    await vllm.showMetrics(page);
    await proxy.call(STREAM).reply;
    expect(stateOf(await proxy.trace(), 'scheduler')).toEqual(expected);
    expect(proxy.log.items.findLast((line) => line.startsWith('r0 scheduler:'))).toMatch(message);
  });

  test('of each phase is that of its own interval, over all engines', async () => {
    const page = (running: number, waiting: number, kv: number, preemptions: number): string =>
      [0, 1]
        .map(
          (engine) => `vllm:num_requests_running{engine="${engine}"} ${running}
vllm:num_requests_waiting{engine="${engine}"} ${waiting}
vllm:kv_cache_usage_perc{engine="${engine}"} ${engine ? kv : 0.1}
vllm:num_preemptions_total{engine="${engine}"} ${preemptions}\n`,
        )
        .join('');
    const { vllm, proxy } = await setUp();
    await vllm.showMetrics(page(1, 9, 0.2, 5));
    const client = proxy.call(STREAM);
    const { response } = await vllm.requests.next();
    response.writeHead(200, SSE).flushHeaders();
    await client.head;
    await vllm.showMetrics(page(2, 0, 0.3, 5));
    await elapse(15);
    response.write(text('a'));
    await client.received(text('a'));
    await vllm.showMetrics(page(4, 0, 0.9, 6));
    response.end(finish() + usage(1, METRICS) + DONE);

    const span = await proxy.trace();
    const during = (name: string): object => stateOf(phaseOf(span, name), 'scheduler');
    expect(during('tokenize')).toMatchObject({ running: 2, waiting: 18, kv_cache_usage: 0.2, preemptions: 0 });
    expect(during('prefill')).toMatchObject({ running: 4, waiting: 0, kv_cache_usage: 0.3 });
    expect(during('decode')).toMatchObject({ running: 8, waiting: 0, kv_cache_usage: 0.9, preemptions: 2 });
    expect(stateOf(span, 'scheduler')).toMatchObject({ running: 8, kv_cache_usage: 0.9, preemptions: 2 });
  });

  test('is that of the replica that served the request', async () => {
    const mocks = [await mockVllm(hello), await mockVllm(hello)];
    const proxy = await proxyTo(mocks.map(({ url }) => url));
    await Promise.all(mocks.map((mock, index) => mock.showMetrics(`vllm:num_requests_running ${index + 7}\n`)));
    for (const _ of mocks) await proxy.call(STREAM).reply;
    expect((await proxy.traces()).map((span) => stateOf(span, 'scheduler').running)).toEqual([7, 8]);
  });
});

describe('GPU state', () => {
  async function withExporter(page: () => string) {
    const scrapes = new Inbox<number>();
    const exporter = http.createServer((_, response) => {
      scrapes.push(0);
      response.end(page());
    });
    const vllm = await mockVllm();
    const gpu = { source: new URL(await listen(exporter)) };
    const proxy = await proxyTo([], { upstreams: [{ name: 'r0', url: new URL(vllm.url), gpu }] });
    await proxy.log.find((line) => line.startsWith('r0 GPU:'));
    const serve = async (): Promise<Traced> => {
      const client = proxy.call(STREAM);
      await hello(await vllm.requests.next());
      await client.reply;
      return proxy.trace();
    };
    return { vllm, proxy, scrapes, serve };
  }

  test('from a page that never changes grows older, though it is read again', async () => {
    const { scrapes, serve } = await withExporter(() => 'DCGM_FI_DEV_GPU_UTIL{gpu="0"} 80\n');
    const firstRead = performance.now();
    await scrapes.until((items) => items.length === 2);
    await elapse(50);
    const age = (performance.now() - firstRead) / 1000;
    const state = stateOf(await serve(), 'gpu');
    expect(state.utilization).toBe(0.8);
    expect(state.sample_age).toBeGreaterThanOrEqual(age);
  });

  test.each([
    [
      'under MIG comes from the engine activity',
      'DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",GPU_I_ID="7"} 0.6',
      { utilization: 0.6 },
    ],
    [
      'leaves out a blank value',
      'DCGM_FI_DEV_GPU_UTIL{gpu="0"} 9223372036854775794\nDCGM_FI_DEV_MEM_CLOCK{gpu="0"} 9223372036854775794\nDCGM_FI_DEV_SM_CLOCK{gpu="0"} 1410',
      { sm_clock_mhz: 1410 },
    ],
  ])('%s', async (_, page, expected) => {
    const { serve } = await withExporter(() => `${page}\n`);
    expect(stateOf(await serve(), 'gpu')).toEqual({ ...expected, sample_age: expect.any(Number) });
  });

  test('of each phase is that of its own interval', async () => {
    let throttled = false;
    const { vllm, proxy } = await withExporter(() => {
      const rest = `DCGM_FI_PROF_DRAM_ACTIVE{gpu="0"} 0.7
DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{gpu="0"} 0.4
DCGM_FI_PROF_SM_OCCUPANCY{gpu="0"} 0.3
DCGM_FI_DEV_SM_CLOCK{gpu="0"} 600
DCGM_FI_DEV_CLOCKS_EVENT_REASONS{gpu="0"} 4`;
      return `DCGM_FI_DEV_GPU_UTIL{gpu="0"} ${throttled ? `100\n${rest}` : 10}\n`;
    });
    const client = proxy.call(STREAM);
    const { response } = await vllm.requests.next();
    response.writeHead(200, SSE).write(text('a'));
    await client.received(text('a'));
    throttled = true;
    // The second page needs no advice, so its status is a new line.
    await proxy.log.find((line) => line === 'r0 GPU: Reading 1 GPU from dcgm-exporter.');
    response.end(finish() + DONE);
    const span = await proxy.trace();
    expect(stateOf(phaseOf(span, 'tokenize'), 'gpu')).toEqual({ utilization: 0.1, sample_age: expect.any(Number) });
    expect(stateOf(phaseOf(span, 'decode'), 'gpu')).toEqual({
      utilization: 1,
      memory_bandwidth_utilization: 0.7,
      tensor_utilization: 0.4,
      sm_occupancy: 0.3,
      sm_clock_mhz: 600,
      throttle_reasons: ['power_cap'],
      sample_age: expect.any(Number),
    });
  });

  test('is absent, and the user is told, where the exporter is down', async () => {
    const [vllm, source] = [await mockVllm(hello), new URL(await closedPort())];
    const proxy = await proxyTo([], { upstreams: [{ name: 'r0', url: new URL(vllm.url), gpu: { source } }] });
    expect(await proxy.log.find((line) => line.startsWith('r0 GPU:'))).toContain('ECONNREFUSED');
    expect((await proxy.call(STREAM).reply).status).toBe(200);
    expect(stateOf(await proxy.trace(), 'gpu')).toEqual({});
  });
});

describe('what the server offers', () => {
  async function saidAfterTraffic(proxy: TestProxy): Promise<string[]> {
    for (const _ of [1, 2]) await proxy.call(STREAM).reply;
    await proxy.close();
    return proxy.log.items.filter((line) => line.startsWith('r0: '));
  }

  test('is said at start-up, and once on first traffic', async () => {
    const { proxy } = await setUp(streams(40, ...streamOf('chat', ['a'], METRICS)));
    expect(proxy.log.items.join('\n')).toMatch(/--enable-per-request-metrics.*--enable-prompt-tokens-details/);
    expect(await saidAfterTraffic(proxy)).toEqual([
      'r0: vLLM 0.35.0, serving m',
      'r0: exact queue and prefill times come with its replies.',
      'r0: counts of cached tokens come with its replies.',
    ]);
  });

  test.each([
    ['--enable-per-request-metrics', usage(1), true],
    ['without --disable-log-stats', usage(1), true],
    ['--enable-prompt-tokens-details', usage(1).replace('cached_tokens', 'other'), true],
    ['--inject-usage', '', false],
  ])('comes with one hint at %s where that would give more', async (flag, event, injectUsage) => {
    const { proxy } = await setUp(streams(text('a'), finish(), event, DONE), { injectUsage });
    expect((await saidAfterTraffic(proxy)).filter((line) => line.includes(flag))).toHaveLength(1);
  });

  test('is unknown while it is down, and the proxy starts all the same', async () => {
    const proxy = await proxyTo([await closedPort()]);
    expect(await proxy.log.find((line) => line.startsWith('r0: '))).toContain('does not answer');
  });
});
