import { startEngine } from '@tokenwait/sim';
import { expect, onTestFinished, test } from 'vitest';
import { launchChromium, openTab, shows } from './helpers/browser.ts';
import { startProxy } from './helpers/proxy.ts';
import { duringTest } from './helpers/tool.ts';

test('the page shows a link as it breaks, with its remedy, and keeps the gaps a click away', async () => {
  const [engine, browser] = await Promise.all([startEngine(), launchChromium()]);
  onTestFinished(() => browser.close().then(engine.close));
  const proxy = duringTest(await startProxy(['--upstream', engine.url, '--replica', '<i>a</i>']));
  const { page, errors } = await openTab(browser, proxy.adminUrl);
  const links = page.getByRole('region', { name: 'Links' });
  await shows(links, /^Links3 with a gap, 2 ok/);
  await links.getByText('What works').click();
  await links.getByText('Set --gpu-metrics').waitFor();
  await links.getByText('What works').click();

  await engine.close();
  await shows(links, /vLLM.*<i>a<\/i>.*broken: does not answer.*Requests get 502/);
  await links.getByText('Start vLLM, or set --upstream').waitFor();
  expect(errors).toEqual([]);
});
