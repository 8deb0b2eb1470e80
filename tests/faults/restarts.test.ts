import http from 'node:http';
import { text as textOf } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { get, STREAM_WITH_USAGE } from '../kit/client.ts';
import { mockCollector, runProxy } from '../kit/command.ts';
import { Inbox } from '../kit/inbox.ts';
import { freePort } from '../kit/ports.ts';
import { isRequest } from '../kit/proxy.ts';
import { METRICS, PATHS, SSE, streamOf } from '../kit/replies.ts';
import { mockVllm, streams } from '../kit/servers.ts';
import { LONG } from '../kit/size.ts';
import { until } from '../kit/until.ts';
import { statusOf } from './load.ts';
import { idOf, traceparentOf } from './plan.ts';

const RESTARTS = LONG ? 20 : 2;
const CLIENTS = 50;
const LOSS = /(\d+) requests (could not be exported|were forwarded without being observed)/;
const EVENTS = streamOf('chat', ['a', 'b'], METRICS);

/** Resolves to the reply's text, or else to the code of what went wrong. */
function ask(port: number, agent: http.Agent, id: number, headers = {}): Promise<string> {
  const options = { host: '127.0.0.1', port, agent, method: 'POST', path: PATHS.chat };
  return new Promise<string>((resolve, reject) => {
    http
      .request({ ...options, headers: { traceparent: traceparentOf(id), ...headers } }, (reply) =>
        resolve(textOf(reply)),
      )
      .on('error', reject)
      .end(JSON.stringify(STREAM_WITH_USAGE));
  }).catch(({ code }) => code);
}

test(`${RESTARTS} restarts under ${CLIENTS} busy keep-alive clients lose no request, and each has one span or is counted as lost`, {
  timeout: 600_000,
}, async () => {
  const held = new Inbox<http.ServerResponse>();
  const vllm = await mockVllm((seen) => {
    // Some replies have their headers out at the signal, and some do not.
    const pause = 150 + ((idOf(String(seen.request.headers.traceparent).slice(3, 35)) * 37) % 300);
    if (seen.request.headers['x-hold']) held.push(seen.response);
    else return sleep(pause % 2 ? pause : 0).then(() => streams(pause % 2 ? 0 : pause, ...EVENTS)(seen));
  });
  const [collector, port, adminPort] = [await mockCollector(), await freePort(), await freePort()];
  const ports = ['--port', `${port}`, '--admin-port', `${adminPort}`];
  const start = () =>
    runProxy(['--upstream', vllm.url, '--otlp-endpoint', collector.url, '--phase-spans', 'notable', ...ports]);

  let proxy = await start();
  const logs = [proxy.stderr];
  const [agent, failures] = [new http.Agent({ keepAlive: true }), [] as string[]];
  let [sent, answered, refused, isBusy] = [0, 0, 0, true];
  const send = async (headers?: object): Promise<void> => {
    const id = sent++;
    let got = await ask(port, agent, id, headers);
    // Only a connection that was refused is sure to have carried nothing.
    for (; got === 'ECONNREFUSED'; got = await ask(port, agent, id, headers)) {
      refused++;
      await sleep(100);
    }
    if (got === EVENTS.join('')) answered++;
    else failures.push(got);
  };
  const clients = Array.from({ length: CLIENTS }, async () => {
    while (isBusy) await send();
  });
  const busyAWhile = (from = answered) => until('traffic', () => answered > from + 2 * CLIENTS);

  for (let turn = 0; turn < RESTARTS; turn++) {
    // One long stream keeps the old proxy draining until the new one has both ports.
    const long = send({ 'x-hold': 'yes' });
    const response = await held.next();
    await busyAWhile();
    const [old, exitCode] = [proxy, proxy.stop()];
    proxy = await start();
    logs.push(proxy.stderr);
    await until('the new admin port', async () => (await get(proxy.adminUrl, '/readyz')).status === 200);
    await busyAWhile();
    expect([old.child.exitCode, (await statusOf(proxy)).requestsStarted > 0]).toEqual([null, true]);
    response.writeHead(200, SSE).end(EVENTS.join(''));
    expect([await long, await exitCode]).toEqual([undefined, 0]);
  }
  isBusy = false;
  await Promise.all(clients);
  expect([failures, await proxy.stop()]).toEqual([[], 0]);

  const inOrder = (traceIds: string[]): number[] => traceIds.map(idOf).sort((a, b) => a - b);
  const all = Array.from({ length: sent }, (_, id) => id);
  const reached = inOrder(vllm.requests.items.map(({ request }) => String(request.headers.traceparent).slice(3, 35)));
  const spans = inOrder(collector.spans.items.filter(isRequest).map((span) => span.spanContext().traceId));
  const lost = logs.flatMap(({ items }) => items).reduce((sum, line) => sum + Number(LOSS.exec(line)?.[1] ?? 0), 0);
  if (LONG) console.log(JSON.stringify({ restarts: RESTARTS, sent, answered, refused, spans: spans.length, lost }));
  expect(reached).toEqual(all);
  expect(new Set(spans).size).toBe(spans.length);
  // A batch that is under way when the time for exporting is up counts as lost, and may arrive all the same.
  expect(sent - spans.length).toBeLessThanOrEqual(lost);
});
