import { diffRows, summarize } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { isChosen } from '../../packages/pipeline/src/sinks/sampler.ts';
import { many, queued, row } from '../kit/rows.ts';
import { burstyRun, CORRELATIONS } from './bursty-runs.ts';

const PAIRS = 200;
const total = (parts) => Object.values(parts).reduce((sum, each) => sum + each, 0);

/** What a proxy with this --sample-rate keeps, at the default target. */
const sampled = (rows, rate) =>
  rows.flatMap((each) =>
    each.ttft > 0.5 ? { ...each, weight: 1 } : isChosen(each.traceId, rate) ? { ...each, weight: 1 / rate } : [],
  );

/** The share of pairs with each verdict, which the verbose reporter shows. The correlations take turns. */
async function verdicts(annotate, correlations, doubling, record = (rows) => rows) {
  const counts = { regressed: 0, improved: 0, unchanged: 0, inconclusive: 0 };
  for (let pair = 0; pair < PAIRS; pair++) {
    const correlation = correlations[pair % correlations.length];
    const [before, after] = [burstyRun(2 * pair, correlation), burstyRun(2 * pair + 1, correlation, doubling)];
    counts[diffRows(record(before), record(after)).verdict]++;
  }
  const shares = Object.fromEntries(Object.entries(counts).map(([verdict, count]) => [verdict, count / PAIRS]));
  await annotate(JSON.stringify(shares));
  return shares;
}

describe.for([
  ['up to 0.9', CORRELATIONS],
  ['of 0.9', [0.9]],
])('over 200 pairs of bursty runs with a correlation %s', { timeout: 300_000 }, ([, correlations]) => {
  test('at most 5% of the healthy ones are called a regression', async ({ annotate }) => {
    expect((await verdicts(annotate, correlations)).regressed).toBeLessThanOrEqual(0.05);
  });

  test.for(['all', 'tail'])(
    'a P99 that doubled is found in at least 90%, where %s slowed',
    async (doubling, { annotate }) => {
      expect((await verdicts(annotate, correlations, doubling)).regressed).toBeGreaterThanOrEqual(0.9);
    },
  );

  test('sampling raises no more false alarms than that', async ({ annotate }) => {
    const { regressed } = await verdicts(annotate, correlations, undefined, (rows) => sampled(rows, 0.1));
    expect(regressed).toBeLessThanOrEqual(0.05);
  });
});

test('the parts add up to the change, the leading cause comes first, and the tail is named', () => {
  const diff = diffRows(burstyRun(1, 0.5), burstyRun(2, 0.5, 'all'));
  expect(diff.change).toBe(diff.after.ttft.p99 - diff.before.ttft.p99);
  expect(total(diff.causes)).toBeCloseTo(diff.change, 9);
  expect(Object.keys(diff.causes)[0]).toBe('queue_saturation');
  expect(diff.headline).toMatch(/^P99 TTFT rose [\d.]+ m?s: [\d.]+ m?s queue saturation/);
  expect(diff.notes).toContain('The shares come from the slowest 10% of each side: 200 before and 200 after.');
  expect(diff.remedy).toContain('--max-num-seqs');
  expect(diff.examples).toHaveLength(5);
});

test('after a fall, the cause that shrank is written as negative, as in the JSON', () => {
  const { headline, causes } = diffRows(burstyRun(2, 0.5, 'all'), burstyRun(1, 0.5));
  expect(causes.queue_saturation).toBeLessThan(0);
  expect(headline).toMatch(/^P99 TTFT fell [\d.]+ m?s: -[\d.]+ m?s queue saturation/);
});

test('the parts add up between healthy runs too, where the tail can move against P99', () => {
  for (let seed = 0; seed < 30; seed++) {
    const { causes, change } = diffRows(
      burstyRun(seed, 0.9, undefined, 150),
      burstyRun(seed + 50, 0.9, undefined, 150),
    );
    expect(total(causes)).toBeCloseTo(change, 9);
  }
});

test('a long run takes its shares from a narrower tail', () => {
  expect(diffRows(burstyRun(1, 0, undefined, 10_000), burstyRun(2, 0, 'tail', 10_000)).tailShare).toBe(0.02);
});

test('a fall is an improvement, and the same run twice is no change', () => {
  const [slow, healthy] = [burstyRun(2, 0, 'all'), burstyRun(1, 0)];
  expect(diffRows(slow, healthy)).toMatchObject({ verdict: 'improved', regressed: false, examples: [] });
  expect(diffRows(healthy, healthy.toReversed())).toMatchObject({ verdict: 'unchanged', change: 0 });
});

describe('too little data', () => {
  test('is under 100 requests on a side, however large the change', () => {
    const diff = diffRows(
      many(500, (at) => row(at)),
      many(99, (at) => queued(at)),
    );
    expect(diff).toMatchObject({ verdict: 'too_little_data', regressed: false });
    expect(diff.headline).toBe('P99 TTFT rose 1.95 s, on too little data: 1.95 s queue saturation.');
  });

  test('or one burst, which might not come again', () => {
    const diff = diffRows(
      many(200, (at) => row(at)),
      many(200, (at) => (at < 5 ? queued(at) : row(at))),
    );
    expect(diff.verdict).toBe('inconclusive');
    expect(diff.notes[0]).toContain('too little data');
  });

  test('or a side with no TTFT, whose change is then absent', () => {
    const diff = diffRows([row(0)], [row(0, { ttft: undefined, outcome: 'rejected' })]);
    expect([diff.verdict, diff.change]).toEqual(['too_little_data', undefined]);
  });
});

test('clients that give up make a regression, not an improvement', () => {
  const gaveUp = { outcome: 'client_closed', ttft: undefined, ttftLowerBound: 2 };
  const diff = diffRows(
    many(200, (at) => row(at)),
    many(200, (at) => (at % 5 ? row(at) : queued(at, gaveUp))),
  );
  expect(diff).toMatchObject({ regressed: true, after: { ttft: { p99: 2, atLeast: ['p90', 'p99', 'max'] } } });
});

describe('what changed', () => {
  const fleet = (make) => many(300, (at) => make(at, at % 2 ? 'one' : 'two'));
  const calm = fleet((at, replica) => row(at, { replica, cachedTokens: 80 }));

  test('the traffic: rate, prompt length and cache hits', () => {
    const busy = fleet((at, replica) => queued(at / 2, { replica, inputTokens: 400, cachedTokens: 0 }));
    const { notes, replica } = diffRows(calm, busy);
    expect(notes).toContain(
      'The traffic changed: rate from 1/s to 2/s, mean prompt from 100 tokens to 400 tokens, P99 prompt from 100 tokens to 400 tokens, cache hits from 80% to 0%.',
    );
    expect(replica).toBeUndefined();
  });

  test('the engine, and on which replica', () => {
    const slowed = { ttft: 0.13, phases: { prefill: 0.12 }, wait: { baseline: 0.05, slow_engine: 0.08 } };
    const diff = diffRows(
      calm,
      calm.map((each) => (each.replica === 'two' ? { ...each, ...slowed } : each)),
    );
    expect(diff).toMatchObject({
      regressed: true,
      replica: 'two',
      engine: [{ replica: 'two', prefill: expect.closeTo(3) }],
    });
    expect(diff.notes).toContain('The engine changed: on two, similar prompt sizes take 3.0 times as long to prefill.');
    expect(diff.notes.join(' ')).toContain('The traffic is much the same');
  });
});

describe('under sampling', () => {
  const [whole, doubled] = [burstyRun(1, 0.5, undefined, 10_000), burstyRun(2, 0.5, 'tail', 10_000)];

  test('counts and percentiles are those of all the traffic', () => {
    const [truth, estimate] = [summarize(whole), summarize(sampled(whole, 0.1))];
    expect(estimate.recorded).toBeLessThan(2000);
    for (const figure of [(all) => all.requests, (all) => all.rate, (all) => all.ttft.p50, (all) => all.ttft.p99])
      expect(Math.abs(figure(estimate) / figure(truth) - 1)).toBeLessThan(0.07);
  });

  test('turning it on is no regression, and does not hide one', () => {
    expect(diffRows(whole, sampled(whole, 0.1)).verdict).toBe('unchanged');
    const diff = diffRows(whole, sampled(doubled, 0.1));
    expect(diff.regressed).toBe(true);
    expect(diff.change / diffRows(whole, doubled).change).toBeCloseTo(1, 1);
  });

  test('one burst stays one event, though it is most of what was kept', () => {
    const run = (burst) =>
      sampled(
        many(3000, (at) => (at < burst ? queued(at) : row(at))),
        0.05,
      );
    expect(diffRows(run(0), run(150)).verdict).toBe('inconclusive');
  });
});

test('the rate counts the time in which long answers ran, and not a pause between runs', () => {
  const bursts = many(20, (index) => row(100 * Math.floor(index / 5) + index / 1000, { duration: 99 }));
  expect(summarize(bursts).rate).toBeCloseTo(19 / 300, 3);
  expect(summarize([...many(10, row), ...many(10, (second) => row(1000 + second))]).rate).toBeCloseTo(1, 0);
});
