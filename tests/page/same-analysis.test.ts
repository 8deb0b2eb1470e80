import { analyze, diffRows, outagesOf } from '@tokenwait/core';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { explain } from '../../packages/cli/src/explain-command.ts';
import { EXPLAIN_SETTINGS } from '../../packages/cli/src/settings/explain-settings.ts';
import { readSettings } from '../../packages/cli/src/settings/table.ts';
import { choiceIn, hashOf } from '../../packages/ui/src/browser/address.ts';
import { scopeOf } from '../../packages/ui/src/browser/view.ts';
import { many, row, START } from '../kit/rows.ts';
import { lines, saved } from '../kit/spans.ts';
import { mixedTraffic } from '../kit/traffic.ts';

const maybe = (...values) => fc.option(fc.constantFrom(...values), { nil: undefined, freq: 2 });
// Requests come on whole seconds, so these ends fall on them.
const range = fc
  .tuple(fc.nat(100), fc.integer({ min: 1, max: 120 }))
  .map(([from, seconds]) => ({ from: START + from * 1000, to: START + (from + seconds) * 1000 }));

test('the page and the terminal give the same figures under any filter and time range', async () => {
  vi.spyOn(console, 'error').mockImplementation(() => {});
  const file = saved(lines(mixedTraffic(150)));
  const run = (flags) => explain([file], readSettings(EXPLAIN_SETTINGS, flags, {}));
  const all = JSON.parse(JSON.stringify((await run({})).rows)).sort((a, b) => a.startMs - b.startMs);
  const filters = fc.record({
    tenant: maybe('chat', 'batch', 'docs & more'),
    model: maybe('small', 'large'),
    replica: maybe('one', 'two', 'two rank 1'),
    cause: maybe('none', 'queue_saturation', 'blocked_by_prefill', 'slow_engine', 'failed'),
  });
  let compared = 0;
  const property = fc.asyncProperty(filters, range, fc.constantFrom('zoom', 'selection'), async (filter, time, as) => {
    const { analysis } = scopeOf(all, choiceIn(hashOf({ ...filter, [as]: time })));
    const [since, until] = [time.from, time.to].map((ms) => new Date(ms).toISOString());
    const printed = run({ ...filter, since, until });
    if (analysis.requests === 0) return void (await expect(printed).rejects.toThrow(/none/));
    // The page has its computed remedy from a worker, which a test in Chromium compares.
    const { remedy: _, option, ...figures } = (await printed).analysis;
    expect(analysis).toEqual({ ...figures, remedy: option ? analysis.remedy : (await printed).analysis.remedy });
    compared++;
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
  expect(compared).toBeGreaterThan(40);
});

test('steady traffic is the same inside any time range as in the rest', () => {
  const rows = many(900, (index) => row(index / 5));
  const property = fc.property(range, (hole) => {
    const isInside = ({ startMs }) => startMs >= hole.from && startMs < hole.to;
    const { rate } = diffRows(
      rows.filter((each) => !isInside(each)),
      rows.filter(isInside),
      hole,
    ).traffic;
    expect([rate?.before, rate?.after]).toEqual([expect.closeTo(5), expect.closeTo(5)]);
  });
  fc.assert(property, { seed: 1, numRuns: 10 });
});

test('a replica is down from its third failure in a row until it answers, whatever its siblings do', () => {
  const failed = (second) => row(second, { outcome: 'upstream_error', ttft: undefined, duration: 0.001 });
  const failing = [row(0), failed(1), failed(2), failed(3)];
  expect(outagesOf(failing.slice(0, 3))).toEqual([]);
  expect(analyze([], [...failing, row(4, { replica: 'two' })]).outages).toMatchObject([
    { replica: 'one', requests: 3 },
  ]);
  expect(outagesOf([...failing, row(4)])).toEqual([]);
  expect(outagesOf([...failing, row(400, { replica: 'two' })])).toEqual([]);
});

test('an address that was cut or edited keeps what still makes sense, and one of 0.1.0 names its request', () => {
  expect(hashOf(choiceIn('#tenant=a%26b&zoom=5-&range=9-3&last=soon&side=left&%E0=1'))).toBe('#tenant=a%26b');
  expect(choiceIn('#0af3-b1').request).toBe('0af3-b1');
});
