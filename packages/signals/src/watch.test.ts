import { execFileSync } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { parseGpuSelector, type SourceStatus, type Watch, watchGpu, watchScheduler } from './index.ts';

const PAGE = `vllm:num_requests_running 3
vllm:num_requests_waiting 1
vllm:kv_cache_usage_perc 0.5
vllm:num_preemptions_total 0
vllm:generation_tokens_total 70
`;

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

async function serve(handler: http.RequestListener, tls?: https.ServerOptions) {
  const server = tls ? https.createServer(tls, handler) : http.createServer(handler);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return { server, url: new URL(`${tls ? 'https' : 'http'}://127.0.0.1:${(server.address() as AddressInfo).port}`) };
}

function start<Options>(begin: (options: Options) => Watch, options: Partial<Options>) {
  const events = new EventEmitter();
  const clock = { seconds: 0 };
  const samples: unknown[] = [];
  const watch = begin({
    intervalMs: 1,
    now: () => clock.seconds,
    onSample: (sample: unknown) => samples.push(sample),
    onStatus: (status: SourceStatus) => events.emit('status', status),
    ...options,
  } as Options);
  onTestFinished(watch.stop);
  return { watch, clock, samples, next: async (): Promise<SourceStatus> => (await once(events, 'status'))[0] };
}

function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), 'signals-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

describe('the scheduler', () => {
  test('is read through the name filter under the path prefix, and stamped when the reply arrives', async () => {
    const { server, url } = await serve(() => {});
    const { next, samples, clock } = start(watchScheduler, { url: new URL('/llm/', url), headers: { 'x-key': 'k' } });
    const [request, response] = await once(server, 'request');
    clock.seconds = 12;
    response.end(PAGE);

    expect(await next()).toEqual({ ok: true, message: "Reading vLLM's /metrics." });
    expect(samples).toEqual([
      { at: 12, running: 3, waiting: 1, kvCacheUsage: 0.5, preemptionsTotal: 0, generationTokensTotal: 70, engines: 1 },
    ]);
    const asked = new URL(request.url, url);
    expect([asked.pathname, request.headers['x-key']]).toEqual(['/llm/metrics/', 'k']);
    expect(asked.searchParams.getAll('name[]')).toContain('vllm:gpu_cache_usage_perc');
  });

  test.each([200, 307, 404])('falls back from a filter that gives an empty %i, and retries it rarely', async (code) => {
    const asked: string[] = [];
    const { url } = await serve((request, response) => {
      asked.push(request.url === '/metrics' ? 'full' : 'filter');
      if (request.url === '/metrics') response.end(PAGE);
      else response.writeHead(code).end();
    });
    const { next, clock, samples } = start(watchScheduler, { url });
    await next();
    await next();
    clock.seconds = 300;
    await next();
    expect(asked).toEqual(['filter', 'full', 'full', 'filter', 'full']);
    expect(samples).toHaveLength(3);
  });

  test('keeps the filter through a start-up in which nothing answers well', async () => {
    const asked: boolean[] = [];
    const { url } = await serve((request, response) => {
      response.writeHead(asked.push(request.url !== '/metrics') > 2 ? 200 : 503).end(PAGE);
    });
    const { next } = start(watchScheduler, { url });
    expect([(await next()).ok, (await next()).ok]).toEqual([false, true]);
    expect(asked).toEqual([true, false, true]);
  });

  test('names the series that a page lacks', async () => {
    const { url } = await serve((_, response) => response.end(PAGE.replace('kv_cache', 'other')));
    expect((await start(watchScheduler, { url }).next()).message).toContain('it lacks vllm:kv_cache_usage_perc.');
  });

  test.each<[string, http.RequestListener]>([
    ['--disable-log-stats', (_, response) => response.end()],
    ["SGLang's series", (_, response) => response.end('sglang:num_queue_reqs 1')],
    ['HTTP 401; check the credentials', (_, response) => response.writeHead(401).end('secret')],
    ['redirects are not followed', (_, response) => response.writeHead(302, { location: '/secret' }).end()],
    ['larger than 8 MiB', (_, response) => response.end(PAGE.padEnd(9 * 2 ** 20))],
    ["llama.cpp's series", (_, response) => response.end('llamacpp:requests_processing 1')],
    ['over 12000 rows', (_, response) => response.end('vllm:num_requests_running{engine="0"} 1\n'.repeat(180_000))],
    ['ECONNRESET', (_, response) => response.write(PAGE, () => response.destroy())],
    ['could not be read', (_, response) => response.writeHead(101, { connection: 'upgrade', upgrade: 'x' }).end()],
  ])('gives no sample and no secret, but says %j', async (message, handler) => {
    const { url } = await serve(handler);
    url.password = url.search = 'secret';
    const { next, samples } = start(watchScheduler, { url });
    const status = await next();
    expect(status).toEqual({ ok: false, message: expect.stringContaining(message) });
    expect(status.message).not.toContain('secret');
    expect(samples).toEqual([]);
  });

  test('gives up on a page that never ends', async () => {
    const { server, url } = await serve((_, response) => response.write(PAGE));
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    const { next } = start(watchScheduler, { url });
    await once(server, 'request');
    vi.advanceTimersByTime(5000);
    expect(await next()).toEqual({ ok: false, message: "vLLM's /metrics did not answer within 5 s." });
  });

  test.each([
    ['an idle engine is read less often, until a request comes', 0, false, true],
    ['a busy engine is not', 3, false, false],
    ['nor is one that has a request of ours', 0, true, false],
  ])('%s', async (_, running, open, rests) => {
    const page = `vllm:num_requests_running ${running}\nvllm:num_requests_waiting 0`;
    const { url } = await serve((_, response) => response.end(page));
    const pauses = vi.spyOn(globalThis, 'setTimeout');
    onTestFinished(() => pauses.mockRestore());
    const { next, clock, watch } = start(watchScheduler, { url, intervalMs: 500, hasOpenRequests: () => open });
    clock.seconds = 10;
    await next();
    expect(pauses.mock.lastCall[1] === 4000).toBe(rests);
    watch.wake();
    expect(pauses.mock.lastCall[1] === 0).toBe(rests);
  });

  test('hangs up on stop()', async () => {
    const { server, url } = await serve(() => {});
    const { watch } = start(watchScheduler, { url });
    const [, response] = await once(server, 'request');
    watch.stop();
    await once(response, 'close');
    expect(response.writableEnded).toBe(false);
  });

  test('outlives a listener that throws or rejects', async () => {
    const { url } = await serve((_, response) => response.end(PAGE));
    const onSample = vi.fn().mockRejectedValue(new Error('later'));
    onSample.mockImplementationOnce(() => {
      throw new Error('now');
    });
    const { next } = start(watchScheduler, { url, onSample });
    expect([(await next()).ok, (await next()).ok, (await next()).ok]).toEqual([true, true, true]);
  });

  test('trusts a private certificate only when given it', async () => {
    const file = join(scratch(), 'key.pem');
    const make = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1'.split(' ');
    const cert = execFileSync('openssl', [...make, '-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', file], {
      stdio: 'pipe',
    }).toString();
    const { url } = await serve((_, response) => response.end(PAGE), { cert, key: readFileSync(file) });
    expect((await start(watchScheduler, { url }).next()).message).toContain('certificate could not be verified');
    expect((await start(watchScheduler, { url, ca: cert }).next()).ok).toBe(true);
  });
});

describe('a GPU exporter', () => {
  test('gives a newer sample only when a reading of the chosen GPU has changed', async () => {
    let watts = 100;
    let scrapes = 0;
    const { url } = await serve((request, response) => {
      scrapes += 1;
      response.writeHead(request.url === '/metrics' ? 200 : 404).end(`go_goroutines ${scrapes}
DCGM_FI_DEV_GPU_UTIL{gpu="0",pod="p${scrapes}"} 100
DCGM_FI_DEV_POWER_USAGE{gpu="0"} ${watts}
DCGM_FI_DEV_GPU_UTIL{gpu="1"} ${scrapes}`);
    });
    const { next, clock, samples } = start(watchGpu, { source: url, select: parseGpuSelector('0') });
    const fresh = await next();
    clock.seconds = 29;
    expect(await next()).toEqual(fresh);
    clock.seconds = 120;
    expect((await next()).message).toContain('has not changed for 120 s');
    clock.seconds = 130;
    watts = 101;
    expect(await next()).toEqual(fresh);
    expect(samples).toEqual([
      { at: 0, utilization: 1 },
      { at: 130, utilization: 1 },
    ]);
  });
});

describe('nvidia-smi', () => {
  function install(script: string): string {
    const folder = scratch();
    writeFileSync(join(folder, 'nvidia-smi'), `#!${process.execPath}\n${script}`, { mode: 0o755 });
    vi.stubEnv('PATH', folder);
    return folder;
  }

  test('of an old driver is asked by the old field name from then on, and every run is a sample', async () => {
    const folder = install(`
      const old = process.argv[2].includes('clocks_throttle_reasons.active');
      require('node:fs').appendFileSync(__dirname + '/log', old ? 'old ' : 'new ');
      console.log(old ? '0, GPU-a, 50, [N/A], 900, 1200, 0x0000000000000004' : 'Field is not a valid field to query.');
      process.exitCode = old ? 0 : 2;`);
    const { next, samples } = start(watchGpu, { source: 'nvidia-smi' });
    await next();
    await next();
    const sample = { at: 0, utilization: 0.5, smClockMhz: 900, memoryClockMhz: 1200, throttleReasons: ['power_cap'] };
    expect(samples).toStrictEqual([sample, sample]);
    expect(readFileSync(join(folder, 'log'), 'utf8')).toBe('new old old ');
  });

  test('that is missing is a status', async () => {
    vi.stubEnv('PATH', scratch());
    const { next } = start(watchGpu, { source: 'nvidia-smi' });
    const missing = { ok: false, message: expect.stringContaining('not on the PATH') };
    expect([await next(), await next()]).toEqual([missing, missing]);
  });

  test('that fails is a status', async () => {
    install('process.exit(9)');
    expect((await start(watchGpu, { source: 'nvidia-smi' }).next()).message).toContain('exit status 9');
  });

  test('that hangs is killed at the timeout', async () => {
    const { server, url } = await serve(() => {});
    install(`process.on('SIGTERM', () => {}); require('node:http').get('${url}');`);
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    const { next } = start(watchGpu, { source: 'nvidia-smi' });
    const [, response] = await once(server, 'request');
    const gone = once(response, 'close');
    vi.advanceTimersByTime(5000);
    expect(await next()).toEqual({ ok: false, message: expect.stringContaining('did not answer within 5 s') });
    await gone;
  });
});
