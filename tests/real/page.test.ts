// The page in Chromium, on made-up rows, mock upstreams and the simulated engine. All its tests share one browser.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { joinLegs, keyOf, type RequestRow } from '@tokenwait/core';
import { MODEL, startEngine } from '@tokenwait/sim';
import { type ReportOptions, renderLivePage, renderReport } from '@tokenwait/ui';
import type { Browser, BrowserContextOptions } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { layoutOf } from '../../packages/ui/src/browser/chart/layout.ts';
import { waitRangeOf, windowOf } from '../../packages/ui/src/browser/model/scales.ts';
import { ASK } from '../kit/client.ts';
import { finished, run } from '../kit/command.ts';
import { serveLivePage } from '../kit/live-page.ts';
import { proxyTo, setUp } from '../kit/proxy.ts';
import { many, queued, row, START } from '../kit/rows.ts';
import { scratch } from '../kit/scratch.ts';
import { HELLO, mockVllm, streams } from '../kit/servers.ts';
import { lines, request, saved } from '../kit/spans.ts';
import { batchIncident, mixedTraffic, rowsOf } from '../kit/traffic.ts';
import { launchChromium, openTab, shows, type Tab } from './helpers/browser.ts';

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser?.close());

async function open(url: string, options?: BrowserContextOptions): Promise<Tab> {
  const tab = await openTab(browser, url, { timezoneId: 'UTC', ...options });
  onTestFinished(() => tab.page.close());
  return tab;
}

/** It must ask for nothing, and log no error. */
async function openFile(file: string, options?: BrowserContextOptions, hash = ''): Promise<Tab> {
  const { href } = pathToFileURL(file);
  const tab = await open(href + hash, options);
  onTestFinished(() => expect([tab.errors, [...new Set(tab.asked)]]).toEqual([[], [href]]));
  return tab;
}

function openReport(report: Omit<ReportOptions, 'title'>, options?: BrowserContextOptions, hash = ''): Promise<Tab> {
  const file = join(scratch(), 'report.html');
  writeFileSync(file, renderReport({ title: 'A run', ...report }));
  return openFile(file, options, hash);
}

/** Under a prefix, as behind a gateway. */
const serve = (rows: RequestRow[], options = {}) => serveLivePage(rows, { ...options, prefix: '/behind' });

async function drag({ page, chart }: Tab, from: number, to: number): Promise<void> {
  const { x = 0, y = 0, width = 0 } = (await chart.boundingBox()) ?? {};
  await page.mouse.move(x + width * from, y + 100);
  await page.mouse.down();
  await page.mouse.move(x + width * to, y + 100);
  await page.mouse.up();
}

const during = (from: number, to: number): string => `${START + from * 1000}-${START + to * 1000}`;
const focused = ({ page }: Tab) => page.locator(':focus');
const pageHtml = renderLivePage();
const PHONE = { viewport: { width: 375, height: 640 }, hasTouch: true, isMobile: true };

const calm = many(1000, (index) => row(index / 10));
const incident = many(1000, (index) => (index >= 400 && index < 600 ? queued : row)(index / 10));

test('dragging over a time range diffs it against the rest, and zooms', async () => {
  const tab = await openReport({ rows: incident });
  const { page, answer } = tab;
  await shows(page.getByLabel('Figures'), /Requests 1,000.*Slow 200.*P99 TTFT 2\.00 s/);
  await drag(tab, 0.4, 0.66);
  await shows(answer, 'P99 TTFT rose 1.95 s: 1.95 s queue saturation.');
  await shows(answer, 'The traffic is much the same in rate');
  await page.getByRole('button', { name: 'Zoom to this time range' }).click();
  await shows(page.getByLabel('Figures'), /Requests [23]\d\d .*Slow 200/);
});

test('the keyboard alone picks requests and chooses a time range', async () => {
  const { page, chart, answer } = await openReport({ rows: incident });
  while (!(await chart.evaluate((element) => element.matches(':focus')))) await page.keyboard.press('Tab');
  await page.keyboard.press('ArrowDown');
  await shows(answer, queued(40).traceId);
  await page.keyboard.press('ArrowLeft');
  await shows(answer, row(39.9).traceId);
  await shows(page.getByRole('status'), '50 ms · Not slow');
  for (let step = 0; step < 11; step++) await page.keyboard.press('Shift+ArrowRight');
  await shows(answer, 'P99 TTFT rose 1.95 s');
  await page.keyboard.press('Escape');
  await expect.poll(() => answer.textContent()).not.toContain('Against the rest');
});

test('a report of two runs opens on their diff, and shows either', async () => {
  const { page, answer } = await openReport({ before: calm, rows: incident });
  await shows(answer, 'P99 TTFT rose 1.95 s: 1.95 s queue saturation.');
  await page.getByRole('button', { name: 'Before' }).click();
  await shows(page.getByLabel('Figures'), 'P99 TTFT 50 ms');
});

test('an estimate is shown as an estimate, and an abandoned wait as a lower bound', async () => {
  const left = queued(2, { outcome: 'client_closed', ttft: undefined, ttftLowerBound: 3, phaseSource: 'estimated' });
  const { page, answer } = await openReport({ rows: [row(1), left], traceUrl: 'https://traces.example/{traceId}' });
  await shows(page.getByLabel('Figures'), 'P99 TTFT ≥ 3.00 s');
  await page.getByRole('button', { name: /^≥ 3\.00 s/ }).click();
  await shows(answer, /lower bound.*queue_wait≈ 1\.95 s.*Estimated, not measured/);
  expect(await answer.getByRole('link').getAttribute('href')).toBe(`https://traces.example/${left.traceId}`);
});

test('names stay text, and long ones fit a phone', async () => {
  const name = `</script><img src=x><b id="made">${'w'.repeat(200)}`;
  const rows = [row(1), queued(1.2, { model: name, tenant: name, replica: name })];
  const viewport = { width: 375, height: 700 };
  const { page, answer } = await openReport({ rows, traceUrl: 'javascript:void({traceId})' }, { viewport });
  await page.getByRole('button', { name: /^2\.00 s/ }).click();
  await shows(answer, name);
  expect(await page.locator('img, #made, a').count()).toBe(0);
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(viewport.width);
});

test('it follows the dark setting, on the canvas too', async () => {
  const { page, chart } = await openReport({ rows: incident }, { colorScheme: 'dark' });
  const brightness = (): Promise<number> =>
    chart.locator('canvas').evaluate((canvas) => canvas.getContext('2d').getImageData(200, 295, 1, 1).data[0]);
  await expect.poll(brightness, { timeout: 60_000 }).toSatisfy((red: number) => red > 0 && red < 60);
  await page.getByRole('button', { name: 'Light' }).click();
  await expect.poll(brightness, { timeout: 60_000 }).toBeGreaterThan(200);
});

test('a page with nothing to draw says why', async () => {
  await shows((await openReport({ rows: [] })).page.locator('main'), 'This report holds no requests');
  const untimed = row(1, { ttft: undefined, slow: undefined, cause: undefined, phases: {}, wait: {} });
  const { page } = await openReport({ rows: [untimed] });
  await shows(page.locator('main'), /None of these requests has a TTFT.*needs --gpu-metrics/);
});

test('the live page follows new, waiting and stuck requests, and a restart of the proxy', async () => {
  let stuck = false;
  const first = await serve([], {
    waiting: () => (stuck ? [{ ...row(9), seconds: 41 }] : []),
    stuck: () => (stuck ? { one: 40 } : {}),
  });
  const { page, errors } = await open(first.url);
  await shows(page.locator('main'), /No request has come yet.*No request is known to be waiting/);
  stuck = true;
  for (const each of many(3, row)) first.live.add(each);
  await shows(page.getByLabel('Figures'), 'Requests 3 ');
  await shows(page.getByRole('alert'), 'Replica one is stuck');
  await shows(page.getByLabel('Waiting now'), /41\.00 s.*chat/);
  expect(errors).toEqual([]);

  await first.close();
  await shows(page.getByRole('alert'), 'The proxy does not answer');
  await serve(
    many(5, (index) => row(10 + index)),
    { port: Number(new URL(first.url).port) },
  );
  await shows(page.getByLabel('Figures'), 'Requests 8 ');
});

test('a full ring is shown whole, and an address opens its request', async () => {
  const rows = many(50_100, (index) => (index === 30_000 ? queued : row)(index / 20));
  const { page, answer, errors } = await open(`${(await serve(rows)).url}#${keyOf(queued(1500))}`);
  await shows(page.getByLabel('Figures'), /Requests 50,000 .*Older requests are no longer kept/);
  await shows(answer, /^2\.00 s Queue saturation/);
  expect(errors).toEqual([]);
});

test('a comparison follows a filter and a zoom', async () => {
  const rows = [...incident, ...many(1000, (index) => row(index / 10 + 0.05, { tenant: 'docs' }))];
  const { page, answer } = await openReport({ rows }, {}, `#zoom=${during(30, 70)}&range=${during(40, 60)}`);
  await shows(answer, /P99 TTFT rose.*Requests400400/);
  await page.getByRole('button', { name: 'Zoom out' }).click();
  await shows(answer, 'Requests1,600400');
  await page.getByLabel('tenant', { exact: true }).selectOption('docs');
  await shows(answer, /P99 TTFT did not change.*Requests800200/);
});

test('a cause in the legend narrows the figures and the remedy, in a diff too', async () => {
  const long = { ttft: 1, cause: 'long_prompt', wait: { long_prompt: 1 }, remedy: 'Cut the prompt.' } as const;
  const rows = [...incident, ...many(10, (index) => queued(index + 0.05, long))];
  const { page, answer } = await openReport({ rows });
  await page.getByRole('button', { name: 'Long prompt 10' }).click();
  await shows(page.getByLabel('Figures'), /Requests 10 .*P99 TTFT 1\.00 s/);
  await shows(answer, /^ Long prompt.*Cut the prompt/);
  await shows((await openReport({ before: calm, rows }, {}, '#cause=long_prompt')).answer, 'Requests010');
});

test('when the engine stops, the failures stand out and the page says so, until it answers again', async () => {
  const { vllm, proxy } = await setUp(streams(...HELLO), { pageHtml });
  const { page, answer } = await open(proxy.adminUrl);
  await proxy.call(ASK).reply;
  vllm.server.close().closeAllConnections();
  for (let sent = 0; sent < 4; sent++) expect((await proxy.call(ASK).reply).status).toBe(502);
  await shows(page.locator('.banner').first(), /The engine.* is down.* 4 requests failed/);
  await shows(page.getByLabel('Figures'), 'Failed 4 80%');
  await shows(answer, /^ 4 requests failed/);
  await page.getByRole('button', { name: 'Failed 4' }).click();
  expect(await page.getByLabel('Slowest requests').getByRole('button').allTextContents()).toEqual(
    many(4, () => expect.stringContaining('Failed: upstream error')),
  );
  vllm.server.listen(Number(new URL(vllm.url).port), '127.0.0.1');
  await expect.poll(async () => (await proxy.call(ASK).reply).status, { timeout: 30_000 }).toBe(200);
  await expect.poll(() => page.getByText('is down').count(), { timeout: 30_000 }).toBe(0);
});

test('unstreamed requests to a hung or a full engine are among those waiting now', async () => {
  const hung = (await setUp(undefined, { pageHtml })).proxy;
  const engine = await startEngine({ slots: 1 });
  onTestFinished(engine.close);
  const full = await proxyTo([engine.url], { pageHtml });
  for (const [proxy, expected] of [
    [hung, ['≤', '≤', '≤']],
    [full, ['', '']],
  ] as const) {
    const calls = many(3, () => proxy.call({ ...ASK, model: MODEL, max_tokens: 4000 }));
    onTestFinished(() => calls.forEach((each) => void each.hangUp()));
    const { page } = await open(proxy.adminUrl);
    const waits = () => page.getByLabel('Waiting now').locator('.waiting b').allTextContents();
    await expect
      .poll(async () => (await waits()).map((text) => text.replace(/[^≤]/g, '')), { timeout: 30_000 })
      .toEqual(expected);
  }
});

test('a tab that slept through a restart shows every request, and marks the restart', async () => {
  const first = await serve(many(77, row), { startedMs: START - 1000 });
  const { page, chart } = await open(first.url);
  await shows(page.getByLabel('Figures'), 'Requests 77 ');
  expect(await chart.textContent()).not.toContain('restarted');
  // It is woken by the new proxy's answer, and so never sees a poll fail.
  const asleep = new Promise<() => void>((resolve) => {
    void page.route('**/api/now', (route) => resolve(() => route.continue()), { times: 1 });
  });
  const wake = await asleep;
  await first.close();
  await serve(
    many(101, (index) => row(100 + index)),
    { port: Number(new URL(first.url).port), startedMs: START + 90_000 },
  );
  wake();
  await shows(page.getByLabel('Figures'), 'Requests 178 ');
  await shows(chart, 'proxy restarted');
});

test('after a restart with another admin token, the page asks for it', async () => {
  const vllm = await mockVllm(streams(...HELLO));
  const first = await proxyTo([vllm.url], { pageHtml, adminToken: 'old' });
  const { page } = await open(first.adminUrl, { httpCredentials: { username: '', password: 'old' } });
  await shows(page.locator('.state'), 'Live');
  await first.close();
  const adminPort = Number(new URL(first.adminUrl).port);
  await (await proxyTo([vllm.url], { pageHtml, adminPort, adminToken: 'né:w' })).call(ASK).reply;
  // With a challenge, a browser that has a screen would hold the poll behind a dialog until it timed out.
  const refusal = await page.waitForResponse((response) => response.status() === 401);
  expect(await refusal.headerValue('www-authenticate')).toBeNull();
  await shows(page.locator('main'), /^The proxy asks for its admin token/);
  await page.getByLabel('Admin token').fill('né:w');
  await page.keyboard.press('Enter');
  await shows(page.getByLabel('Figures'), 'Requests 1 ');
});

test.for(['explain', 'diff'])('the report of %s has every warning that the terminal gives', async (command) => {
  const cut = saved(`${lines(many(20, (index) => request(index, 1)))}{"resourceSpans":[{"sco`);
  const file = join(scratch(), 'report.html');
  const sources = command === 'diff' ? [saved(lines(many(20, (index) => request(index)))), cut] : [cut];
  const flags = ['--model', 'small,typo', '--limit', 'ttft.p50=500ms', '--html', file];
  const { out, error } = await finished([command, ...sources, ...flags]);
  const [, data = ''] = out.split(/^Data.*: incomplete\n/m);
  const warnings = [out.split('\n')[0] ?? '', ...data.split('\n'), ...(error.match(/no request has.*/) ?? [])];
  expect(warnings.join()).toMatch(/over its limit.*Skipped.*typo/);
  const banners = (await (await openFile(file)).page.locator('.banner').allTextContents()).join();
  for (const warning of [': incomplete', ...warnings]) expect(banners).toContain(warning.trim());
});

test('in a diff, Back and a shared link find a request on either side', async () => {
  const report = { before: [queued(1)], rows: [queued(2)] };
  const { page, answer } = await openReport(report);
  await page.getByRole('button', { name: /^2\.00 s/ }).click();
  await page.getByRole('button', { name: 'Before' }).click();
  await page.getByRole('button', { name: /^2\.00 s/ }).click();
  await page.reload();
  await shows(answer, queued(1).traceId);
  await page.goBack();
  await page.goBack();
  await shows(answer, queued(2).traceId);
  await page.evaluate(`location.hash = '${keyOf(queued(1))}'`);
  await shows(answer, queued(1).traceId);
});

test('a reload keeps the filters, the zoom and the time range', async () => {
  const tab = await openReport({ rows: rowsOf(mixedTraffic(600)) });
  const { page, answer } = tab;
  await page.getByLabel('tenant', { exact: true }).selectOption('docs & more');
  await page.getByLabel('Chart').getByRole('button', { name: 'Queue saturation' }).click();
  await drag(tab, 0.3, 0.8);
  await page.getByRole('button', { name: 'Zoom to this time range' }).click();
  await drag(tab, 0.3, 0.7);
  await page.mouse.move(0, 0);
  await shows(answer, 'The rest (before)');
  await shows(tab.chart, /^peak/);
  const shown = await page.locator('body > div').textContent();
  expect(shown).toMatch(/Zoom out.*selected/);
  await page.reload();
  await shows(answer, 'The rest (before)');
  expect(await page.locator('body > div').textContent()).toBe(shown);
});

test('on a phone, a tap on a mark brings its panel into view', async () => {
  const rows = [row(0), queued(5), row(10)];
  const { page, chart, answer } = await openReport({ rows }, PHONE);
  const layout = layoutOf((await chart.boundingBox())?.width ?? 0, 0, windowOf(rows), waitRangeOf(rows));
  expect((await answer.boundingBox())?.y).toBeGreaterThan(PHONE.viewport.height);
  await chart.tap({ position: { x: layout.x(queued(5).startMs), y: layout.y(2) } });
  await shows(answer, queued(5).traceId);
  await expect.poll(async () => Math.abs((await answer.boundingBox())?.y ?? 999), { timeout: 30_000 }).toBeLessThan(20);
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(PHONE.viewport.width);
});

test('when a panel or a button goes, the focus returns', async () => {
  const tab = await openReport({ rows: [row(0), queued(5), row(10)] }, {}, `#zoom=${during(0, 20)}`);
  const { page } = tab;
  for (const close of [() => page.keyboard.press('Escape'), () => page.getByLabel('Close').press('Enter')]) {
    await page.getByRole('button', { name: /^2\.00 s/ }).press('Enter');
    await shows(focused(tab), queued(5).traceId);
    await close();
    await shows(focused(tab), /^2\.00 s Queue saturation100 tokens/);
  }
  await page.getByRole('button', { name: 'Zoom out' }).press('Enter');
  await expect.poll(() => focused(tab).getAttribute('role')).toBe('application');
});

test("a search for a cause's name finds its requests, however it is written", async () => {
  const { page } = await openReport({ rows: [row(0), queued(5), row(10, { decode: { cause: 'slow_client' } })] });
  const found = () => page.getByLabel('Slowest requests').getByRole('button').allTextContents();
  for (const [text, expected] of Object.entries({
    queue_saturation: '2.00 s',
    'Slow client': '50 ms',
    'queue sat': '2.00 s',
  })) {
    await page.getByLabel('Find a request').fill(text);
    await expect.poll(found).toEqual([expect.stringContaining(expected)]);
  }
});

test("the page has the terminal's sentences and tables, under a filter and a time range", async () => {
  const spans = mixedTraffic(300);
  const range = [50, 250].map((second) => new Date(START + second * 1000).toISOString());
  const flags = ['--model', 'small', '--since', range[0], '--until', range[1], '--by', 'tenant'] as string[];
  const { out } = await finished(['explain', saved(lines(spans)), ...flags]);
  const { page } = await openReport({ rows: rowsOf(spans) }, {}, `#model=small&range=${during(50, 250)}`);
  const bare = (text: string): string => text.replace(/2025-01-06T|Z\b|[\s·]/g, '');
  const shown = bare((await page.locator('main').textContent()) ?? '');
  const parts = [
    /^ {2}(\d.* over the target.*)/m,
    /^ {2}(\d.* abandoned before.*)/m,
    /^ {2}(.* met all their targets.*)/m,
    /(P99 \S+ m?s)/,
    /^ {2}(Tenant batch held.*)/m,
    /(held up \d+ requests? by \S+ s in all) /,
    /^ {2}(By tenant: .*)/m,
    /^ {2}(Computed again after preemption.*)/m,
    /^ {2}chat +(\d.*%)/m,
    /← (held up.*)/,
    /← (blocked.*)/,
  ];
  for (const part of parts) {
    const words = part.exec(out.replace('P99 ≥ ', 'P99 ≥'))?.[1] ?? `${part} is not in the terminal`;
    expect(shown).toContain(bare(words.replace('P99', 'P99 TTFT')));
  }
});

test('explain serves a fleet on one page, with a row for each replica and rank, and the odd one first', async () => {
  const of = (replica: string, first: number, attributes = (_index: number) => ({})): string =>
    saved(
      lines(
        many(40, (index) =>
          request(first + index, 0.125, {
            'tokenwait.replica': replica,
            'tokenwait.scheduler.running': 4,
            ...attributes(index),
          }),
        ),
      ),
    );
  const ranks = of('b', 40, (index) => ({
    'tokenwait.engine': index % 2,
    'tokenwait.itl.mean': index % 2 ? 0.06 : 0.02,
  }));
  const { stderr } = run(['explain', of('a', 0), ranks, of('c', 80), '--serve', '0']);
  const { page, errors } = await open(
    /http:\S+/.exec(await stderr.find((line) => line.includes('page is at')))?.[0] ?? '',
  );
  const replicas = page.getByLabel('Replicas').locator('tbody th');
  const [odd, ...others] = (await replicas.allTextContents()).map((text) => text.trim());
  expect([odd, others.sort()]).toEqual(['b rank 1 3.0 times as slow', ['a', 'b rank 0', 'c']]);
  await replicas.first().getByRole('button').click();
  await page.getByRole('button', { name: 'Read again' }).click();
  await shows(page.getByLabel('Figures'), 'Requests 20 ');
  expect(errors).toEqual([]);
});

test('a disaggregated request shows both legs, and each engine has its row', async () => {
  const prefill = queued(1, { leg: 'prefill', replica: 'p', responseId: 'r', duration: 2 });
  const { page, answer } = await openReport({
    rows: joinLegs([prefill, row(3.1, { leg: 'decode', replica: 'd', prefillId: 'r' })]),
  });
  await shows(page.getByLabel('Replicas'), /p prefill.*2\.00 s.*d decode.*50 ms/);
  await page.getByRole('button', { name: /^2\.15 s/ }).click();
  await shows(
    answer,
    /On the prefill engine · p.*queue_wait1\.95 s.*router100 ms.*On the decode engine · d.*decode500 ms/,
  );
});

test("in a report, what-if for a time range gives the terminal's options and predictions, off the page's thread", async () => {
  const [spans, file] = [saved(lines(batchIncident())), join(scratch(), 'report.html')];
  const range = ['--since', new Date(START + 2000).toISOString(), '--until', new Date(START + 59_000).toISOString()];
  const [, explained, searched, changed] = await Promise.all([
    finished(['explain', spans, '--html', file]),
    finished(['explain', spans, ...range, '--json']),
    finished(['whatif', spans, ...range]),
    finished(['whatif', spans, ...range, '--set', 'replicas=3', '--current', 'max-num-batched-tokens=512']),
  ]);
  const { page, answer } = await openFile(
    file,
    { offline: true, permissions: ['clipboard-read', 'clipboard-write'] },
    `#range=${during(2, 59)}`,
  );
  const { remedy, option } = JSON.parse(explained.out);
  await shows(answer, remedy);

  const panel = page.getByLabel('What if');
  await Promise.all([
    page.waitForEvent('worker'),
    panel.getByRole('button', { name: 'Simulate this time range' }).click(),
  ]);
  const [, first = ''] = /^ {2}1\. (.*\n.*\n.*)/m.exec(searched.out) ?? [];
  await shows(panel.getByRole('listitem').first(), first.replace(/\n +/, '').replace(/\n +/, ' '));
  await panel.getByRole('button', { name: 'Copy' }).click();
  expect([await page.evaluate('navigator.clipboard.readText()'), option.flags]).toEqual(
    many(2, () => expect.stringMatching(/^--max-num-seqs \d+/)),
  );

  const enter = async (label: string, text: string): Promise<void> => {
    await panel.getByLabel(label).fill(text);
    await page.keyboard.press('Enter');
  };
  for (const name of ['max-num-seqs', 'max-num-batched-tokens', 'long-prefill-token-threshold'])
    await enter(`Try ${name}`, '');
  await enter('Try replicas', 'many');
  await shows(panel.getByRole('alert'), 'It needs a whole number');
  await enter('Try replicas', '3');
  await enter('Now max-num-batched-tokens', '512');
  const [, measured, predicted] =
    /With 3 replicas.*P99 TTFT +(\S+ m?s) +(\S+ m?s)/s.exec(changed.out.split('Who gains')[0] ?? '') ?? [];
  await shows(
    panel.getByLabel('Measured and predicted'),
    new RegExp(`with 3 replicas.*P99 TTFT${measured}${predicted}`),
  );
});
