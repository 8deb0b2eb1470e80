import { changesUnder, summarize, summarizeBy, targetRulesOf } from '@tokenwait/core';
import { expect, test } from 'vitest';
import { finished } from '../kit/command.ts';
import { many, queued, row } from '../kit/rows.ts';
import { lines, request, saved } from '../kit/spans.ts';

/** Ten chats of 125 ms on replica one, and ten batch requests that waited 2 s for a slot, half of them on replica two. */
const recording = () =>
  saved(
    lines([
      ...many(10, (index) => request(index, 0.125, { 'tokenwait.tenant': 'chat' })),
      ...many(10, (index) =>
        request(10 + index, 2, { 'tokenwait.tenant': 'batch', 'tokenwait.replica': index % 2 ? 'two' : 'one' }),
      ),
    ]),
  );
const explain = async (flags, env = {}) =>
  JSON.parse((await finished(['explain', recording(), '--json', ...flags], env)).out);

test('goodput is the weighted share of requests that met all of their targets', () => {
  const summary = summarize([
    row(0, { weight: 5 }),
    row(1, { decode: { cause: 'long_output' } }),
    row(2, { decode: { cause: 'stalled_by_prefill' } }),
    queued(3),
    row(4, { outcome: 'truncated' }),
    row(5, { outcome: 'rejected', ttft: undefined }),
    // Neither of these can be judged.
    row(6, { outcome: 'client_closed', ttft: undefined, ttftLowerBound: 0.1 }),
    row(7, { ttft: undefined, slow: undefined }),
  ]);
  expect(summary).toMatchObject({ goodput: 0.6, targetResults: { met: 6, failed: 2, slow_ttft: 1, slow_decode: 1 } });
});

test('explain judges a recording against another target, and leaves the verdicts that no target is for', async () => {
  const [recorded, lenient, strict] = await Promise.all([
    finished(['explain', recording()]),
    explain(['--ttft-target', 'tenant:batch=1m']),
    explain(['--ttft-target', 'tenant:chat=100ms', '--decode-target', '100']),
  ]);
  expect(recorded.out).toMatch(/Goodput +50%\n +10 of 20 requests met all their targets, 10 missed the TTFT target/);
  expect(lenient).toMatchObject({ counts: { slow: 0 }, cause: 'none', goodput: 1 });
  expect(strict).toMatchObject({ counts: { slow: 20 }, goodput: 0, decodeCauses: { unexplained: 20 } });
});

test('a request that becomes slow gets the cause of most of its wait, and one of unknown length keeps its verdict', () => {
  const rules = targetRulesOf({ ttftTarget: 0.1, ttftTargetRules: [{ promptTokensOver: 1000, target: 10 }] });
  const waited = row(0, { ttft: 0.3, wait: { baseline: 0.15, kv_pressure: 0.1, frontend: 0.05 } });
  expect(changesUnder(waited, rules)).toMatchObject({ slow: true, cause: 'kv_pressure' });
  expect(changesUnder({ ...waited, inputTokens: undefined }, rules)).toBeUndefined();
  const excused = queued(0, { inputTokens: 1001, evidence: 'Slow.' });
  expect({ ...excused, ...changesUnder(excused, rules) }).toMatchObject({ cause: 'none', evidence: undefined });
});

test('explain filters by tenant, model, replica and cause, and says what there is where nothing matches', async () => {
  const [all, both, byCause, nothing] = await Promise.all([
    explain(['--tenant', 'chat,batch'], { TOKENWAIT_REPLICA: 'two' }),
    explain(['--tenant', 'batch', '--replica', 'one']),
    explain(['--cause', 'queue-saturation']),
    finished(['explain', recording(), '--model', 'typo', '--ttft-target', 'tenant:bacth=1m']),
  ]);
  expect([all, both, byCause].map(({ requests }) => requests)).toEqual([20, 5, 10]);
  expect(nothing.code).toBe(2);
  expect(nothing.error).toContain('a target names the tenant "bacth", which no request has. Its tenants: batch, chat.');
  expect(nothing.error).toMatch(/none of its 20 requests has the model typo. Its models: \w/);
});

test('explain groups by several keys, and by prompt length', async () => {
  const { groups } = await explain(['--by', 'tenant', '--by', 'replica']);
  expect(groups.map(({ keys, requests, goodput }) => [keys.tenant, keys.replica, requests, goodput]).sort()).toEqual([
    ['batch', 'one', 5, 0],
    ['batch', 'two', 5, 0],
    ['chat', 'one', 10, 1],
  ]);
  const rows = [256, 257, 1024, 70_000, undefined].map((inputTokens, index) => row(index, { inputTokens }));
  expect(
    Object.fromEntries(summarizeBy(rows, ['prompt-length']).map(({ name, requests }) => [name, requests])),
  ).toEqual({
    'up to 256 tokens': 1,
    '257 to 1,024 tokens': 2,
    'over 65,536 tokens': 1,
    undefined: 1,
  });
});
