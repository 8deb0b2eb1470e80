// A flood on the simulated engine, as the shipped rules on Prometheus and the page in Chromium show it while it lasts.
import { MODEL, playTraffic, startEngine } from '@tokenwait/sim';
import { expect, onTestFinished, test } from 'vitest';
import { call } from '../kit/client.ts';
import { until } from '../kit/until.ts';
import { launchChromium, openTab, shows } from './helpers/browser.ts';
import { startPrometheus } from './helpers/prometheus.ts';
import { startProxy } from './helpers/proxy.ts';

type Alerts = { alerts: { labels: { alertname: string }; state: string; annotations: { summary: string } }[] };

const SLOTS = 8;

test('calm traffic raises no alert, and a flood raises one that names its cause and holder, as the page does', async () => {
  const engine = await startEngine({ slots: SLOTS });
  onTestFinished(() => engine.close());
  const proxy = await startProxy(['--upstream', engine.url, '--tenant-header', 'x-tenant', '--ttft-target', '1s']);
  onTestFinished(() => proxy.stop());
  const [prometheus, browser] = await Promise.all([startPrometheus(proxy.adminUrl), launchChromium()]);
  onTestFinished(() => browser.close().then(prometheus.stop));
  const holds = (expr: string) => until(expr, async () => (await prometheus.query(expr)).length > 0);
  const alerts = async () => (await prometheus.api<Alerts>('alerts')).alerts;

  await holds('up == 1');
  await playTraffic({ url: proxy.url, fault: 'calm', setSlowdown: engine.setSlowdown });
  await holds('replica:tokenwait_slow_requests:ratio5m');
  expect(await alerts()).toEqual([]);

  const body = { model: MODEL, stream: true, max_tokens: 6000, messages: [{ role: 'user', content: 'Go on.' }] };
  const ask = (tenant: string, count: number) =>
    Array.from({ length: count }, () => call(proxy.url, body, { headers: { 'x-tenant': tenant } }));
  const calls = ask('batch', SLOTS);
  onTestFinished(() => {
    for (const each of calls) each.hangUp();
  });
  await Promise.all(calls.map((each) => each.received('content')));
  calls.push(...ask('chat', 20));

  await expect.poll(alerts, { timeout: 120_000 }).toContainEqual(
    expect.objectContaining({
      labels: expect.objectContaining({ alertname: 'TokenwaitTtftBudgetBurning' }),
      state: 'firing',
      annotations: {
        summary: expect.stringContaining('The commonest cause is queue_saturation. The holder is batch.'),
      },
    }),
  );
  const { page, answer, errors } = await openTab(browser, proxy.adminUrl);
  await shows(answer, /Queue saturation.*Tenant batch held 100% of the slots/);
  await shows(page.getByLabel('Waiting now'), /20 requests are waiting past the target/);
  await shows(page.getByLabel('Waiting now').getByRole('table'), /^runningwaitingbatch80chat020$/);
  expect(errors).toEqual([]);
});
