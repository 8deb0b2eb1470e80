// One tenant floods the rig, under the shipped Prometheus rules and intervals. This is a scored run, in which the clock is
// part of the promise, so it stays out of CI: `npm run test:flood`.
import { setTimeout as delay } from 'node:timers/promises';
import { expect, inject, onTestFinished, test } from 'vitest';
import { call } from '../kit/client.ts';
import { finished } from '../kit/command.ts';
import { until } from '../kit/until.ts';
import { launchChromium, openTab } from '../real/helpers/browser.ts';
import { startPrometheus } from '../real/helpers/prometheus.ts';
import { startProxy } from '../real/helpers/proxy.ts';

const RIG_SLOTS = 32;

test('a flood is named within five seconds and raises the alert within two minutes, and calm traffic raises none', async () => {
  const proxy = await startProxy(['--upstream', inject('rig').url, '--tenant-header', 'x-tenant']);
  onTestFinished(() => proxy.stop());
  const prometheus = await startPrometheus(proxy.adminUrl, { shippedIntervals: true });
  const browser = await launchChromium();
  onTestFinished(() => browser.close().then(prometheus.stop));
  const { answer } = await openTab(browser, proxy.adminUrl);

  const calls = [];
  let going = true;
  const ask = (tenant, max_tokens) => {
    const messages = [{ role: 'user', content: `${calls.length} ${'hello there '.repeat(80)}` }];
    const body = { model: 'rig', stream: true, max_tokens, ignore_eos: true, messages };
    calls.push(call(proxy.url, body, { headers: { 'content-type': 'application/json', 'x-tenant': tenant } }));
    return calls.at(-1).reply.catch(() => {});
  };
  const chats = setInterval(() => ask('chat', 60), 450);
  onTestFinished(() => {
    going = false;
    clearInterval(chats);
    for (const each of calls) each.hangUp();
  });

  await delay(120_000);
  expect(await prometheus.query('sum(tokenwait_requests_sent_total) > 100')).toHaveLength(1);
  expect(await prometheus.query('count_over_time(ALERTS[5m])')).toEqual([]);

  const floodAtMs = performance.now();
  const keepAsking = async () => {
    while (going) await ask('flood', 900);
  };
  for (let slot = 0; slot < RIG_SLOTS; slot++) void keepAsking();
  await delay(5000);
  const [metrics, shown, explained] = await Promise.all([
    fetch(`${proxy.adminUrl}/metrics`).then((response) => response.text()),
    answer.textContent(),
    finished(['explain', proxy.adminUrl, '--json']),
  ]);
  const explainedAfterSeconds = (performance.now() - floodAtMs) / 1000;
  const waiting = metrics.match(/^tokenwait_slow_requests_waiting.* [1-9]\d*$/gm);
  expect(waiting).toEqual([expect.stringContaining('cause="queue_saturation",holder="flood"')]);
  expect(shown).toMatch(/Queue saturation.*Tenant flood held/);
  expect(JSON.parse(explained.out)).toMatchObject({ cause: 'queue_saturation', holders: [{ tenant: 'flood' }] });

  const [alert] = await until('the alert', async () => {
    const { alerts } = await prometheus.api('alerts');
    return alerts.some(({ state }) => state === 'firing') && alerts.filter(({ state }) => state === 'firing');
  });
  const firedAfterSeconds = (performance.now() - floodAtMs) / 1000;
  console.log({ explainedAfterSeconds, firedAfterSeconds, summary: alert.annotations.summary });
  expect(firedAfterSeconds).toBeLessThan(120);
  expect(alert.annotations.summary).toContain('The commonest cause is queue_saturation. The holder is flood.');
});
