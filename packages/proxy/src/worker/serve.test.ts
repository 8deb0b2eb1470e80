import { on } from 'node:events';
import { MessageChannel } from 'node:worker_threads';
import { expect, onTestFinished, test, vi } from 'vitest';
import { serveWorker } from './serve.ts';

test('a worker that is far behind gives its exports and scrapes a turn after each slow batch', async () => {
  let ms = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => (ms += 25));
  const { port1, port2 } = new MessageChannel();
  serveWorker(port1, {
    upstreams: [],
    injectUsage: true,
    version: '',
    telemetry: { exporters: {} },
    otlp: {},
    warnings: [],
  });
  let [turns, unread] = [0, 100];
  let counting = setImmediate(function count() {
    turns++;
    counting = setImmediate(count);
  });
  onTestFinished(() => {
    clock.mockRestore();
    clearImmediate(counting);
    port2.close();
  });
  for (let sent = 0; sent < unread; sent++) port2.postMessage({ type: 'batch', batch: new ArrayBuffer(0) });
  for await (const [{ type }] of on(port2, 'message')) if (type === 'read' && --unread === 0) break;
  expect(turns).toBeGreaterThan(90);
});
