import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { startNginx } from './helpers/nginx.ts';
import { startProxy } from './helpers/proxy.ts';

test('nginx with its defaults, in front of the proxy, passes each event on as it comes', async () => {
  const events = ['One', ' two', ' three']
    .map((content) => JSON.stringify({ choices: [{ index: 0, delta: { content } }] }))
    .concat('[DONE]')
    .map((data) => `data: ${data}\n\n`);
  const unsent = [...events];
  let reply: ServerResponse | undefined;
  const sendNext = (): void => void (unsent.length > 0 ? reply?.write(unsent.shift()) : reply?.end());
  const upstream = createServer((request, response) => {
    request.resume();
    if (request.method !== 'POST') return void response.writeHead(404).end();
    reply = response.writeHead(200, { 'content-type': 'text/event-stream; charset=utf-8' });
    sendNext();
  });
  await once(upstream.listen(0, '127.0.0.1'), 'listening');
  const proxy = await startProxy(['--upstream', `127.0.0.1:${(upstream.address() as AddressInfo).port}`]);
  onTestFinished(proxy.stop);
  onTestFinished(() => upstream.close().closeAllConnections());
  const nginx = await startNginx([proxy.url]);
  onTestFinished(nginx.stop);

  const response = await fetch(`${nginx.url}/v1/chat/completions`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ model: 'mock', messages: [{ role: 'user', content: 'Count.' }], stream: true }),
  });
  // The upstream goes on only once the client has all that was sent, so any buffer would stop the stream for good.
  let received = '';
  for await (const text of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
    received += text;
    if (received.endsWith('\n\n')) sendNext();
  }
  expect(received).toBe(events.join(''));
});
