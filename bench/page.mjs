// Measures the ring buffer of recent requests and the page with 50,000 requests, made by repeating those of a running proxy or demo.
//   npm run build && node --expose-gc bench/page.mjs http://127.0.0.1:8089
import { randomBytes } from 'node:crypto';
import { rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { Rolldown } from 'tsdown';

const ROWS = 50_000;
const inRepository = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));

async function load(path) {
  const file = inRepository('packages/ui/dist/bench.mjs');
  const external = ['fastify', 'playwright-core', 'vitest'];
  await Rolldown.build({ input: inRepository(path), platform: 'node', external, output: { file } });
  return import(`${file}?${path}`).finally(() => rmSync(file));
}
const { startLivePage } = await load('tests/kit/live-page.ts');
const { renderReport } = await load('packages/ui/src/index.ts');
const { launchChromium, openTab } = await load('tests/real/helpers/browser.ts');

const { requests } = await (await fetch(new URL('api/requests', process.argv[2]))).json();
const lapMs = Math.max(...requests.map((row) => row.startMs)) - requests[0].startMs;
const rowAt = (index) => {
  const row = structuredClone(requests[index % requests.length]);
  row.startMs += Math.floor(index / requests.length) * lapMs;
  row.ttft &&= row.ttft * (0.8 + Math.random() * 0.4);
  return index < requests.length ? row : { ...row, spanId: randomBytes(8).toString('hex') };
};

async function megabytesOf(fill) {
  const used = async () => {
    for (let turn = 0; turn < 2; turn++) await new Promise((resolve) => setTimeout(resolve, 100, globalThis.gc()));
    const { heapUsed, external } = process.memoryUsage();
    return heapUsed + external;
  };
  const before = await used();
  await fill();
  return (((await used()) - before) / 1e6).toFixed(1);
}

const { live, url, close } = await startLivePage([]);
let [rows, addMs] = [[], 0];
console.log(`As objects: ${await megabytesOf(() => (rows = Array.from({ length: ROWS }, (_, at) => rowAt(at))))} MB`);
const fillRing = () => {
  const before = process.cpuUsage();
  for (const row of rows) live.add(row);
  const { user, system } = process.cpuUsage(before);
  addMs = (user + system) / 1000;
};
console.log(`In the ring: ${await megabytesOf(fillRing)} MB, ${Math.round((addMs / ROWS) * 1000)} µs of CPU a request`);
console.log(`As a report: ${(renderReport({ title: '', rows }).length / 1e6).toFixed(1)} MB`);

const browser = await launchChromium();
const { page, chart, answer } = await openTab(browser, 'about:blank');
const devtools = await page.context().newCDPSession(page);
await devtools.send('Performance.enable', { timeDomain: 'threadTicks' });
const busyMs = async () =>
  (await devtools.send('Performance.getMetrics')).metrics.find(({ name }) => name === 'TaskDuration').value * 1000;
async function measure(name, times, act) {
  const before = await busyMs();
  for (let time = 0; time < times; time++) {
    await act(time);
    await page.evaluate('new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))');
  }
  console.log(`${name}: ${(((await busyMs()) - before) / times).toFixed(1)} ms of the page's main thread`);
}

await page.goto(url);
await chart.waitFor();
console.log(`Load: ${Math.round(await busyMs())} ms of the page's main thread`);
const { x, y } = await chart.boundingBox();
await measure('Hover', 60, (time) => page.mouse.move(x + 120 + time * 10, y + 180));
await measure('Pick', 20, (time) => page.mouse.click(x + 120 + time * 30, y + 180));
await page.mouse.down();
await measure('Drag', 30, (time) => page.mouse.move(x + 600 - time * 10, y + 180));
await measure('Diff', 1, async () => {
  await page.mouse.up();
  await answer.locator('table').waitFor();
});
await measure('Starting what-if', 1, async () => {
  await page.getByRole('button', { name: 'Simulate this time range' }).click();
  await page.getByText('Fitting the simulator').waitFor({ state: 'detached' });
});
await page.keyboard.press('Escape');
await measure('New rows', 3, async (time) => {
  const shown = await page.evaluateHandle('document.querySelector(".figures .span").textContent');
  live.add({ ...rowAt(ROWS + time), startMs: rows.at(-1).startMs + (time + 1) * 10_000 });
  const changed = (old) => document.querySelector('.figures .span').textContent !== old;
  await page.waitForFunction(changed, shown, { polling: 250 });
});
await Promise.all([browser.close(), close()]);
