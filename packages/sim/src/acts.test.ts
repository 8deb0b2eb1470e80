import { describe, expect, test } from 'vitest';
import { type Fault, planAct } from './acts.ts';
import { stepCost } from './cost.ts';
import { tokenize } from './model.ts';
import { DEFAULT_LIMITS, Scheduler, type Sequence } from './scheduler.ts';

/** Plays an act on a clock of its own, so the machine's speed does not matter. */
function play(fault: Fault, seed: number, { limits = DEFAULT_LIMITS, heal = false } = {}) {
  const { calls, slowdown = 1 } = planAct(fault, seed);
  const due = calls.toSorted((a, b) => a.atMs - b.atMs);
  const scheduler = new Scheduler(limits);
  const seen = new Map<Sequence, { tenant: string; atMs: number; ttftMs?: number }>();
  let nowMs = 0;
  for (;;) {
    while (due[0]?.atMs <= nowMs) {
      const { system = '', user, outputTokens, tenant, atMs } = due.shift();
      seen.set(scheduler.add({ tokens: tokenize(`${system} ${user}`), outputTokens }), { tenant, atMs });
    }
    const batch = scheduler.plan();
    if (batch.length === 0 && due.length === 0) break;
    const { memoryMs, computeMs } = stepCost(batch);
    nowMs = batch.length === 0 ? due[0].atMs : nowMs + (memoryMs + computeMs) * (heal ? 1 : slowdown);
    for (const sequence of scheduler.complete(batch)) seen.get(sequence).ttftMs ??= nowMs - seen.get(sequence).atMs;
  }
  const requests = [...seen].map(([{ cachedTokens }, request]) => ({ ...request, cachedTokens }));
  return {
    requests,
    slow: requests.filter(({ ttftMs }) => ttftMs > 650),
    worstMs: Math.max(...requests.map(({ ttftMs }) => ttftMs)),
  };
}

describe.each([1, 2, 3])('with seed %i', (seed) => {
  test('calm traffic stays well under half a second', () => {
    expect(play('calm', seed).worstMs).toBeLessThan(300);
  });

  test('a long prompt makes the chats behind it slow, with slots to spare', () => {
    const { slow } = play('long_prompt', seed, { limits: { ...DEFAULT_LIMITS, slots: 100 } });
    expect(slow.filter(({ tenant }) => tenant === 'chat').length).toBeGreaterThanOrEqual(3);
  });

  test('a batch job makes requests slow only for want of slots', () => {
    expect(play('full_slots', seed).slow.length).toBeGreaterThanOrEqual(8);
    expect(play('full_slots', seed, { limits: { ...DEFAULT_LIMITS, slots: 100 } }).worstMs).toBeLessThan(300);
  });

  test('a system prompt is fast while it is cached, and slow once it is stamped', () => {
    const { requests } = play('changed_prefix', seed);
    expect(requests.map(({ cachedTokens }) => cachedTokens)).toEqual([0, 8000, 8000, 0, 0, 0]);
    expect(requests.map(({ ttftMs }) => ttftMs > 650)).toEqual([true, false, false, true, true, true]);
  });

  test('throttled traffic is slow only because of the slowdown', () => {
    expect(play('throttled', seed).slow).toHaveLength(3);
    expect(play('throttled', seed, { heal: true }).worstMs).toBeLessThan(300);
  });
});
