import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { moment } from '../../packages/cli/src/settings/moment.ts';
import { call, STREAM } from '../kit/client.ts';
import { run, runProxy } from '../kit/command.ts';
import { many, START } from '../kit/rows.ts';
import { scratch } from '../kit/scratch.ts';
import { HELLO, mockVllm, streams } from '../kit/servers.ts';
import { lines, request, saved, spanId, traceId } from '../kit/spans.ts';
import { until } from '../kit/until.ts';
import { jaeger, serve } from './backends.ts';

async function tokenwait(args: string[], input: string | Buffer = '') {
  const { child, stdout, stderr, exitCode } = run(args);
  child.stdin?.on('error', () => {}).end(input);
  return { code: await exitCode, out: stdout.items.join('\n'), error: stderr.items.join('\n') };
}
const json = async (args: string[], input?: string | Buffer) =>
  JSON.parse((await tokenwait([...args, '--json'], input)).out);

const victim = (index: number) =>
  request(index, 2, {
    'tokenwait.replica': 'two',
    'tokenwait.cause': 'blocked_by_prefill',
    'tokenwait.evidence': 'A long prefill took most of its wait.',
    'tokenwait.wait.queue_saturation': undefined,
    'tokenwait.wait.blocked_by_prefill': 1.9375,
    'tokenwait.blocker.trace_id': traceId(0),
    'tokenwait.blocker.span_id': spanId(0),
    'tokenwait.blocker.seconds': 1.9375,
  });
const CALM = many(200, (index) => request(index));
/** Every fifth request waits for the first. */
const BLOCKED = many(200, (index) => (index % 5 === 4 ? victim(index) : request(index)));

describe('explain', () => {
  test('never shows an estimated TTFT as a measurement', async () => {
    const estimated = { 'tokenwait.ttft_estimated': true, 'tokenwait.phase.source': 'estimated' };
    const file = saved(lines(many(10, (index) => request(index, 2, index < 4 ? estimated : {}))));
    expect((await tokenwait(['explain', file])).out).toMatch(/P50 ≈ 2.00 s.*4 \(40%\) with an estimated TTFT/s);
    expect((await tokenwait(['explain', file, '--trace', traceId(0)])).out).toContain('TTFT 2.00 s (estimated)');
    expect((await tokenwait(['diff', file, file])).out).toContain('≈ 2.00 s');
    expect(await json(['explain', file])).toMatchObject({ ttft: { estimated: 4 } });
  });

  test('says "probably" of a doubtful verdict, names the runner-up, and marks estimated phases', async () => {
    const doubtful = (index: number, confidence: number) =>
      request(index, 2, {
        'tokenwait.cause_confidence': confidence,
        'tokenwait.wait.queue_saturation': 1,
        'tokenwait.wait.kv_pressure': 0.9375,
        'tokenwait.phase.source': confidence < 0.5 ? 'estimated' : 'response',
      });
    for (const flags of [[], ['--trace', traceId(0)], ['--by', 'replica']]) {
      const explain = async (confidence: number) =>
        (await tokenwait(['explain', saved(lines(many(20, (index) => doubtful(index, confidence)))), ...flags])).out;
      const [unsure, sure] = [await explain(0.49), await explain(0.5)];
      expect(unsure).toContain('probably queue saturation, or else KV pressure');
      expect(unsure).toMatch(/queue_wait +≈ |queue_wait .* estimated/);
      expect(sure).not.toMatch(/probably|≈|estimated/i);
    }
  });

  test('says by how much, why, who, what to change and which traces prove it', async () => {
    const { code, out, error } = await tokenwait(['explain', saved(lines(BLOCKED)), '--by', 'replica']);
    expect([code, error]).toEqual([0, '']);
    for (const expected of [
      /^TTFT +P50 125 ms +P90 2.00 s +P99 2.00 s/m,
      /40 \(20%\) over the target, from \S+Z to \S+Z/,
      /median +slowest 10%/,
      /queue_wait +63 ms +1.94 s/,
      /blocked by prefill +0 ms +1.94 s/,
      /Cause: blocked by prefill\n.*--long-prefill-token-threshold/,
      new RegExp(`Top blockers\n +${traceId(0)} +held up 40 requests by 77.50 s`),
      new RegExp(`Traces to open\n +${traceId(199)} +2.00 s`),
      /End to end +P50 1.13 s +P99 3.00 s/,
      /ITL +P50 20.0 ms/,
      /Tokens a second +P50 50.0/,
      /Cache hit rate +25%/,
      /two +40 +40 +0 +2.00 s +2.00 s .*blocked by prefill\n +one +160 +0 +0 +125 ms/,
    ])
      expect(out).toMatch(expected);
    expect(out).not.toContain('\x1b');
  });

  test('takes percentiles by nearest rank, with abandoned requests and sampling weights, from a pipe', async () => {
    const gaveUp = {
      'tokenwait.outcome': 'client_closed',
      'tokenwait.ttft': undefined,
      'tokenwait.ttft_lower_bound': 9,
    };
    const spans = [request(0, 0.125, { 'tokenwait.sample_weight': 8 }), request(1, 2), request(2, 9, gaveUp)];
    expect(await json(['explain', '-'], gzipSync(lines(spans)))).toMatchObject({
      requests: 10,
      counts: { answered: 9, abandoned: 1 },
      ttft: { p50: 0.125, p90: 2, p99: 9, atLeast: ['p99', 'max'] },
    });
  });

  test.for([
    ['model', 'gen_ai.response.model'],
    ['tenant', 'tokenwait.tenant'],
  ])('groups by %s, the worst first', async ([by, attribute]) => {
    const spans = many(5, (index) => request(index, index < 2 ? 2 : 0.125, { [attribute]: index < 2 ? 'b' : 'a' }));
    expect((await json(['explain', '--by', by], lines(spans))).groups).toMatchObject([
      { name: 'b', requests: 2, ttft: { p99: 2 } },
      { name: 'a', requests: 3, ttft: { p99: 0.125 } },
    ]);
  });

  test.for([traceId(4), 'ABC000004', `http://jaeger/trace/${traceId(4)}`, 'chatcmpl-r4'])(
    'draws one request with its evidence, given %s',
    async (id) => {
      const { out } = await tokenwait(['explain', '--trace', id], lines(BLOCKED));
      expect(out).toMatch(/^TTFT 2.00 s, 3.00 s in all.*queue_wait +1.94 s +█+\n.*A long prefill took most/s);
      expect(out).toMatch(new RegExp(`blocker +trace ${traceId(0)}`));
    },
  );

  test.for([[], ['--by', 'tenant'], ['--trace', traceId(0)], ['--json']])(
    'shows names as text, so that none can steer a terminal or forge a line: %s',
    async (flags) => {
      const name = 'evil\x1b[2J\x9b\u202e\nCause: forged';
      const texts = ['tenant', 'replica', 'evidence', 'remedy'].map((key) => [`tokenwait.${key}`, name]);
      const { out } = await tokenwait(['explain', ...flags], lines([request(0, 2, Object.fromEntries(texts))]));
      expect(out).toContain('evil');
      expect(out.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
      expect(out).not.toMatch(/^Cause: forged/m);
    },
  );

  test('reads a backend from the address of its page, with --header and a window', async () => {
    const url = await serve((url, headers) => (headers['x-key'] === 'a: b' ? jaeger(CALM)(url, headers) : [401, '']));
    const window = ['--since', '2025-01-06T12:00:10Z', '--until', '2025-01-06 13:00:30+01:00'];
    expect((await json(['explain', `${url}search?service=x`, '--header', 'X-Key: a: b', ...window])).requests).toBe(20);
  });

  test('gives the same answer from a running proxy as from its --record', async () => {
    const [vllm, record] = [await mockVllm(streams(...HELLO)), join(scratch(), 'spans')];
    const proxy = await runProxy(['--upstream', vllm.url, '--record', record]);
    for (let sent = 0; sent < 3; sent++) await call(proxy.url, STREAM).reply;
    await until('its requests', async () => (await (await fetch(`${proxy.adminUrl}/api/requests`)).json()).total === 3);
    const live = await json(['explain', new URL(proxy.adminUrl).host]);
    await proxy.stop();
    const { counts, ttft, tail, examples } = await json(['explain', record]);
    expect(live).toMatchObject({ requests: 3, counts, ttft, tail, examples });
  });
});

describe('diff', () => {
  test('splits the change by cause, and fails a gate only when asked to', async () => {
    const sides = [saved(lines(CALM)), saved(lines(BLOCKED))];
    const { code, out } = await tokenwait(['diff', ...sides]);
    expect([code, out.split('\n')[0]]).toEqual([
      0,
      'P99 TTFT rose 1.88 s: 1.94 s blocked by prefill, -62 ms queue saturation.',
    ]);
    expect(out).toContain('Replica two has 100% of the tail, from 20% of the requests.');
    expect((await tokenwait(['diff', ...sides, '--fail-on-regression'])).code).toBe(1);
  });

  test.for([
    ['no change', CALM, 0],
    ['too little data', BLOCKED.slice(0, 50), 3],
  ])('a gate tells %s from a regression', async ([, after, code]) => {
    expect((await tokenwait(['diff', saved(lines(CALM)), '-', '--fail-on-regression'], lines(after))).code).toBe(code);
  });

  test('compares one source before and after --split', async () => {
    const later = many(200, (index) => (index % 5 ? request(200 + index) : victim(200 + index)));
    expect(await json(['diff', '-', '--split', '2025-01-06T12:03:20Z'], lines([...CALM, ...later]))).toMatchObject({
      regressed: true,
      change: 1.875,
      causes: { blocked_by_prefill: 1.9375 },
      before: { requests: 200 },
    });
  });
});

test.for([
  [['explain', 'no-such-file'], 'no-such-file'],
  [['explain', '--trace', 'abc'], 'none of its 200 requests has the id abc'],
  [['explain', '--by', 'gpu'], 'is not model, replica or tenant'],
  [['explain', '--since', '01/02/2025'], 'is not a time'],
  [['explain', '--since', '1m', '--until', '2m'], '--since must be before --until'],
  [['explain', '--header', 's3cret'], '--header must be a name, a colon and a value'],
  [['diff', '-'], 'Give two sources, or one and --split TIME'],
  [['diff', '-', '--split', '5m'], 'run from 2025-01-06T12:00:00Z to 2025-01-06T12:03:19Z'],
])('%j exits with 2 and names the cause', async ([args, words]) => {
  const { code, out, error } = await tokenwait(args, lines(CALM));
  expect([code, out]).toEqual([2, '']);
  expect(error).toContain(words);
  expect(error).not.toMatch(/s3cret|\n +at /);
});

test('on a terminal, a long read shows its progress and the answer has colour', async () => {
  const terminal =
    'for (const stream of [process.stdout, process.stderr]) Object.assign(stream, { isTTY: true, hasColors: () => true })';
  const { child, stdout, stderr, exitCode } = run(['explain'], {
    NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(terminal)}`,
  });
  child.stdin?.write(lines(CALM));
  await stderr.find((line) => line.endsWith('Reading standard input: 200 request spans'));
  child.stdin?.end();
  expect(await exitCode).toBe(0);
  expect(stdout.items).toContain('\x1b[1mWhere the wait went\x1b[22m');
});

test('--html never overwrites the source', async () => {
  const path = saved(lines(CALM));
  expect((await tokenwait(['explain', path, '--html', path])).code).toBe(2);
  expect(readFileSync(path, 'utf8')).toBe(lines(CALM));
});

test.for([
  '90m',
  '1h30m',
  'now-1.5h',
  '90 minutes ago',
  '12:00Z',
  '2025-01-06T12:00:00.000Z',
  '2025-01-06 07:00 -0500',
  '1736164800',
  '1736164800000',
  '1736164800000000000',
])('%s is noon, at half past one', (text) => expect(moment(text, START + 90 * 60_000)).toBe(START));
