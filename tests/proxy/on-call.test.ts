// One tenant floods a simulated engine behind the proxy, and someone on call looks while it lasts and afterwards.
import { MODEL, startEngine } from '@tokenwait/sim';
import { expect, onTestFinished, test } from 'vitest';
import { finished } from '../kit/command.ts';
import { proxyTo } from '../kit/proxy.ts';
import { until } from '../kit/until.ts';

test('a flood shows its cause and its holder while it lasts, and afterwards each slow request has counted once', async () => {
  const engine = await startEngine({ slots: 4 });
  onTestFinished(() => engine.close());
  const proxy = await proxyTo([engine.url], { tenantHeader: 'x-tenant' });
  const ask = (tenant: string, max_tokens: number, stream = true) =>
    proxy.call(
      { model: MODEL, stream, max_tokens, messages: [{ role: 'user', content: 'Tell me a story.' }] },
      { headers: { 'x-tenant': tenant, 'x-request-id': `${tenant}-${stream}` } },
    );
  const read = async (path: string) => (await fetch(proxy.adminUrl + path)).text();
  const explain = async (...flags: string[]) => (await finished(['explain', proxy.adminUrl, ...flags])).out;
  const SLOW = 'tokenwait_slow_requests_total{replica="r0",cause="queue_saturation"} 2\n';

  const flood = Array.from({ length: 4 }, () => ask('batch', 5000));
  await Promise.all(flood.map((call) => call.received('content')));
  const victims = [ask('chat', 5), ask('chat', 5, false)];
  await until('the counter', async () => (await read('/metrics')).includes(SLOW), 30_000);
  expect(await read('/metrics')).toContain(
    'tokenwait_slow_requests_waiting{replica="r0",cause="queue_saturation",holder="batch"} 2\n',
  );
  expect(JSON.parse(await read('/api/now')).waiting).toMatchObject([{ tenant: 'chat' }, { tenant: 'chat' }]);
  const [during, one] = await Promise.all([explain(), explain('--trace', 'chat-false')]);
  expect(during).toContain('2 (33%) over the target');
  expect(during).toContain('Cause: queue saturation');
  expect(during).toContain('Tenant batch held 100% of the slots');
  expect(during).toMatch(/running +waiting\n +batch +4 +0\n +chat +0 +2\n/);
  expect(one).toMatch(/No token after .*\(open\)/);

  for (const call of flood) call.hangUp();
  await Promise.all(victims.map(({ reply }) => reply));
  await until('the verdicts', async () => JSON.parse(await read('/api/now')).requests.length === 0);
  expect(await read('/metrics')).toContain(SLOW);
  expect(await read('/metrics')).not.toContain('holder="batch"');
  expect(await explain('--by', 'tenant')).toMatch(/\n {2}batch .*held up 2 requests/);
}, 60_000);
