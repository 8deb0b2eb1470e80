import { appendFileSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { call } from '../kit/client.ts';
import { run } from '../kit/command.ts';
import { lines, request, saved, traceId } from '../kit/spans.ts';
import { until } from '../kit/until.ts';

async function serve(args: string[], env = {}) {
  const command = run(['explain', ...args, '--serve', '0'], env);
  const url = /http:\S+/.exec(await command.stderr.find((line) => line.startsWith('The page is at')))?.[0] ?? '';
  return { ...command, url, get: (headers = {}) => call(url, undefined, { method: 'GET', path: '/', headers }).reply };
}

test('the page that explain serves is guarded as the admin port is, and stays on loopback in a container', async () => {
  const env = { TOKENWAIT_ADMIN_TOKEN: 'horse', TOKENWAIT_ADMIN_HOST: '0.0.0.0' };
  const { url, get, child, exitCode } = await serve(
    [saved(lines([request(1)])), '--admin-allow-host', 'ops.test'],
    env,
  );
  expect(new URL(url).hostname).toBe('127.0.0.1');
  const authorization = 'Bearer horse';
  const given = [{}, { authorization, host: 'other.test' }, { authorization, host: 'ops.test' }];
  const replies = await Promise.all(given.map(get));
  expect(replies.map(({ status }) => status)).toEqual([401, 421, 200]);
  expect(replies.map(({ text }) => text.includes(traceId(1)))).toEqual([false, false, true]);
  expect(replies[2]?.headers['content-security-policy']).toMatch(/^default-src 'none'.*frame-ancestors 'none'$/);
  child.kill('SIGINT');
  expect(await exitCode).toBe(0);
});

test('loading it again reads the sources again, and keeps the last reading where that fails', async () => {
  const file = saved(lines([request(1)]));
  const { get } = await serve([file]);
  appendFileSync(file, lines([request(2)]));
  await until('the new request', async () => (await get()).text.includes(traceId(2)));
  rmSync(file);
  await until('the warning', async () => (await get()).text.includes('This is the last reading that worked.'));
  expect((await get()).text).toContain(traceId(2));
});
