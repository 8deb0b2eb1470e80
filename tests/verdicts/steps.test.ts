// The step model on timing that is not smooth: steps that jump with the batch, a slow host, and chunks of several tokens.
import { describe, expect, test } from 'vitest';
import { CARDS, chats, shareWith, simulate, track } from '../kit/virtual-engine.ts';

const [CAUSE, DECODE_CAUSE] = ['tokenwait.cause', 'tokenwait.decode.cause'];
const card = { ...CARDS['a fast card with large batches'], step: 0.02, perToken: 0.0001 };
const many = (count, call) => Array.from({ length: count }, (_, index) => call(index));
const slowedDown = ({ spans }) =>
  [...spans.values()].filter((span) => span['tokenwait.wait.slow_engine'] || span[DECODE_CAUSE] === 'slow_engine');
/** Each takes 0.2 s of prefill, and ends before the next comes even at a quarter of the speed. */
const documents = (extra = {}) => many(14, (index) => ({ at: index * 4, tokens: 2000, output: 35, ...extra }));
const sentAfter = (time, { spans }) => [...spans.values()].filter(({ report }) => report.record.startedAt > time);

describe('a healthy engine', () => {
  const ramp = many(60, (index) => ({ at: 5 + index * 0.2, tokens: 200, output: 400 }));

  test.each([12, 32, 40])('whose steps jump fourfold past %i sequences is not slow', (size) => {
    const addedSeconds = (_, running) => (running > size ? 3 * card.step : 0);
    const tracked = track(simulate(card, [...chats(0, 40, 2), ...ramp], { addedSeconds }));
    expect([...tracked.spans.values()].some((span) => span[DECODE_CAUSE] === 'unexplained')).toBe(true);
    expect(slowedDown(tracked)).toEqual([]);
  });

  test('whose steps grow twelvefold with the batch, as more experts are read, is not slow', () => {
    const addedSeconds = (_, running) => 11 * 0.005 * (1 - (15 / 16) ** Math.max(0, running - 1));
    const bursts = [10, 40].flatMap((at) => many(60, () => ({ at, tokens: 50, output: 200 })));
    const calls = [...chats(0, 60, 1), ...bursts];
    expect(slowedDown(track(simulate({ ...card, step: 0.005 }, calls, { addedSeconds })))).toEqual([]);
  });

  test('is not slow for a hiccup of a second', () => {
    const addedSeconds = (at) => (at > 20 && at < 21 ? 2 * card.step : 0);
    const calls = [...chats(0, 15, 2), { at: 19.9, tokens: 100, output: 20 }];
    expect(slowedDown(track(simulate(card, calls, { addedSeconds })))).toEqual([]);
  });
});

test('with steps of 1.5 ms, a full batch and a long prefill get their causes', () => {
  const tiny = { ...card, step: 0.0015, perSequence: 0, perToken: 1e-5, limits: { ...card.limits, slots: 4 } };
  const { spans } = track(
    simulate(
      tiny,
      [
        ...chats(0, 2, 10),
        ...many(4, () => ({ at: 3, tokens: 50, output: 1000 })),
        { name: 'queued', at: 3.1, tokens: 50, output: 10 },
        { name: 'decoding', at: 6, tokens: 50, output: 200 },
        { name: 'document', at: 6.05, tokens: 80_000, output: 5 },
        { name: 'blocked', at: 6.1, tokens: 50, output: 10 },
      ],
      { timings: false },
    ),
    { decodeTarget: 200 },
  );
  expect(spans.get('queued')[CAUSE]).toBe('queue_saturation');
  expect(spans.get('blocked')).toMatchObject({
    [CAUSE]: 'blocked_by_prefill',
    'tokenwait.blocker.trace_id': 'document',
  });
  expect(spans.get('decoding')[DECODE_CAUSE]).toBe('stalled_by_prefill');
});

test('with steps of 1.5 ms, a slowdown is found without gauges', () => {
  const tiny = { ...card, step: 0.0015, perSequence: 0 };
  const calls = many(8, (index) => ({ at: index * 2, tokens: 50, output: 400 }));
  const run = simulate(tiny, calls, { gauges: false, slowdown: (at) => (at > 5 ? 3 : 1) });
  expect(shareWith(sentAfter(9, track(run, { decodeTarget: 400 })), DECODE_CAUSE, 'slow_engine')).toBe(1);
});

describe('time that the host adds to each step', () => {
  const addedSeconds = (at) => (at > 18 ? 2 * card.step : 0);

  test('is not applied to prefills as a ratio', () => {
    const { spans } = track(
      simulate(
        { ...card, limits: { ...card.limits, tokenBudget: 4096 } },
        [
          ...documents(),
          { name: 'document', at: 41, tokens: 16_000, output: 20 },
          { name: 'victim', at: 41.1, tokens: 100, output: 20 },
        ],
        { addedSeconds },
      ),
    );
    expect(spans.get('document')[CAUSE]).toBe('long_prompt');
    expect(spans.get('victim')).toMatchObject({
      [CAUSE]: 'blocked_by_prefill',
      'tokenwait.blocker.trace_id': 'document',
    });
    // It waited through five steps, each of which was 40 ms longer.
    expect(spans.get('victim')['tokenwait.wait.slow_engine']).toBeLessThan(0.25);
  });

  test('is put down to the host, and a slowdown of prefills too to the GPU', () => {
    const [host, gpu] = [{ addedSeconds }, { slowdown: (at) => (at > 18 ? 3 : 1) }].map(
      (fault) => sentAfter(30, track(simulate(card, documents(), fault)))[0].report.decode,
    );
    expect(host).toMatchObject({
      cause: 'slow_engine',
      evidence: expect.stringContaining('points to the host'),
      remedy: expect.stringContaining('CPU'),
    });
    expect(gpu).toMatchObject({
      cause: 'slow_engine',
      evidence: expect.stringContaining('points to the GPU'),
      remedy: expect.stringContaining('nvidia-smi'),
    });
  });
});

describe.each([
  ['every request', () => 10],
  ['every other request', (index) => (index % 2 ? 10 : 1)],
  ['every request, at 3', () => 3],
])('with a stream interval on %s', (_name, intervalOf) => {
  const spaced = (calls) => calls.map((call, index) => ({ streamInterval: intervalOf(index), ...call }));

  test.each([true, false])('a real slowdown is found (gauges: %s)', (gauges) => {
    const tracked = track(simulate(card, spaced(documents()), { gauges, slowdown: (at) => (at > 30 ? 3 : 1) }));
    expect(shareWith(sentAfter(34, tracked), CAUSE, 'slow_engine')).toBe(1);
    expect(shareWith(sentAfter(34, tracked), DECODE_CAUSE, 'slow_engine')).toBe(1);
  });

  test('none is invented, and a stall names the prefill behind it', () => {
    const calls = [
      ...chats(0, 30, 2),
      { name: 'victim', at: 20, tokens: 100, output: 60, streamInterval: Math.max(intervalOf(0), intervalOf(1)) },
      { name: 'document', at: 20.3, tokens: 30_000, output: 5 },
    ];
    const tracked = track(simulate(card, spaced(calls)));
    expect(slowedDown(tracked)).toEqual([]);
    expect(tracked.spans.get('victim')).toMatchObject({
      [DECODE_CAUSE]: 'stalled_by_prefill',
      'tokenwait.decode.blocker.trace_id': 'document',
    });
  });
});

test('with no stream and no timings, the token counter shows a slowdown to a stream that comes later', () => {
  const calls = [...documents({ streamed: false, output: 45 }), { name: 'late', at: 58, tokens: 2000, output: 2 }];
  const { spans } = track(simulate(card, calls, { timings: false, slowdown: (at) => (at > 30 ? 3 : 1) }));
  expect(spans.get('late')[CAUSE]).toBe('slow_engine');
});

test('under speculative decoding, fewer tokens in each chunk are not a slow engine', () => {
  const run = simulate(card, documents());
  for (const [at, event] of run.timed) {
    if (event.type === 'scheduler') event.sample.speculative = true;
    if (event.type === 'output' && at < 30) event.textLength *= 4;
    if (event.type === 'ended' && at < 30) event.record.outputTokens = 1 + (event.record.outputTokens - 1) * 4;
  }
  expect(slowedDown(track(run))).toEqual([]);
});

test('a slowdown is found without gauges, although an unstreamed request is always open', () => {
  const calls = [
    ...chats(0, 40, 1.5),
    ...many(20, (index) => ({ at: index * 2, tokens: 100, output: 150, streamed: false })),
  ];
  const run = simulate(card, calls, { gauges: false, timings: false, slowdown: (at) => (at > 25 ? 3 : 1) });
  const streams = sentAfter(30, track(run)).filter(({ report }) => report.record.streamed);
  expect(shareWith(streams, DECODE_CAUSE, 'slow_engine')).toBeGreaterThan(0.9);
});

test.each([20, 22, 24])(
  'an engine that is never without a prefill, and slows down at %i s, is mostly found at once',
  (since) => {
    const calls = many(140, (index) => ({
      at: index < 5 ? index : index * 0.21 + 4,
      tokens: 1800 + (index % 7) * 30,
      output: index < 5 ? 20 : 2,
    }));
    const { slow } = track(simulate(card, calls, { slowdown: (at) => (at > since ? 3 : 1) }));
    const early = slow.filter(
      ({ report }) => report.record.startedAt > since + 0.5 && report.record.startedAt < since + 3,
    );
    expect(shareWith(early, CAUSE, 'slow_engine')).toBeGreaterThan(0.5);
  },
);

test('a slowdown that begins as the batch grows past any seen before is told from a jump by its prefills', () => {
  const crowd = many(12, (index) => ({ at: 20 + index * 0.01, tokens: 50, output: 400 }));
  const calls = [...documents(), ...crowd];
  const [slowed, jumped] = [
    { slowdown: (at) => (at > 20 ? 3 : 1) },
    { addedSeconds: (_, running) => (running > 8 ? 0.04 : 0) },
  ].map((options) => track(simulate(card, calls, options)));
  const during = slowed.slow.filter(({ report }) => Math.abs(report.record.startedAt - 30) < 8);
  expect(during.map((span) => span[CAUSE])).toEqual(many(4, () => 'slow_engine'));
  expect(slowedDown(jumped)).toEqual([]);
});

test('a hiccup beside a prompt whose prefix was served is no cache miss, where vLLM counts no cache hits', () => {
  const reuse = { prefixHere: 7400, prefixAnywhere: 7400, seen: 7400 };
  const calls = [
    { at: 0, tokens: 60, output: 1500 },
    ...documents().slice(0, 6),
    { name: 'hit', at: 23, tokens: 50, output: 5, reuse },
  ];
  const run = simulate(card, calls, { timings: false, addedSeconds: (at) => (at > 23 && at < 23.03 ? 0.035 : 0) });
  for (const [, { request, record }] of run.timed)
    if ((request ?? record)?.prompt.reuse)
      Object.assign(request ?? record, { prompt: { bytes: 7800, reuse } }, record && { inputTokens: 1000 });
  expect(track(run).spans.get('hit')['tokenwait.prefix_cache.miss_reason']).toBeUndefined();
});

test('a burst that shares a prefix does not teach that prefill is cheap, where vLLM counts no cache hits', () => {
  const reuse = { prefixHere: 0, prefixAnywhere: 0, seen: 0, pending: { bytes: 7400, follows: 1 } };
  const bursts = many(30, (index) => ({ at: 3 + Math.floor(index / 3), tokens: 100, output: 12 - (index % 3), reuse }));
  const run = simulate(card, [{ at: 0, tokens: 60, output: 900 }, ...bursts, ...documents().slice(4)], {
    timings: false,
  });
  // The engine computed 100 tokens of each, and found the rest in its cache.
  for (const [, { request, record }] of run.timed) {
    const each = request ?? record;
    if (each?.prompt.reuse) Object.assign(each, { prompt: { bytes: 7800, reuse } }, record && { inputTokens: 1950 });
  }
  const { spans } = track(run, { ttftTarget: 0.1 });
  const first = [...spans.values()].find(({ report }) => report.record.inputTokens === 2000);
  expect(first['tokenwait.wait.long_prompt']).toBeCloseTo(0.2, 1);
});

test('a prefill that took three times its cost is not called a long prompt with confidence', () => {
  const slowdown = (at) => (at > 39.9 && at < 40.3 ? 3.5 : 1);
  const { slow } = track(simulate(card, documents(), { slowdown }));
  expect(slow).toHaveLength(1);
  expect(slow[0]['tokenwait.cause_confidence']).toBeLessThan(0.5);
});

test('slots that run out as the KV cache fills are learned, if their number is a power of two', () => {
  const limits = { slots: 32, kvTokens: 36_000, tokenBudget: 2048 };
  const flood = many(48, (index) => ({ at: 10 + index * 0.01, tokens: 1000, output: 100 }));
  const { slow } = track(simulate({ ...card, limits }, [...chats(0, 5, 2), ...flood]));
  const forSlots = slow.filter((span) => span['tokenwait.wait.queue_saturation'] > 1.5);
  expect(forSlots).toHaveLength(16);
});
