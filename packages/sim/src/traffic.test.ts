import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { playTraffic, startEngine } from './index.ts';

async function serve(listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

test('an act resolves once every answer is complete, and undoes its slowdown', async () => {
  const { url, close } = await startEngine();
  onTestFinished(close);
  const factors: number[] = [];
  await playTraffic({ url, fault: 'throttled', setSlowdown: (factor) => factors.push(factor) });
  expect(await (await fetch(`${url}/metrics`)).text()).toMatch(/^vllm:generation_tokens_total\{.*\} 30\.0$/m);
  expect(factors).toEqual([5, 1]);
});

test('aborting an act hangs up on its requests, which name their tenant', async () => {
  const stop = new AbortController();
  let closed: Promise<unknown> | undefined;
  const url = await serve((request, response) => {
    closed = once(response, 'close').then(() => request.headers['x-tenant']);
    request.resume();
    stop.abort();
  });
  await playTraffic({ url, fault: 'throttled', setSlowdown() {}, signal: stop.signal });
  expect(await closed).toBe('chat');
});

test('a refused request fails the act', async () => {
  const url = await serve((_request, response) => response.writeHead(503).end());
  await expect(playTraffic({ url, fault: 'calm', setSlowdown() {} })).rejects.toThrow('with 503');
});
