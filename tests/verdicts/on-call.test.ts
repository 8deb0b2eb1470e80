// Provisional verdicts and holders, on the simulated engine in virtual time.
import { summarize } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { CARDS, chats, shareWith, simulate, track } from '../kit/virtual-engine.ts';
import { watchRun } from '../kit/watch-run.ts';

const card = {
  ...CARDS['a fast card with large batches'],
  limits: { slots: 24, kvTokens: 100_000, tokenBudget: 8192 },
};
const burst = (count, call) => Array.from({ length: count }, (_, index) => ({ at: 10 + index / 100, ...call }));
const flood = (batch = {}, chat = {}) => [
  ...chats(0, 20, 4, { tenant: 'chat', ...chat }),
  ...burst(26, { tenant: 'batch', tokens: 100, output: 1500, ...batch }),
];
const waitedInQueue = (spans, tenant) =>
  spans.filter((span) => span['tokenwait.tenant'] === tenant && span['tokenwait.ttft'] > 1);

describe('the holder', () => {
  test.each([true, false])('of the slots is the tenant with the long answers (streamed: %s)', (streamed) => {
    const { slow, spans } = track(simulate(card, flood({ streamed })));
    const victims = waitedInQueue(slow, 'chat');
    expect(victims.length).toBeGreaterThan(20);
    expect(shareWith(victims, 'tokenwait.holder.tenant', 'batch')).toBe(1);
    expect(victims[0]['tokenwait.holder.share']).toBeGreaterThan(0.9);
    const largest = victims[0]['tokenwait.holder.trace_ids'].map((id) => spans.get(id)['tokenwait.tenant']);
    expect(largest).toEqual(['batch', 'batch', 'batch']);
  });

  test('of the KV cache is the tenant with the most tokens, not the most requests', () => {
    const small = burst(12, { tenant: 'small', tokens: 100, output: 1500 }).map((call) => ({ ...call, at: 8 }));
    const large = burst(6, { tenant: 'documents', tokens: 18_000, output: 500 });
    const { slow } = track(simulate(card, [...chats(0, 16, 2, { tenant: 'chat' }), ...small, ...large]));
    const victims = slow.filter((span) => span['tokenwait.cause'] === 'kv_pressure');
    expect(victims.length).toBeGreaterThan(3);
    expect(shareWith(victims, 'tokenwait.holder.tenant', 'documents')).toBe(1);
  });

  test('is described where there are no tenants', () => {
    const [victim] = waitedInQueue(track(simulate(card, flood({ tenant: undefined }, { tenant: undefined }))).slow);
    expect(victim['tokenwait.holder.tenant']).toBeUndefined();
    expect(victim['tokenwait.evidence']).toContain('24 requests with long answers held 100% of the slots');
  });

  test('is named only to its own requests, with tenants isolated', () => {
    const run = simulate(card, flood());
    const { slow } = track(run, { isolateTenants: true });
    expect(shareWith(waitedInQueue(slow, 'batch'), 'tokenwait.holder.tenant', 'batch')).toBe(1);
    const victims = waitedInQueue(slow, 'chat').map(({ report, ...attributes }) => attributes);
    const open = watchRun(run, { isolateTenants: true }).rowsAt(15);
    const shown = JSON.stringify([victims, open.filter(({ tenant }) => tenant === 'chat')]);
    expect(shown).toContain('queue_saturation');
    expect(shown).not.toMatch(/batch"|holder|another tenant/);
  });
});

describe('five seconds into a flood', () => {
  test.each([true, false])('those that wait have the cause and the holder (streamed: %s)', (streamed) => {
    const run = simulate(card, flood({ streamed }, { streamed }));
    const { rowsAt, tracker, countedSlow } = watchRun(run);
    const { cause, holders, counts, ttft, open } = summarize(rowsAt(15));
    expect([cause, holders[0].tenant]).toEqual(['queue_saturation', 'batch']);
    expect(open.tenants[0]).toEqual({ tenant: 'batch', running: 24, waiting: 2, unknown: 0 });
    expect(ttft.max).toBeGreaterThan(4);
    expect(ttft.atLeast).toContain('p99');
    const waitingSince = (time) => run.calls.filter(({ at, firstAt }) => at < time && firstAt > 15).length;
    expect(tracker.waiting(15, 100)).toHaveLength(waitingSince(15));
    expect(counts.slow).toBeGreaterThanOrEqual(waitingSince(14));
    expect(counts.slow).toBeLessThanOrEqual(waitingSince(14.5));
    expect(countedSlow.length).toBeGreaterThanOrEqual(waitingSince(13.5));
    expect(shareWith(countedSlow, 'cause', 'queue_saturation')).toBe(1);
  });

  test('a sample of a deep queue stands for all of it', () => {
    const { rowsAt } = watchRun(simulate(card, [...flood(), ...chats(11, 12, 400, { output: 1 })]));
    const [all, some] = [rowsAt(15), rowsAt(15, 50)].map(summarize);
    expect(some.recorded).toBeLessThan(all.recorded / 3);
    expect([some.requests, some.cause]).toEqual([all.requests, 'queue_saturation']);
  });
});

test('unstreamed requests that wait on a hung engine are waiting, and those that it had begun are not', () => {
  const calls = [
    ...chats(0, 8, 4),
    { at: 9, name: 'begun', tokens: 100, output: 400, streamed: false },
    { at: 10.01, name: 'late', tokens: 100, output: 20, streamed: false },
  ];
  let hangs = 1;
  const { rowsAt, tracker } = watchRun(
    simulate(card, calls, { addedSeconds: (at) => (at > 10 && hangs-- > 0 ? 20 : 0) }),
  );
  const late = rowsAt(15).find(({ traceId }) => traceId === 'late');
  expect(late).toMatchObject({ outcome: 'open', stage: 'waiting', slow: true, cause: 'engine_stalled' });
  expect(tracker.waiting(15, 100).map(({ traceId }) => traceId)).toEqual(['late']);
});

test('long unstreamed answers on a calm engine are never taken for slow', () => {
  const { rowsAt, countedSlow } = watchRun(simulate(card, chats(0, 20, 3, { streamed: false, output: 400 })));
  const rows = Array.from({ length: 20 }, (_, second) => rowsAt(second)).flat();
  expect(rows.filter(({ stage }) => stage === 'running').length).toBeGreaterThan(100);
  expect([rows.filter(({ slow }) => slow), countedSlow]).toEqual([[], []]);
});

test('asking for provisional verdicts changes no report, and each slow request is announced once', () => {
  const run = simulate(card, flood());
  const { rowsAt, tracker, reports, countedSlow } = watchRun(run);
  for (let second = 0; second < 60; second++) rowsAt(second);
  tracker.apply({ type: 'flush' });
  const { spans, slow } = track(run);
  expect([...reports.values()]).toEqual([...spans.values()].map(({ report }) => report));
  const slowKeys = slow.map(({ report }) => `${report.record.traceId}-s`);
  expect(slowKeys).toEqual(expect.arrayContaining(countedSlow.map(({ key }) => key)));
  expect(new Set(countedSlow.map(({ key }) => key)).size).toBe(countedSlow.length);
});
