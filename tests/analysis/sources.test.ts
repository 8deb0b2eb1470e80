import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import net from 'node:net';
import { readSources } from '@tokenwait/analysis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { STREAM } from '../kit/client.ts';
import { run } from '../kit/command.ts';
import { Inbox } from '../kit/inbox.ts';
import { serveLivePage } from '../kit/live-page.ts';
import { freePort } from '../kit/ports.ts';
import { proxyTo } from '../kit/proxy.ts';
import { many, row, START } from '../kit/rows.ts';
import { closedPort, HELLO, mockVllm, streams } from '../kit/servers.ts';
import { lines, request, saved } from '../kit/spans.ts';
import { jaeger, serve } from './backends.ts';

vi.mock('node:dns/promises', { spy: true });

async function tokenwait(...args: string[]) {
  const { stdout, stderr, exitCode } = run([...args, '--json']);
  const code = await exitCode;
  return { code, json: code === 2 ? undefined : JSON.parse(stdout.items.join('')), error: stderr.items.join('\n') };
}
const file = (from: number, count: number, ttft?: number) =>
  saved(lines(many(count, (index) => request(from + index, ttft))));

describe('several sources', () => {
  test('are one body of traffic, in which a request counts once', async () => {
    const sources = [
      file(0, 10),
      file(5, 10),
      (await serveLivePage(many(3, (index) => row(100 + index)))).url,
      `${await serve(jaeger(many(10, (index) => request(10 + index))))}`,
    ];
    const { json } = await tokenwait('explain', ...sources, '--since', new Date(START).toISOString());
    expect(json).toMatchObject({ requests: 23, coverage: { complete: true } });
    expect(json.coverage.notes[0]).toBe('Read 4 sources.');
  });

  test("keep a file's old requests, where a backend is searched for the last hour", async () => {
    const { json } = await tokenwait('explain', file(0, 10), `${await serve(jaeger([request(20)]))}`);
    expect(json.requests).toBe(10);
  });

  test('outlast one that is down, and name it', async () => {
    const down = await closedPort();
    const { code, json } = await tokenwait('explain', down, file(0, 10));
    expect([code, json.requests, json.coverage.complete]).toEqual([0, 10, false]);
    expect(json.coverage.notes.slice(0, 2)).toEqual([
      'Read 1 of 2 sources.',
      `${down}: it could not be read (ECONNREFUSED); nothing listens there.`,
    ]);
  });

  test('are refused where all are down, or where a path is mistyped', async () => {
    const [down, typo] = await Promise.all([
      tokenwait('explain', await closedPort(), await closedPort()),
      tokenwait('explain', file(0, 10), 'no-such.jsonl'),
    ]);
    expect(down).toMatchObject({ code: 2, error: expect.stringContaining('no source could be read') });
    expect(typo).toMatchObject({ code: 2, error: expect.stringContaining('no-such.jsonl') });
  });

  test('make the sides of a diff, joined by commas or split at a time', async () => {
    const [early, late] = [
      [file(0, 100), file(100, 100)],
      [file(200, 100, 2), file(300, 100, 2)],
    ];
    const diffs = await Promise.all([
      tokenwait('diff', early.join(), late.join()),
      tokenwait('diff', ...early, ...late, '--split', new Date(START + 200_000).toISOString()),
    ]);
    for (const { json } of diffs)
      expect(json).toMatchObject({ regressed: true, before: { requests: 200 }, after: { requests: 200 } });
  });
});

test("a headless Service's name stands for every proxy behind it, and one that is down is named", async () => {
  const [vllm, adminPort, finished] = [await mockVllm(streams(...HELLO)), await freePort(), new Inbox()];
  for (const adminHost of ['127.0.0.1', '127.0.0.2']) {
    const proxy = await proxyTo([vllm.url], { adminHost, adminPort, telemetry: { onRequest: finished.push } });
    await proxy.call(STREAM).reply;
  }
  await finished.until((items) => items.length === 2);
  const broken = net.createServer((socket) => socket.destroy());
  await once(broken.listen(adminPort, '127.0.0.3'), 'listening');
  onTestFinished(() => void broken.close());
  vi.mocked(lookup).mockResolvedValueOnce([1, 2, 3].map((host) => ({ address: `127.0.0.${host}`, family: 4 })));

  const { rows, coverage } = await readSources([{ name: 'pods', source: new URL(`http://pods.test:${adminPort}`) }]);
  expect([rows.length, coverage.complete]).toEqual([2, false]);
  expect(coverage.notes.slice(0, 2)).toEqual([
    'Read 2 of 3 sources.',
    expect.stringMatching(/^pods at 127.0.0.3: it could not/),
  ]);
});
