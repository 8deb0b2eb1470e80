import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { keyOf, type RequestRow } from '@tokenwait/core';
import { type ReportOptions, renderReport } from '@tokenwait/ui';
import type { Browser, BrowserContextOptions } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { serveLivePage } from '../kit/live-page.ts';
import { many, queued, row } from '../kit/rows.ts';
import { launchChromium, openTab, shows, type Tab } from './helpers/browser.ts';

let browser: Browser;
let folder: string;
beforeAll(async () => {
  [browser, folder] = await Promise.all([launchChromium(), mkdtemp(join(tmpdir(), 'tokenwait-page-'))]);
});
afterAll(async () => {
  await browser?.close();
  await rm(folder, { recursive: true });
});

async function openReport(report: Omit<ReportOptions, 'title'>, options?: BrowserContextOptions): Promise<Tab> {
  const file = join(folder, 'report.html');
  await writeFile(file, renderReport({ title: 'A run', ...report }));
  const tab = await openTab(browser, pathToFileURL(file).href, options);
  onTestFinished(async () => {
    await tab.page.close();
    expect([tab.errors, tab.asked]).toEqual([[], [pathToFileURL(file).href]]);
  });
  return tab;
}

/** Under a prefix, as behind a gateway. */
const serve = (rows: RequestRow[], now = {}, port = 0) => serveLivePage(rows, { ...now, port, prefix: '/behind' });

const calm = many(1000, (index) => row(index / 10));
const incident = many(1000, (index) => (index >= 400 && index < 600 ? queued : row)(index / 10));

test('dragging over a time range diffs it against the rest, and zooms', async () => {
  const { page, chart, answer } = await openReport({ rows: incident });
  await shows(page.getByLabel('Figures'), /Requests 1,000.*Slow 200.*P99 TTFT 2\.00 s/);
  const { x = 0, y = 0, width = 0 } = (await chart.boundingBox()) ?? {};
  await page.mouse.move(x + width * 0.4, y + 100);
  await page.mouse.down();
  await page.mouse.move(x + width * 0.66, y + 100);
  await page.mouse.up();
  await shows(answer, 'P99 TTFT rose 1.95 s: 1.95 s queue saturation.');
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
  await shows(answer, 'this is the largest cause');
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
    chart.locator('canvas').evaluate((canvas) => canvas.getContext('2d').getImageData(200, 290, 1, 1).data[0]);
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
  const { page, errors } = await openTab(browser, first.url);
  onTestFinished(() => page.close());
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
    {},
    Number(new URL(first.url).port),
  );
  await shows(page.getByLabel('Figures'), 'Requests 8 ');
});

test('a full ring is shown whole, and an address opens its request', async () => {
  const rows = many(50_100, (index) => (index === 30_000 ? queued : row)(index / 20));
  const { page, answer, errors } = await openTab(browser, `${(await serve(rows)).url}#${keyOf(queued(1500))}`);
  onTestFinished(() => page.close());
  await shows(page.getByLabel('Figures'), /Requests 50,000 .*Older requests are no longer kept/);
  await shows(answer, /^2\.00 s Queue saturation/);
  expect(errors).toEqual([]);
});
