import { Scheduler, stepSeconds } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { type Fault, planAct } from './acts.ts';
import { DEFAULT_COSTS, DEFAULT_LIMITS, jobOf } from './engine.ts';
import { tokenize } from './model.ts';

/** Plays an act in virtual time, so the machine's speed does not matter. */
function play(fault: Fault, seed: number, { limits = DEFAULT_LIMITS, heal = false } = {}) {
  const { calls, slowdown = 1 } = planAct(fault, seed);
  const due = calls.toSorted((a, b) => a.atMs - b.atMs);
  const engine = new Scheduler(limits);
  const requests = [];
  for (let now = 0; ; ) {
    while (due[0]?.atMs / 1000 <= now) {
      const { system = '', user, outputTokens, tenant, atMs } = due.shift();
      engine.add({ ...jobOf(tokenize(`${system} ${user}`), outputTokens), tenant, atMs });
    }
    const work = engine.startStep(now);
    if (!work && due.length === 0) break;
    now = work ? now + stepSeconds(DEFAULT_COSTS, work) * (heal ? 1 : slowdown) : due[0].atMs / 1000 + 1e-9;
    for (const { generated, cachedTokens, request } of engine.finishStep(now))
      if (generated === 1) requests.push({ tenant: request.tenant, cachedTokens, ttftMs: 1000 * now - request.atMs });
  }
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
