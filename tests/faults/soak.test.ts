// Not among the quick tests. `SOAK_REQUESTS=50000 npm run test:soak` runs a smaller one.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from 'undici';
import { expect, onTestFinished, test } from 'vitest';
import { scratch } from '../kit/scratch.ts';
import { until } from '../kit/until.ts';
import { complaintOf, type Received } from './client.ts';
import { faultyCollector } from './collector.ts';
import { readRecords } from './ledger.ts';
import { freeDisk } from './life.ts';
import { cpuSecondsOf, statusOf } from './load.ts';
import { type Plan, planOf, traceparentOf } from './plan.ts';
import { CTRL_Q, CTRL_S, proxyInTerminal } from './terminal.ts';
import { type Flight, faultyUpstream } from './upstream.ts';

const REQUESTS = Number(process.env.SOAK_REQUESTS ?? 1_000_000);
/** A verdict costs more with each request that ran beside it. With many clients, the worker would shed most of them. */
const CLIENTS = Number(process.env.SOAK_CLIENTS ?? 4);
/** Each quarter goes through all of the stages, so the last two can be compared. */
const QUARTER = REQUESTS / 4;
/** In blocks of 512 bytes. At 12 kB for each request that sampling keeps, that is under a twentieth of a quarter's, and at least a batch. */
const DISK_BLOCKS = Math.max(1500, Math.ceil(QUARTER / 20));
/** Below this, what has a bound is still filling up in the second half: the page alone keeps 50,000 requests. */
const MIN_REQUESTS_FOR_FLAT_MEMORY = 400_000;
const MEMORY_READINGS = 200;

/**
 * Without unstreamed replies of `/v1/messages`, which have no timings. Estimating a first token takes in all the requests
 * of the last quarter of a second, and at this rate that would be most of the worker's time. The storm has them.
 */
const TEMPLATES = Array.from({ length: 1000 }, (_, id) => planOf(id, 'none')).filter(
  ({ path, contentType }) => path !== '/v1/messages' || contentType !== 'application/json',
);

/** Planning each request anew would cost more than forwarding it. Every prompt is still one of its own. */
function cheapPlanOf(id: number): Plan {
  const plan = TEMPLATES[id % TEMPLATES.length];
  const [body, forwarded] = [plan.body, plan.forwarded].map((json) => json.replace('"content":"', `$&${id} `));
  return { ...plan, id, body, forwarded, atOnce: true };
}

/** undici's lowest level takes a third of the time that `node:http` does. */
function ask(connection: Client, { id, path, body }: Plan): Promise<Received> {
  return new Promise((resolve) => {
    const chunks: Buffer[] = [];
    let status: number | undefined;
    const end = (whole: boolean): void => resolve({ status, bytes: Buffer.concat(chunks), whole });
    connection.dispatch(
      { method: 'POST', path, body, headers: ['traceparent', traceparentOf(id)] },
      {
        onRequestStart() {},
        onResponseStart(_controller, code) {
          status = code;
        },
        onResponseData: (_controller, chunk) => void chunks.push(chunk),
        onResponseEnd: () => end(true),
        onResponseError: () => end(false),
      },
    );
  });
}

const rssMebibytesOf = (pid: number): number =>
  Number(/^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
const meanOf = (values: number[]): number => values.reduce((sum, value) => sum + value) / values.length;

test(`${REQUESTS} requests pass through every fault unaltered, each is accounted for, and memory is flat`, async () => {
  expect(REQUESTS, 'Fewer requests would not fill the disk.').toBeGreaterThanOrEqual(40_000);
  const flights = new Map<number, Flight>();
  const [upstream, collector, folder] = [await faultyUpstream(flights), await faultyCollector(), scratch()];
  const file = join(folder, 'spans.jsonl');
  const proxy = await proxyInTerminal(
    ['--upstream', upstream.url, '--otlp-endpoint', collector.url, '--record', file, '--sample-rate', '0.05'],
    { NODE_OPTIONS: `--import=${new URL('break-worker.mjs', import.meta.url)}`, WORKER_FAULT: 'exits' },
    `-f ${DISK_BLOCKS}`,
  );
  const connections = Array.from({ length: CLIENTS }, () => new Client(proxy.url));
  const [complaints, memory] = [[] as string[], [] as number[]];
  const counts = { requests: 0, bytesCompared: 0, cutByRestarts: 0, upstreamRestarts: 0, disksFreed: 0 };
  let [upAgainAt, makesRoom] = [0, false];
  const janitor = setInterval(() => makesRoom && freeDisk(file, DISK_BLOCKS) && counts.disksFreed++, 100);
  onTestFinished(() => clearInterval(janitor));

  const client = async (connection: Client, end: number): Promise<void> => {
    while (counts.requests < end) {
      const [plan, startedAt] = [cheapPlanOf(counts.requests++), performance.now()];
      if (plan.id % Math.ceil(REQUESTS / MEMORY_READINGS) === 0) memory.push(rssMebibytesOf(proxy.pid));
      const flight = { plan };
      flights.set(plan.id, flight);
      const got = await ask(connection, plan);
      flights.delete(plan.id);
      const complaint = complaintOf(flight, got, { upstreamRestarted: upAgainAt > startedAt, proxyStopping: false });
      if (complaint) complaints.push(`request ${plan.id}: ${complaint}`);
      if (got.status !== 200 || !got.whole) counts.cutByRestarts++;
      counts.bytesCompared += got.bytes.length;
    }
  };
  const restartUpstream = async (): Promise<void> => {
    await until('open requests', () => [...flights.values()].some(({ seen }) => seen) || flights.size === 0);
    upAgainAt = Number.POSITIVE_INFINITY;
    counts.upstreamRestarts++;
    upstream.stop();
    await sleep(100);
    await upstream.start();
    upAgainAt = performance.now();
  };
  const meet = async (mood: Parameters<typeof collector.become>[0]): Promise<void> => {
    collector.met.delete(mood);
    await collector.become(mood);
    await until(`an export while the collector ${mood}`, () => collector.met.has(mood));
  };
  const fillDisk = async (): Promise<void> => {
    makesRoom = false;
    const { failedExports } = (await statusOf(proxy)).exporters.record;
    await until('a full disk', async () => (await statusOf(proxy)).exporters.record.failedExports > failedExports);
  };
  const recover = (): Promise<void> => {
    makesRoom = true;
    return collector.become('sound');
  };
  // While neither destination takes anything, so that no batch is in doubt. Only once, since it frees the worker's heap.
  const killWorker = async (): Promise<void> => {
    if (counts.requests > QUARTER) return;
    process.kill(proxy.pid, 'SIGUSR2');
    await until('a new worker', async () => (await statusOf(proxy)).workerRestarts === 1);
  };
  /** Each has its percentage of a quarter's requests, and what is done as they flow. A fault lasts until it is undone. */
  const stages: [number, () => unknown][] = [
    [25, () => Promise.all([proxy.press(CTRL_S), meet('hangs'), fillDisk()])],
    [25, () => Promise.all([killWorker(), restartUpstream()])],
    [15, () => meet('throttles')],
    [15, () => Promise.all([proxy.press(CTRL_Q), meet('rejects'), restartUpstream()])],
    [20, () => recover()],
  ];

  const startedAt = performance.now();
  let percent = 0;
  for (const [share, act] of [stages, stages, stages, stages].flat()) {
    percent += share;
    const clients = connections.map((connection) => client(connection, (QUARTER * percent) / 100));
    await Promise.all([act(), ...clients]);
    if (percent % 100 === 0) console.log(`${counts.requests} after ${Math.round(performance.now() - startedAt)} ms`);
  }
  const seconds = (performance.now() - startedAt) / 1000;

  const { user, system } = process.cpuUsage();
  const cpuSeconds = { ...cpuSecondsOf(proxy.pid), harness: (user + system) / 1e6 };

  const fatesOf = (status, name: string): number[] => {
    const { exportedRequests, droppedRequests } = status.exporters[name];
    return [exportedRequests, status.requestsSampledOut, droppedRequests, status.unobservedRequests];
  };
  const accounted = (status, name: string): number => fatesOf(status, name).reduce((sum, count) => sum + count);
  const isSettled = (status): boolean => ['otlp', 'record'].every((name) => accounted(status, name) >= REQUESTS);
  await until('the last spans', async () => isSettled(await statusOf(proxy)), 60_000).catch(() => {});
  const status = await statusOf(proxy);
  process.kill(proxy.pid, 'SIGTERM');
  const exitCode = await proxy.exitCode;
  const ledgers = { otlp: collector.ledger, record: await readRecords(folder) };
  const quarters = [0, 1, 2, 3].map((at) => memory.slice((at * memory.length) / 4, ((at + 1) * memory.length) / 4));
  const rssMebibytes = { mean: quarters.map(meanOf), max: quarters.map((each) => Math.max(...each)) };
  const stored = { otlp: ledgers.otlp.requests.size, record: ledgers.record.requests.size };
  const figures = { ...counts, seconds, perSecond: REQUESTS / seconds, cpuSeconds, rssMebibytes, stored, status };
  console.log(JSON.stringify(figures, (_, value) => (typeof value === 'number' ? Math.round(value) : value)));

  expect.soft(complaints.slice(0, 20)).toEqual([]);
  expect.soft([exitCode, status]).toMatchObject([0, { requestsEnded: REQUESTS, workerRestarts: 1, internalErrors: 0 }]);
  for (const name of ['otlp', 'record'] as const) {
    expect.soft(accounted(status, name), name).toBe(status.requestsEnded);
    expect.soft(stored[name], name).toBe(status.exporters[name].exportedRequests);
    expect.soft(ledgers[name].problems.slice(0, 20), name).toEqual([]);
  }
  expect.soft(status.exporters.otlp.rejectedSpans).toBeGreaterThan(0);
  if (REQUESTS >= MIN_REQUESTS_FOR_FLAT_MEMORY) expect(rssMebibytes.mean[3]).toBeLessThan(1.1 * rssMebibytes.mean[2]);
});
