import { FAULTS } from '@tokenwait/sim';
import { expect, test } from 'vitest';
import { run } from '../kit/command.ts';

/** What the demo must say of each fault. The faults cost seconds, so a busy machine does not change the verdicts. */
const VERDICTS = {
  long_prompt: [/^ +cause +blocked_by_prefill$/m, /^ +blocker +trace [\da-f]{32}, from docs$/m],
  full_slots: [/^ +cause +queue_saturation$/m],
  changed_prefix: [/^ +cause +cache_miss$/m],
  new_schema: [/^ +cause +grammar_compile$/m],
  throttled: [/^ +cause +slow_engine$/m],
};

test('the demo says that its engine is simulated, and names the cause of each fault under a waterfall', {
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
});
