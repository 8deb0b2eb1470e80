import { execFileSync } from 'node:child_process';
import { constants, createReadStream, mkdirSync, openSync, readFileSync } from 'node:fs';
import net from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { rowsInLine } from '@tokenwait/analysis';
import { describe, expect, test } from 'vitest';
import { call, get, STREAM } from '../kit/client.ts';
import { finished, run, runProxy } from '../kit/command.ts';
import { elapse } from '../kit/inbox.ts';
import { freePort } from '../kit/ports.ts';
import { METRICS, SSE, streamOf } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { closedPort, HELLO, listen, mockVllm, streams } from '../kit/servers.ts';
import { until } from '../kit/until.ts';
import { failuresOf, metricOf, statusOf } from './load.ts';
import { CTRL_Q, CTRL_S, proxyInTerminal } from './terminal.ts';

const timeout = 120_000;
const DROPPED = /^(\d+) lines were dropped while standard output/;
const isSlowLine = (line: string): boolean => line.startsWith('slow: ');

/** Every request is slow, and with these names 1 MiB holds under a thousand of their lines. */
async function slowFlags(): Promise<string[]> {
  const events = streamOf('chat', ['a'], METRICS).map((event) => event.replace('"m"', `"${'模'.repeat(200)}"`));
  const vllm = await mockVllm(streams(15, ...events));
  return ['--upstream', vllm.url, '--ttft-target', '1ms', '--replica', '東'.repeat(250)];
}

describe('traffic flows, and lines are dropped and counted', { timeout }, () => {
  const REQUESTS = 1200;

  test('while the terminal is stopped with Ctrl-S', async () => {
    const proxy = await proxyInTerminal(await slowFlags());
    proxy.press(CTRL_S);
    expect(await failuresOf(proxy.url, REQUESTS)).toEqual([]);
    expect((await get(proxy.adminUrl, '/healthz')).status).toBe(200);
    await until('the verdicts', async () => (await metricOf(proxy, 'tokenwait_verdict_lag_seconds')) < 0.1);
    const dropped = await metricOf(proxy, 'tokenwait_dropped_log_lines_total');
    expect(dropped).toBeGreaterThan(0);

    proxy.press(CTRL_Q);
    expect(DROPPED.exec(await proxy.screen.find((line) => DROPPED.test(line)))?.[1]).toBe(`${dropped}`);
    expect(proxy.screen.items.filter(isSlowLine).length + dropped).toBe(REQUESTS);
  });

  test('while a pipe is full', async () => {
    const proxy = await runProxy(await slowFlags());
    proxy.child.stdout?.pause();
    expect(await failuresOf(proxy.url, REQUESTS)).toEqual([]);
    await until('a drop', async () => (await statusOf(proxy)).droppedLogLines > 0);
    proxy.child.stdout?.resume();
    await proxy.stderr.find((line) => DROPPED.test(line));
    expect(await proxy.stop()).toBe(0);
    const dropped = proxy.stderr.items.reduce((sum, line) => sum + Number(DROPPED.exec(line)?.[1] ?? 0), 0);
    expect(proxy.stdout.items.filter(isSlowLine).length + dropped).toBe(REQUESTS);
  });

  test('once both pipes are closed', async () => {
    const proxy = await runProxy(await slowFlags());
    for (const pipe of [proxy.child.stdout, proxy.child.stderr]) pipe?.destroy();
    expect(await failuresOf(proxy.url, 50)).toEqual([]);
    await until('the drops', async () => (await statusOf(proxy)).droppedLogLines >= 50);
    expect(await proxy.stop()).toBe(0);
  });

  test('once the disk under its output is full', async () => {
    const file = join(scratch(), 'slow.log');
    // The kernel refuses to write past 4 blocks of 512 bytes.
    const proxy = await runProxy(await slowFlags(), {}, `-f 4 && exec >>${file}`);
    expect(await failuresOf(proxy.url, 50)).toEqual([]);
    const wholeLines = (): number => readFileSync(file, 'utf8').split('\n').length - 1;
    await until('the drops', async () => (await statusOf(proxy)).droppedLogLines + wholeLines() === 50);
    expect([wholeLines() < 5, await proxy.stop()]).toEqual([true, 0]);
  });
});

describe('a terminal', { timeout }, () => {
  test('that is stopped holds up neither a warning of Node, a library that prints, nor the exit', async () => {
    const chatter = `process.on('SIGUSR2', () => process.emitWarning('careful'));
      if (!(await import('node:worker_threads')).isMainThread) setInterval(() => console.error('chatter'), 20);`;
    const proxy = await proxyInTerminal(await slowFlags(), {
      NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(chatter)}`,
    });
    await proxy.screen.find((line) => line === 'chatter');
    proxy.press(CTRL_S);
    await failuresOf(proxy.url, 25);
    process.kill(proxy.pid, 'SIGUSR2');
    expect(await failuresOf(proxy.url, 100)).toEqual([]);
    process.kill(proxy.pid, 'SIGTERM');
    expect(await proxy.exitCode).toBe(128 + 15);
  });

  test('that goes away lets a stream finish, and its span is recorded', async () => {
    const [vllm, file] = [await mockVllm(), join(scratch(), 'spans.jsonl')];
    const proxy = await proxyInTerminal(['--upstream', vllm.url, '--record', file]);
    const { reply } = call(proxy.url, STREAM);
    const { response } = await vllm.requests.next();
    proxy.hangUp();
    await until('the drain', async () => (await get(proxy.adminUrl, '/readyz')).status === 503);
    response.writeHead(200, SSE).end(HELLO.join(''));
    expect(await reply).toMatchObject({ status: 200, whole: true });
    await until('the span', () => readFileSync(file, 'utf8').includes('tokenwait.outcome'));
    await until('the exit', async () => (await get(proxy.adminUrl, '/healthz')).status === undefined);
  });
});

describe('a record file', { timeout }, () => {
  /** A write to a named pipe that nobody reads hangs in the kernel, as one to a dead NFS server does. */
  async function onHangingDisk(env = {}) {
    const [vllm, file] = [await mockVllm(streams(...streamOf('chat', ['a'], METRICS))), join(scratch(), 'spans')];
    execFileSync('mkfifo', [file]);
    const proxy = await runProxy(['--upstream', vllm.url.replace('127.0.0.1', 'localhost'), '--record', file], env);
    expect(await failuresOf(proxy.url, 100)).toEqual([]);
    // A pipe holds 64 KiB, which is a few requests.
    await until('the queue', async () => (await statusOf(proxy)).exporters.record.queuedSpans > 500);
    return { vllm, proxy, file };
  }

  test("that hangs, and holds the only thread for looking up the upstream's name, fails no request", async () => {
    const { vllm, proxy } = await onHangingDisk({ UV_THREADPOOL_SIZE: '1' });
    for (const _ of [1, 2]) {
      vllm.server.closeAllConnections();
      await elapse(300);
      expect(await failuresOf(proxy.url, 25)).toEqual([]);
    }
  });

  test('that hangs does not keep a second signal from ending the process, and the loss is counted', async () => {
    const { proxy, file } = await onHangingDisk();
    // A pipe keeps what it took for as long as anyone has it open.
    const pipe = createReadStream(file, { fd: openSync(file, constants.O_RDONLY | constants.O_NONBLOCK) });
    proxy.child.kill('SIGTERM');
    await elapse(600);
    await proxy.stop();
    const written = (await text(pipe)).split('\n').slice(0, -1).flatMap(rowsInLine).length;
    expect([proxy.child.signalCode, proxy.stderr.items.at(-1)]).toEqual([
      'SIGTERM',
      `record: the spans of ${100 - written} requests could not be exported.`,
    ]);
  });

  test('that cannot be opened is a warning, and gets what waited once it can', async () => {
    const [vllm, folder] = [await mockVllm(streams(...streamOf('chat', ['a'], METRICS))), join(scratch(), 'later')];
    const proxy = await runProxy(['--upstream', vllm.url, '--record', join(folder, 'spans')]);
    await proxy.stderr.find((line) => /^WARNING: --record: .* no such file or folder/.test(line));
    expect(await failuresOf(proxy.url, 3)).toEqual([]);
    mkdirSync(folder);
    await until('the spans', async () => (await statusOf(proxy)).exporters.record.exportedRequests === 3);
  });
});

describe('the proxy starts and forwards', { timeout }, () => {
  test('without its admin port, which it takes when that is free', async () => {
    const [vllm, port, other] = [await mockVllm(streams(...HELLO)), await freePort(), net.createServer()];
    other.listen(port, '127.0.0.1');
    const proxy = await runProxy(['--upstream', vllm.url, '--admin-port', `${port}`]);
    await proxy.stderr.find((line) => /^WARNING: .*another program has that port.*--admin-port/.test(line));
    expect(await failuresOf(proxy.url, 1)).toEqual([]);
    other.close();
    await proxy.stderr.find((line) => line === 'The admin port is open now.');
    expect([(await statusOf(proxy)).requestsEnded, await proxy.stop()]).toEqual([1, 0]);
  });

  test('with a worker that cannot start', async () => {
    const breaks = `if (!(await import('node:worker_threads')).isMainThread) throw new RangeError();`;
    const proxy = await runProxy(['--upstream', (await mockVllm(streams(...HELLO))).url], {
      NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(breaks)}`,
    });
    expect(await failuresOf(proxy.url, 2)).toEqual([]);
    expect([await proxy.stop(), proxy.stderr.items.at(-1)]).toEqual([
      0,
      '2 requests were forwarded without being observed.',
    ]);
    expect(proxy.stderr.items).toContainEqual(expect.stringContaining('The worker thread failed (RangeError)'));
  });
});

describe('--log-format json', { timeout }, () => {
  test('gives every line a time and a level, and a failure that repeats one line and a count', async () => {
    const flags = ['--upstream', await closedPort(), '--port', '0', '--admin-port', '0', '--sample-rate', '5'];
    const proxy = run(['proxy', ...flags], { TOKENWAIT_LOG_FORMAT: 'json' });
    const [url = ''] = /http:[^\s,]+/.exec(await proxy.stderr.find((line) => line.includes('Listening on'))) ?? [];
    expect(await failuresOf(url, 200)).toHaveLength(200);
    proxy.child.kill('SIGTERM');
    await proxy.exitCode;

    const lines = proxy.stderr.items.map((line) => JSON.parse(line));
    for (const { time } of lines) expect(new Date(time).toISOString()).toBe(time);
    const about = (text: string) => lines.filter(({ msg }) => msg.includes(text));
    expect([about('--sample-rate'), about('Listening on')]).toMatchObject([[{ level: 'warn' }], [{ level: 'info' }]]);
    const [first, ...counts] = about('cannot connect (ECONNREFUSED)');
    expect([first.level, first.repeats, counts.length < 10]).toEqual(['error', undefined, true]);
    expect(counts.reduce((sum, { repeats }) => sum + repeats, 1)).toBe(200);
  });

  test('covers slow requests, with their trace id, and a bad start', async () => {
    const port = new URL(await listen(net.createServer())).port;
    const flags = [...(await slowFlags()), '--log-format', 'json', '--admin-port', '0'];
    const proxy = run(['proxy', ...flags, '--port', '0']);
    const [url = ''] = /http:[^\s,]+/.exec(await proxy.stderr.find((line) => line.includes('Listening on'))) ?? [];
    await call(url, STREAM, { headers: { traceparent: `00-${'ab'.repeat(16)}-${'cd'.repeat(8)}-01` } }).reply;
    expect(JSON.parse(await proxy.stdout.next())).toMatchObject({ level: 'warn', trace_id: 'ab'.repeat(16) });

    const { code, error } = await finished(['proxy', ...flags, '--port', port]);
    expect([code, JSON.parse(error.split('\n').at(-1) ?? '')]).toMatchObject([2, { level: 'error' }]);
  });
});
