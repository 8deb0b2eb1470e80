// The recordings here come from the simulator, on an engine that `whatif` is told nothing about. They test the fit, the
// search and the refusals. tests/accuracy/whatif.mjs holds it against real vLLM.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { headroomOf, noOptionWords, parseSettings, predict, searchOptions, simulatePresent } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { withPastedFlags } from '../../packages/cli/src/whatif-command.ts';
import { FINGERPRINT_BYTES, fingerprintOffsets, formatFingerprints } from '../../packages/core/src/fingerprints.ts';
import { simulate } from '../../packages/core/src/simulator/simulate.ts';
import { stepSeconds } from '../../packages/core/src/simulator/step-cost.ts';
import { misfitOf } from '../../packages/core/src/whatif/caveats.ts';
import { measuredFigures } from '../../packages/core/src/whatif/figures.ts';
import { rowsToSimulate } from '../../packages/core/src/whatif/select-rows.ts';
import { finished } from '../kit/command.ts';
import { many, row } from '../kit/rows.ts';
import { scratch } from '../kit/scratch.ts';
import { lines, request, saved } from '../kit/spans.ts';
import { CARDS, chats, seeded, simulate as simulateEvents, track } from '../kit/virtual-engine.ts';

const COSTS = { step: 0.015, perSequence: 1e-4, perToken: 1.5e-4, perContextToken: 6e-8, perAttentionPair: 4e-9 };
const LIMITS = { slots: 16, tokenBudget: 2048, kvTokens: 40_000, blockTokens: 16, asyncScheduling: true };

function traffic(count, rate, sizeOf = () => ({})) {
  const random = seeded(5);
  let at = 0;
  return many(count, (index) => {
    at -= Math.log(1 - random()) / rate;
    const size = { promptTokens: 50 + Math.floor(200 * random()), outputTokens: 20 + Math.floor(40 * random()) };
    return { at, frontendSeconds: 0.003, replica: 0, tenant: 'chat', ...size, ...sizeOf(index, random) };
  });
}

/** Four bytes to a token. Prompts with one key are alike up to its end. */
function fingerprintsOf({ promptTokens, prefixes: [shared] = [] }, index) {
  const hashes = fingerprintOffsets(4 * promptTokens).map((offset) => {
    const text = offset <= 4 * shared?.endToken ? `shared ${shared.key}` : `own ${index}`;
    return createHash('sha256').update(text).digest().subarray(0, FINGERPRINT_BYTES);
  });
  const [keyId, promptBytes] = ['aaaaaaaa', 4 * promptTokens];
  return formatFingerprints({ keyId, promptBytes, knownBytes: 0, hashes: Buffer.concat(hashes).toString('base64url') });
}

function record(calls, { limits, ...deployment } = {}) {
  const all = { limits: { ...LIMITS, ...limits }, costs: COSTS, replicas: 1, ...deployment };
  const { ttft, prefill, decode, longestGap } = simulate(calls, all);
  const starts = [];
  return calls.map((call, index) => {
    const { follows, tenant, promptTokens, outputTokens } = call;
    const before = follows?.index;
    starts.push(follows ? starts[before] + ttft[before] + decode[before] + follows.seconds : call.at);
    const itl = decode[index] / (outputTokens - 1);
    return row(starts[index], {
      ...{ tenant, itl, inputTokens: promptTokens, outputTokens, longestStep: longestGap[index] },
      ttft: ttft[index],
      duration: ttft[index] + decode[index],
      phases: { tokenize: 0.003, prefill: prefill[index] },
      slow: ttft[index] > 0.5,
      decode: { cause: itl > 0.05 ? 'unexplained' : 'none' },
      replicaConfig: `block_size=16 kv_cache_size_tokens=${all.limits.kvTokens + 16}`,
      fingerprints: fingerprintsOf(call, index),
    });
  });
}

function expectNear(predicted, rows) {
  const truth = measuredFigures(rows);
  const ratios = [
    ...['p50', 'p90', 'p99'].map((name) => predicted.ttft[name] / truth.ttft[name]),
    predicted.itl.p50 / truth.itl.p50,
  ];
  for (const ratio of ratios) expect(Math.abs(Math.log(ratio)), String(ratios)).toBeLessThan(0.2);
}

const batchJob = traffic(120, 12, (index) => (index % 2 ? { tenant: 'batch', outputTokens: 160 } : {}));
const documents = traffic(100, 4, (index) => (index % 20 === 10 ? { promptTokens: 9000 } : {}));
const agents = traffic(80, 2, (_, random) => ({
  promptTokens: 4200,
  prefixes: [{ key: Math.floor(14 * random()), endToken: 4096 }],
}));

describe('with every slot taken', () => {
  const present = simulatePresent(record(batchJob));

  test('it finds the number of slots, and comes near what was measured', () => {
    expect(present.model.current['max-num-seqs']).toBe(16);
    expectNear(present.baseline, record(batchJob));
  });

  test.each([
    [{ 'max-num-seqs': 24 }, () => record(batchJob, { limits: { slots: 24 } })],
    [{ replicas: 3 }, () => record(batchJob, { replicas: 3, routing: 'round-robin' })],
    [{ traffic: 1.5 }, () => record(batchJob.map((call) => ({ ...call, at: call.at / 1.5 })))],
  ])('it predicts %o, within its range', (set, rerun) => {
    const { predicted, range } = predict(present, set);
    expectNear(predicted, rerun());
    expect(measuredFigures(rerun()).ttft.p90).toBeGreaterThan(range.low.ttft.p90);
    expect(measuredFigures(rerun()).ttft.p90).toBeLessThan(range.high.ttft.p90);
  });

  test('a cap on one tenant helps the other, and the time held counts against it', () => {
    const { groups } = predict(present, { 'tenant-concurrency': 'batch:8' });
    const [batch, chat] = ['batch', 'chat'].map((tenant) => groups.find(({ name }) => name === tenant));
    expect(chat.predicted.slow).toBe(0);
    expect(batch.predicted.ttft.p90).toBeGreaterThan(batch.baseline.ttft.p90);
  });

  test('the first option is more slots, with its flag, and a cap is among the options', () => {
    const options = searchOptions(present);
    expect(options[0]).toMatchObject({ free: true, flags: expect.stringMatching(/^--max-num-seqs (32|64)$/) });
    expect(options.some(({ set }) => set['tenant-concurrency']?.startsWith('batch:'))).toBe(true);
  });

  test.each([
    [{ 'max-num-batched-tokens': 8 }, /max-num-seqs \(16\) must not be over max-num-batched-tokens \(8\)/],
    [{ 'max-model-len': 4096 }, /goes with --current/],
    [{ 'kv-cache-tokens': 100 }, /longest request needs/],
    [{ 'tenant-concurrency': 'nobody:4' }, /No request has the tenant "nobody"/],
  ])('%o is refused', (set, reason) => {
    expect(() => predict(present, set)).toThrow(reason);
  });
});

test('long prompts among short ones get the threshold, and are named as those who pay', () => {
  const [option] = searchOptions(simulatePresent(record(documents)));
  const limits = { prefillThreshold: option.set['long-prefill-token-threshold'] };
  expect(measuredFigures(record(documents, { limits })).slow).toBeLessThan(measuredFigures(record(documents)).slow / 2);
  const long = option.groups.find(({ name }) => name === '4,097 to 16,384 tokens');
  expect(long.predicted.ttft.p50).toBeGreaterThan(long.baseline.ttft.p50);
});

test('an engine that is overloaded with prompts of one size needs replicas, and no flag', () => {
  const options = searchOptions(simulatePresent(record(traffic(80, 8, () => ({ promptTokens: 1500 })))));
  expect(options[0].free).toBe(false);
  expect(options[0].set.replicas).toBeGreaterThan(2);
});

test("a span's own remedy names the threshold only where its blockers were longer", () => {
  const card = CARDS['a slow card with a small budget'];
  const remedies = (calls) =>
    track(simulateEvents(card, [...chats(0, 12, 1.5), ...calls]))
      .slow.filter((span) => span['tokenwait.cause'] === 'blocked_by_prefill')
      .map((span) => span['tokenwait.remedy'].includes('--long-prefill-token-threshold'));
  expect(new Set(remedies([{ at: 8, tokens: 8000, output: 5 }]))).toEqual(new Set([true]));
  expect(new Set(remedies(many(8, (index) => ({ at: 14 + index / 10, tokens: 1200, output: 5 }))))).toEqual(
    new Set([false]),
  );
});

test('fingerprints tell what a larger cache or routing by prefix would save', () => {
  const present = simulatePresent(record(agents));
  expectNear(
    predict(present, { 'kv-cache-tokens': 80_000 }).predicted,
    record(agents, { limits: { kvTokens: 80_000 } }),
  );
  const routed = { replicas: 2, routing: 'prefix' };
  expectNear(predict(present, routed).predicted, record(agents, routed));
});

test('where luck decides which replica has a prefix, the prediction is that of the usual run', () => {
  const busy = traffic(150, 4.5, (_, random) => ({
    promptTokens: 4200,
    prefixes: [{ key: Math.floor(14 * random() ** 2), endToken: 4096 }],
  }));
  const set = { replicas: 2, routing: 'least-requests' };
  const random = seeded(1);
  const again = () => busy.map((call) => ({ ...call, frontendSeconds: 0.015 * random() }));
  const truths = many(101, () => measuredFigures(record(again(), set)).ttft.p50).sort((a, b) => a - b);
  expect(truths[95] / truths[5]).toBeGreaterThan(1.5);
  const { predicted, range } = predict(simulatePresent(record(busy), { current: { 'max-num-seqs': 16 } }), set);
  expect(predicted.ttft.p50 / truths[50]).toBeCloseTo(1, 1);
  expect(range.low.ttft.p50).toBeLessThan(truths[5]);
  expect(range.high.ttft.p50).toBeGreaterThan(truths[95]);
});

test('a limit that was never reached is asked for only where it matters, and bounds the headroom', () => {
  const calm = traffic(100, 8);
  const present = simulatePresent(record(calm));
  expect(predict(present, { traffic: 0.5 }).predicted.slow).toBe(0);
  expect(predict(present, { traffic: 3 })).toMatchObject({ missing: expect.arrayContaining(['max-num-seqs']) });
  const slowAt = (factor) => measuredFigures(record(calm.map((call) => ({ ...call, at: call.at / factor })))).slow;
  expect(slowAt(0.9 * headroomOf(present))).toBeLessThanOrEqual(0.01);
  expect(slowAt(1.2 * headroomOf(present))).toBeGreaterThan(0.01);
});

test('slots that the proxy saw run out are not in doubt, though the queue was too short to show in the times', () => {
  const rows = record(traffic(100, 4));
  const seen = rows.map((each) => ({ ...each, engineModel: 'slots=16' }));
  expect(predict(simulatePresent(rows), { traffic: 4 })).toMatchObject({ missing: ['max-num-seqs'] });
  const { range } = predict(simulatePresent(seen), { traffic: 4 });
  const { p90 } = measuredFigures(record(traffic(100, 16))).ttft;
  expect(p90).toBeGreaterThan(range.low.ttft.p90);
  expect(p90).toBeLessThan(range.high.ttft.p90);
});

test.each([128, 256])('a GPU that computes in tiles of %i tokens is not taken for a smooth one', (tileTokens) => {
  const costs = { ...COSTS, hiddenTokens: 50, [`perPaddingTo${tileTokens}`]: COSTS.perToken };
  const calls = traffic(300, 2, (_, random) => ({ promptTokens: 300 + Math.floor(900 * random()) }));
  const { model } = simulatePresent(record(calls, { costs }));
  const stairOf = (each) => {
    const secondsAt = (tokens) =>
      stepSeconds(each, { sequences: 1, tokens, prefillTokens: tokens, contextTokens: 0, attentionPairs: 0 });
    return secondsAt(513) - secondsAt(512);
  };
  expect(stairOf(model.costs[0]) / stairOf(costs)).toBeCloseTo(1, 1);
});

describe('with calm traffic', () => {
  const rows = record(traffic(60, 8));
  const present = simulatePresent([...rows, row(1, { outcome: 'rejected', ttft: undefined, outputTokens: undefined })]);
  const measuring = (figures) => ({ ...present, measured: { ...present.measured, ...figures } });

  test('it says that a refused request is in no figure', () => {
    expect(present.notes.join()).toMatch(/leaves out 1 request with no answer/);
  });

  test('slow requests that the simulation missed are not called healthy, and leave no headroom', () => {
    expect(noOptionWords(present)).toMatch(/Nothing needs to change/);
    expect(noOptionWords(measuring({ goodput: 0.9 }))).toMatch(/too few requests miss a target/);
    expect(headroomOf(measuring({ slow: 0.1 }))).toBeLessThan(1);
  });

  test('it says when more traffic would be over before a queue could form', () => {
    expect(present.notes.join()).toMatch(/With over 1\.\d times the traffic, it ends before/);
    expect(simulatePresent(record(traffic(40, 0.2))).notes).toEqual([]);
  });

  test('percentiles that agree do not hide a share of slow requests that does not', () => {
    const refusalAt = (slow) =>
      misfitOf({ ...present.baseline, slow }, present.baseline, present.model, present.model.runs[0]);
    expect(refusalAt(0.05)).toBeUndefined();
    expect(refusalAt(0.3)).toMatch(/0% of the requests miss their TTFT target, where 30% did/);
  });

  test('a range is a lower bound only where the prediction is', () => {
    const { range } = predict(measuring({ ttft: { ...present.measured.ttft, atLeast: ['p99'] } }), { traffic: 0.5 });
    expect(range.high.ttft.atLeast).toEqual([]);
  });

  test('a KV gauge that reads 0 does not give the size of the cache', () => {
    const { model } = simulatePresent(rows.map((each) => ({ ...each, replicaConfig: undefined, kvCacheUsage: 0 })));
    expect(model.current['kv-cache-tokens']).toBeUndefined();
  });
});

test.each([
  ['a rolling update', (index) => `${index < 60 ? 'old' : 'new'}-${index % 2}`, 2, 59],
  ['a replica that joined', (index) => `pod-${index < 60 ? 0 : index % 2}`, 2, 59],
  ['a replica that left', (index) => `pod-${index < 60 ? index % 2 : 0}`, 1, 60],
  ['a replica that gets little', (index) => `pod-${index % 7 === 6 ? 1 : 0}`, 2, 120],
])('after %s, the replicas are those that are there now', (_, replicaOf, replicas, requests) => {
  const { rows } = rowsToSimulate(
    many(120, (index) => row(index, { replica: replicaOf(index) })),
    Infinity,
  );
  expect(new Set(rows.map(({ replica }) => replica)).size).toBe(replicas);
  expect(rows).toHaveLength(requests);
});

describe('with data-parallel ranks', () => {
  const calls = traffic(60, 8).map((call, index) => ({ ...call, replica: index % 2 }));
  const rows = record(calls, { replicas: 2 });

  test('requests of an unknown rank are shared out, and are neither rank 0 nor a third engine', () => {
    const ranked = many(12, (index) => row(index / 100, { engine: [0, 0, 0, 1][index] }));
    const { rows, notes } = rowsToSimulate(ranked, Infinity);
    expect(rows.map(({ engine }) => engine).join('')).toBe('000111010101');
    expect(notes.join()).toMatch(/rank of 8 requests is unknown/);
  });

  test.each([
    ['dense ranks are simulated apart', false],
    ['MoE ranks are found to step together, so a prefill on one delays the other', true],
  ])('%s', (_, ranksStepTogether) => {
    const placed = documents.map((call, index) => ({ ...call, replica: index % 2 }));
    const played = (limits) =>
      record(placed, { replicas: 2, limits: { ...limits, ranksStepTogether } }).map((each, index) => ({
        ...each,
        engine: index % 2,
      }));
    const before = played({});
    const present = simulatePresent(before);
    expect(present.model.limits.ranksStepTogether).toBe(ranksStepTogether);
    expectNear(predict(present, { 'max-num-batched-tokens': 512 }).predicted, played({ tokenBudget: 512 }));
    // Every document is on rank 0.
    const longestStep = Math.max(...before.map((each) => each.engine * each.longestStep));
    expect(longestStep > 0.25).toBe(ranksStepTogether);
  });

  test('where the spans name none, it asks how many there are', () => {
    const unnamed = rows.map((each) => ({ ...each, replicaConfig: 'system_fingerprint=vllm-0.35.0-dp2-0a1b2c3d' }));
    expect(simulatePresent(unnamed)).toMatchObject({ missing: ['replicas'], refusal: expect.stringMatching(/ranks/) });
    expect(simulatePresent(unnamed, { current: { replicas: 2 } }).refusal).toBeUndefined();
  });
});

test('a benchmark that sends in bursts, and never queues, shows no limit on slots or KV cache', () => {
  const bursts = traffic(96, 1, (index) => ({ at: 3 * Math.floor(index / 24), promptTokens: 60, outputTokens: 40 }));
  const rows = record(bursts, { limits: { slots: 256 } });
  const { current } = simulatePresent(
    rows.map((each) => ({ ...each, phaseSource: 'estimated', replicaConfig: undefined })),
  ).model;
  expect([current['max-num-seqs'], current['kv-cache-tokens']]).toEqual([undefined, undefined]);
});

test('clients that wait for each answer keep their number, and so cannot be multiplied', () => {
  const clients = traffic(120, 200, (index) => (index < 24 ? {} : { follows: { index: index - 24, seconds: 0.002 } }));
  const present = simulatePresent(record(clients));
  expectNear(predict(present, { 'max-num-seqs': 8 }).predicted, record(clients, { limits: { slots: 8 } }));
  expect(predict(present, { traffic: 2 }).refusal).toMatch(/wait for each answer/);
});

test('sampled spans stand for the whole load, and that is stated', () => {
  const all = record(traffic(300, 10), { limits: { slots: 64 } });
  const present = simulatePresent(all.filter((_, index) => index % 3 === 0).map((each) => ({ ...each, weight: 3 })));
  expect(present.model.calls).toHaveLength(300);
  expect(present.notes.join()).toMatch(/sampled/);
  expect(Math.abs(present.baseline.itl.p50 / measuredFigures(all).itl.p50 - 1)).toBeLessThan(0.1);
});

test('where half of the load bypassed the proxy, it says so and predicts nothing', () => {
  const seen = record(batchJob).filter(({ tenant }) => tenant === 'chat');
  const present = simulatePresent(
    seen.map((each) => ({ ...each, running: 24 })),
    { current: { 'max-num-seqs': 16 } },
  );
  expect(present.notes.join()).toMatch(/more requests than these spans show/);
  expect(predict(present, { replicas: 2 })).toEqual({ refusal: expect.stringMatching(/simulation of the present/) });
  expect(searchOptions(present)).toEqual([]);
});

test.each([
  ['--max-num-seqs 128', { 'max-num-seqs': 128 }],
  ['max_num_seqs=128', { 'max-num-seqs': 128 }],
  ['--max-num-batched-tokens=8k --max_num_seqs 1K', { 'max-num-batched-tokens': 8000, 'max-num-seqs': 1024 }],
  ['kv-cache-tokens=98,304,routing=least_requests', { 'kv-cache-tokens': 98_304, routing: 'least-requests' }],
  ['traffic=1.5x', { traffic: 1.5 }],
])('%s is read as people paste it', (text, settings) => {
  expect(parseSettings(text)).toEqual(settings);
});

test.each(['max-num-seqs=0', 'max-num-seqs=1.5', 'max-num-seqs', 'replicas=-1', 'kv-cache-dtype=fp8', 'routing=x'])(
  '%s is an error',
  (text) => expect(() => parseSettings(text)).toThrow(/needs|not a setting/),
);

test("vLLM's flags need no quotes", () => {
  const words = 'f --current --max-num-seqs 8 --kv-cache-tokens=9k --set replicas=2 --traffic 2 --json'.split(' ');
  expect(withPastedFlags(words).join(' ')).toBe(
    'f --current max-num-seqs=8 --current kv-cache-tokens=9k --set replicas=2 --set traffic=2 --json',
  );
});

test('the command predicts and searches, and explain shows the first option', async () => {
  const spans = record(batchJob).map((each, index) => ({
    ...request(index, each.ttft, {
      'tokenwait.slow': each.slow,
      'tokenwait.cause': each.slow ? 'queue_saturation' : 'none',
      'tokenwait.wait.queue_saturation': each.ttft,
      'tokenwait.phase.prefill': each.phases.prefill,
      'tokenwait.phase.tokenize': 0.003,
      'gen_ai.usage.cache_read.input_tokens': 0,
      'tokenwait.itl.mean': each.itl,
      'gen_ai.usage.input_tokens': each.inputTokens,
      'gen_ai.usage.output_tokens': each.outputTokens,
    }),
    startMs: Math.round(each.startMs),
    seconds: each.duration,
  }));
  const file = saved(lines(spans));
  const report = join(scratch(), 'report.html');
  const [changed, searched, explained] = await Promise.all([
    finished(['whatif', file, '--max-num-seqs', '64', '--current', 'kv-cache-tokens=40k', '--json']),
    finished(['whatif', file]),
    finished(['explain', file, '--html', report]),
  ]);
  const { measured, baseline, predicted } = JSON.parse(changed.out);
  expect(baseline.slow).toBeCloseTo(measured.slow, 1);
  expect(predicted.slow).toBe(0);
  expect(searched.out).toMatch(/1\. --max-num-seqs \d+\n.*Traffic would have to fall/s);
  for (const text of [explained.out, readFileSync(report, 'utf8')])
    expect(text).toMatch(/Use --max-num-seqs \d+\. In a simulation/);
});
