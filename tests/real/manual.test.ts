import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import OpenAI from 'openai';
import { expect, inject, onTestFinished, test } from 'vitest';
import { commandsOf } from '../kit/manual.ts';
import { until } from '../kit/until.ts';
import { all } from './helpers/clients.ts';
import { inRepository } from './helpers/paths.ts';
import { startProxy } from './helpers/proxy.ts';
import { MODEL } from './helpers/rig.ts';
import { startStack } from './helpers/stack.ts';
import { duringTest, run, scratchFolder } from './helpers/tool.ts';
import { newCaller, readWaterfall } from './helpers/waterfall.ts';

/** The arguments of each `tokenwait` command on a page, with this test's addresses in place of the manual's. */
const shownIn = (page: string, ours: Record<string, string>): string[][] =>
  commandsOf(page)
    .filter((line) => line.startsWith('tokenwait '))
    .map((line) => line.split(/\s+/).map((word) => ours[word] ?? word))
    .map((words) => words.slice(1));

const tokenwait = (args: string[], cwd?: string): Promise<string> =>
  run(process.execPath, [inRepository('dist/tokenwait.js'), ...args], { cwd });

const withValue = (args: string[], flag: string, value: string): string[] => args.with(args.indexOf(flag) + 1, value);

async function complete(openai: OpenAI, bytes: number, headers = {}): Promise<void> {
  const prompt = randomBytes(bytes).toString('hex');
  await all(await openai.completions.create({ model: MODEL, prompt, max_tokens: 4, stream: true }, { headers }));
}

test("the README's commands lead from a vLLM to the cause of a slow request", async () => {
  const [[name, ...flags]] = shownIn('README.md', { 'localhost:8000': inject('rig').url });
  expect(name).toBe('proxy');
  const proxy = duringTest(await startProxy(flags));
  const openai = new OpenAI({ baseURL: `${proxy.url}/v1`, apiKey: 'unused', maxRetries: 0 });
  for (const bytes of [100, 100, 100, 8000]) await complete(openai, bytes);
  await proxy.waitForOutput(/^slow: /m);

  const [, explain] = shownIn('README.md', { 'localhost:8081': proxy.adminUrl });
  expect(await tokenwait(explain)).toMatch(/Shorten the prompt/);
});

test("each of the runbook's commands gives what the runbook says", async () => {
  const { proxy, jaeger, openai, stop } = await startStack(inject('rig'));
  onTestFinished(stop);
  // The shared rig can still deliver spans of an earlier file's requests.
  const since = new Date().toISOString();
  for (const bytes of [100, 100, 100]) await complete(openai, bytes);
  const split = new Date().toISOString();
  const slow = newCaller();
  await complete(openai, 8000, slow.headers);
  await readWaterfall(jaeger, slow);
  const ours = { 'localhost:8081': proxy.adminUrl, 'http://jaeger:16686': jaeger.url, TRACE_ID: slow.traceId };
  const [live, fleet, diff, trace, report, search, change, ...untested] = shownIn('docs/runbook.md', ours);
  await until('the proxy to list it', async () => (await tokenwait(live)).includes(slow.traceId));

  expect(await tokenwait(withValue(fleet, '--since', since))).toContain(slow.traceId);
  expect(await tokenwait(withValue(withValue(diff, '--since', since), '--split', split))).toMatch(/P99 TTFT rose/);
  expect(await tokenwait(trace)).toMatch(/The prefill of its own [\d,]+ new tokens/);
  const folder = await scratchFolder();
  await tokenwait(report, folder);
  expect(await readFile(join(folder, 'incident.html'), 'utf8')).toContain(slow.traceId);
  for (const whatif of [search, change])
    expect(await tokenwait(whatif)).toMatch(/No prediction\. At least 30 requests/);
  expect(untested).toEqual([]);
});
