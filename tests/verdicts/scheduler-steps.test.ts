// Each recording is the log of vLLM's own scheduler on the rig. tests/accuracy/cut-steps.mjs makes one.
import { readdirSync, readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { Scheduler } from '@tokenwait/core';
import { expect, test } from 'vitest';

const folder = new URL('steps/', import.meta.url);

test.each(readdirSync(folder))('the simulator plans every step as vLLM did in %s', (name) => {
  const { limits, requests, steps } = JSON.parse(gunzipSync(readFileSync(new URL(name, folder))));
  const scheduler = new Scheduler(limits);
  let added = 0;
  const addUpTo = (step) => {
    while (requests[added]?.firstStep <= step) scheduler.add(requests[added++]);
  };
  let idle = true;
  for (const [index, { preemptions, ...planned }] of steps.entries()) {
    // A busy engine plans the next step as this one starts. An idle one plans this one.
    addUpTo(idle ? index : index + 1);
    expect(scheduler.startStep(index), `step ${index}`).toMatchObject(planned);
    scheduler.finishStep(index + 1);
    idle = scheduler.stats.running + scheduler.stats.waiting === 0;
  }
  expect(added).toBe(requests.length);
  expect(scheduler.stats.preemptions).toBe(steps.reduce((sum, step) => sum + step.preemptions, 0));
});
