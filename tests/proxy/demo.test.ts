import { rowOf, withSettings } from '@tokenwait/core';
import { FAULTS } from '@tokenwait/sim';
import { describe, expect, test } from 'vitest';
import { computeFix } from '../../packages/cli/src/demo/fix.ts';
import { planAct } from '../../packages/sim/src/acts.ts';
import { DEFAULT_COSTS, DEFAULT_LIMITS } from '../../packages/sim/src/engine.ts';
import { tokenize } from '../../packages/sim/src/model.ts';
import { run } from '../kit/command.ts';
import { simulate, track } from '../kit/virtual-engine.ts';

/** What the demo must say of each fault. The faults cost seconds, so a busy machine does not change the verdicts. */
const VERDICTS = {
  long_prompt: [/^ +cause +blocked_by_prefill$/m, /^ +blocker +trace [\da-f]{32}, from docs$/m],
  full_slots: [/^ +cause +queue_saturation$/m, /^ +holder +Tenant batch held /m],
  changed_prefix: [/^ +cause +cache_miss$/m],
  new_schema: [/^ +cause +grammar_compile$/m],
  throttled: [/^ +cause +slow_engine$/m],
};

test('the demo says that its engine is simulated, names the cause of each fault under a waterfall, and fixes the first', {
  timeout: 180_000,
}, async () => {
  const demo = run(['demo']);
  expect([await demo.exitCode, demo.stderr.items]).toEqual([0, []]);
  const [intro, ...acts] = demo.stdout.items.join('\n').split(/^── /m);
  expect(intro).toContain('simulated');
  for (const { name, description } of FAULTS) {
    const act = acts.find((each) => each.startsWith(description));
    for (const phase of ['queue_wait', 'prefill', 'decode']) {
      expect(act).toMatch(new RegExp(`^ +${phase} +[\\d.]+ m?s +[█▏]`, 'm'));
    }
    expect(act).not.toMatch(/undefined|NaN/);
    // A busy machine can make a calm request slow, but none of the later faults may get the blame.
    if (name === 'calm') expect(act).not.toMatch(/^ +cause +(queue_saturation|cache_miss)$/m);
    else for (const line of [...VERDICTS[name], /^ +evidence +\S/m, /^ +remedy +\S/m]) expect(act).toMatch(line);
  }

  const [, , fix, recovery] = acts;
  const [, flags] = /^Use (--.*?)\. In a simulation/m.exec(fix) ?? [];
  expect(recovery, fix).toContain(`The engine now runs with ${flags},`);
  const [, before, after] = /slow first tokens went from (\d+)% to (\d+)%/.exec(recovery) ?? [];
  expect(Number(after)).toBeLessThan(Number(before) / 2);
});

describe('the fix, in virtual time', () => {
  /** What the proxy makes of these acts, played ten seconds apart. */
  function rowsOf(faults, seed, limits) {
    const calls = faults.flatMap((fault, index) =>
      planAct(fault, seed).calls.map(({ atMs, user, outputTokens, tenant }) => ({
        at: 10 * index + atMs / 1000,
        tokens: tokenize(user).length,
        output: outputTokens,
        tenant,
      })),
    );
    return [...track(simulate({ ...DEFAULT_COSTS, limits }, calls)).spans.values()].map((span) => {
      const { traceId, spanId, startedAt, endedAt } = span.report.record;
      const row = rowOf({ traceId, spanId, startMs: 1000 * startedAt, duration: endedAt - startedAt }, span);
      return { ...row, outcome: 'ok' };
    });
  }
  const slowOf = (rows) => rows.filter((row) => row.slow).length;

  test.each([1, 2, 3])('ends the incident, on other requests than it was computed from (seed %i)', (seed) => {
    const incident = rowsOf(['calm', 'full_slots'], seed, DEFAULT_LIMITS);
    expect(slowOf(incident)).toBeGreaterThanOrEqual(8);
    const { option, words } = computeFix(incident);
    expect(option, words).toBeDefined();
    expect(slowOf(rowsOf(['full_slots'], seed + 10, withSettings(DEFAULT_LIMITS, option.set)))).toBe(0);
  });

  test('follows from the requests: an engine with slots to spare gets none, and too few requests get the reason', () => {
    const roomy = rowsOf(['calm', 'full_slots'], 1, { ...DEFAULT_LIMITS, slots: 64 });
    expect(computeFix(roomy)).toEqual({ words: expect.stringContaining('no flag') });
    expect(computeFix(roomy.slice(0, 10))).toEqual({ words: expect.stringContaining('At least 30 requests') });
  });
});
