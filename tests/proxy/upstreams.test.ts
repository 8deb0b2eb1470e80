import { once } from 'node:events';
import net from 'node:net';
import { describe, expect, test } from 'vitest';
import { STREAM, STREAM_WITH_USAGE } from '../kit/client.ts';
import { elapse } from '../kit/inbox.ts';
import { proxyTo, setUp, type TestProxy } from '../kit/proxy.ts';
import { type Answer, closedPort, HELLO, listen, mockVllm, streams } from '../kit/servers.ts';

const hello = streams(...HELLO);

async function statuses(proxy: TestProxy, count: number): Promise<unknown[]> {
  const seen: unknown[] = [];
  while (seen.length < count) seen.push((await proxy.call(STREAM).reply).status);
  return seen;
}

const valuesOf = async (proxy: TestProxy, name: string): Promise<unknown[]> =>
  (await proxy.traces()).map(({ attributes }) => attributes[name]);

describe('several upstreams', () => {
  test('are taken in turn, and the span names the one that served', async () => {
    const mocks = [await mockVllm(hello), await mockVllm(hello)];
    const proxy = await proxyTo(mocks.map(({ url }) => url));
    await statuses(proxy, 4);
    const ports = mocks.map(({ url }) => Number(new URL(url).port));
    expect(await valuesOf(proxy, 'tokenwait.replica')).toEqual(['r0', 'r1', 'r0', 'r1']);
    expect(await valuesOf(proxy, 'server.port')).toEqual([...ports, ...ports]);
    expect(mocks.map(({ requests }) => requests.items.length)).toEqual([2, 2]);
  });

  test('share the turns of one that refuses connections, which is reported once', async () => {
    const proxy = await proxyTo([await closedPort(), (await mockVllm(hello)).url, (await mockVllm(hello)).url]);
    expect(await statuses(proxy, 4)).toEqual([200, 200, 200, 200]);
    expect(await valuesOf(proxy, 'tokenwait.replica')).toEqual(['r1', 'r2', 'r1', 'r2']);
    expect(await valuesOf(proxy, 'http.request.resend_count')).toEqual([1, undefined, 1, undefined]);
    expect(proxy.log.items.filter((line) => line.includes('cannot connect'))).toEqual([
      'r0: cannot connect (ECONNREFUSED)',
    ]);
  });

  test('pass an upload on to the next, whole', async () => {
    const vllm = await mockVllm(async ({ response, body }) => response.end(await body));
    const proxy = await proxyTo([await closedPort(), vllm.url]);
    expect((await proxy.call('upload', { path: '/files' }).reply).text).toBe('upload');
  });

  test('make only one request wait for one that hangs', async () => {
    const hangs = (await listen(net.createServer())).replace('http', 'https');
    const proxy = await proxyTo([hangs, (await mockVllm(hello)).url], { connectTimeoutMs: 500 });
    expect(await statuses(proxy, 3)).toEqual([200, 200, 200]);
    expect(await valuesOf(proxy, 'http.request.resend_count')).toEqual([1, undefined, undefined]);
  });

  test('that all refuse get the client a 502', async () => {
    const proxy = await proxyTo([await closedPort(), await closedPort()]);
    expect(await statuses(proxy, 1)).toEqual([502]);
    expect((await proxy.trace()).attributes).toMatchObject({
      'tokenwait.outcome': 'upstream_error',
      'error.type': 'upstream_unreachable',
    });
  });
});

describe('an idle connection', () => {
  test('is retired by us before the upstream would close it at 5 s', async () => {
    const { vllm, proxy } = await setUp(hello);
    await statuses(proxy, 1);
    const { socket } = (await vllm.requests.next()).request;
    socket.setTimeout(4950);
    const limit = once(socket, 'timeout').then(() => elapse(50));
    expect(await Promise.race([once(socket, 'end').then(() => 'retired'), limit])).toBe('retired');
    expect(await statuses(proxy, 1)).toEqual([200]);
  });

  test('that closes just as it is reused fails no request', async () => {
    const timers = new Map<net.Socket, NodeJS.Timeout>();
    const { proxy } = await setUp(async (seen) => {
      const { socket } = seen.request;
      clearTimeout(timers.get(socket));
      await hello(seen);
      timers.set(
        socket,
        setTimeout(() => socket.destroy(), 20),
      );
    });
    for (let gapMs = 15; gapMs <= 25; gapMs += 0.5) {
      expect(await statuses(proxy, 1)).toEqual([200]);
      await elapse(gapMs);
    }
  });

  const drop: Answer = ({ request }) => request.socket.resetAndDestroy();
  const dropLater: Answer = (seen) => elapse(300).then(() => drop(seen));
  const stammer: Answer = ({ request }) => request.socket.end('HTTP/1.1 2');
  test.each([
    ['is sent again on a new one, and that is recorded', [hello, drop, hello], 200, 1],
    ['is sent again only once', [hello, drop, drop], 502, 1],
    ['is not sent again once it may have begun to run', [hello, dropLater], 502, undefined],
    ['is not sent again after a byte of reply', [hello, stammer], 502, undefined],
  ])('that dies under a request: the request %s', async (_, answers, status, resends) => {
    const { vllm, proxy } = await setUp((seen) => (answers[vllm.requests.items.length - 1] ?? hello)(seen));
    expect(await statuses(proxy, 2)).toEqual([200, status]);
    expect(await valuesOf(proxy, 'http.request.resend_count')).toEqual([undefined, resends]);
    const bodies = await Promise.all(vllm.requests.items.map(async ({ body }) => JSON.parse(String(await body))));
    expect(bodies).toEqual(answers.map(() => STREAM_WITH_USAGE));
  });
});

test('300 streams are all upstream at once: no pool holds any back', { timeout: 120_000 }, async () => {
  const { vllm, proxy } = await setUp();
  const clients = Array.from({ length: 300 }, () => proxy.call(STREAM));
  (await vllm.requests.until((items) => items.length === 300)).forEach(hello);
  await Promise.all(clients.map(({ reply }) => reply));
  expect(await valuesOf(proxy, 'tokenwait.outcome')).toEqual(Array(300).fill('ok'));
});
