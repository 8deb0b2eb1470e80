import { describe, expect, test } from 'vitest';
import { CARDS, chats, shareWith, simulate, track } from '../kit/virtual-engine.ts';

const CAUSE = 'tokenwait.cause';
const many = (count, call) => Array.from({ length: count }, (_, index) => call(index));
const settings = Object.entries(CARDS).flatMap(([name, card]) => [
  [`${name}, with vLLM's timings`, card, { timings: true }],
  [`${name}, with no vLLM flags`, card, { timings: false }],
]);

// None of these cards is the rig's, and their scheduler plans no step ahead.
describe.each(settings)('on %s', (_name, card, options) => {
  const { slots, kvTokens } = card.limits;
  const rate = 0.06 / card.step;
  const longPrompt = Math.round(2 / card.perToken);
  const calm = chats(0, 40, rate);
  const run = (calls, more = {}) => track(simulate(card, calls, { ...options, ...more }));

  test('healthy traffic gets no cause, and its parts add up to each TTFT', () => {
    const { spans, slow, notices } = run(calm);
    expect(slow).toEqual([]);
    expect(notices).toEqual([]);
    for (const span of spans.values()) {
      const parts = Object.entries(span).filter(([name]) => name.startsWith('tokenwait.wait.'));
      expect(span[CAUSE]).toBe('none');
      expect(parts.reduce((sum, [, seconds]) => sum + seconds, 0)).toBeCloseTo(span['tokenwait.ttft'], 6);
    }
  });

  test('a short request behind a long prompt names it, and the long prompt is charged with the harm', () => {
    const { spans, slow } = run([
      ...calm,
      { name: 'document', at: 20, tokens: longPrompt, output: 10 },
      { name: 'victim', at: 20.3, tokens: 100, output: 10 },
    ]);
    const victims = slow.filter((span) => span['tokenwait.blocker.trace_id'] === 'document');
    expect(spans.get('victim')).toMatchObject({
      [CAUSE]: 'blocked_by_prefill',
      'tokenwait.blocker.trace_id': 'document',
    });
    expect(spans.get('victim')['tokenwait.blocker.seconds'] / spans.get('victim')['tokenwait.ttft']).toBeGreaterThan(
      0.65,
    );
    expect(spans.get('document')).toMatchObject({
      [CAUSE]: 'long_prompt',
      'tokenwait.blocked.requests': victims.length,
    });
    expect(spans.get('document')['tokenwait.blocker.trace_id']).toBeUndefined();
  });

  test('a batch job that takes every slot is queue saturation, also for clients that give up', () => {
    const batch = many(slots + 4, (index) => ({
      at: 15 + index / slots,
      tokens: 40,
      output: Math.round(6 / card.step),
    }));
    const { spans } = run([
      ...calm,
      ...batch,
      { name: 'patient', at: 17, tokens: 100, output: 10 },
      { name: 'impatient', at: 17, tokens: 100, output: 10, giveUpAfter: 2 },
    ]);
    expect(spans.get('patient')[CAUSE]).toBe('queue_saturation');
    expect(spans.get('patient')['tokenwait.evidence']).toContain(`${slots} requests running`);
    expect(spans.get('impatient')).toMatchObject({ [CAUSE]: 'queue_saturation', 'tokenwait.ttft_lower_bound': 2 });
  });

  test('a prompt that does not fit is KV pressure, although a quarter of the cache is free', () => {
    const hog = (index) => ({ at: 10 + index, tokens: kvTokens * 0.15, output: Math.round(25 / card.step) });
    const { spans } = run([
      ...chats(0, 10, rate),
      ...many(4, hog),
      { name: 'late', at: 24, tokens: kvTokens * 0.42, output: 5 },
    ]);
    expect(spans.get('late')[CAUSE]).toBe('kv_pressure');
    expect(spans.get('late')['tokenwait.scheduler.waiting']).toBe(1);
  });

  test('a throttled engine stays slow_engine: the baseline does not learn the fault', () => {
    const documents = many(60, (index) => ({ at: index * 5, tokens: Math.round(longPrompt / 10), output: 30 }));
    const { slow } = run(documents, { slowdown: (at) => (at > 32 ? 3 : 1) });
    expect(slow).toHaveLength(53);
    expect(shareWith(slow, CAUSE, 'slow_engine')).toBe(1);
    expect(slow.at(-1)['tokenwait.evidence']).toMatch(/Steps took (2\.9|3\.0|3\.1) times as long as they did before/);
  });

  test('a power cap is no cause, and is not offered as the reason for a slow engine', () => {
    const documents = many(12, (index) => ({ at: index * 5, tokens: Math.round(longPrompt / 10), output: 30 }));
    const simulated = simulate(card, documents, { ...options, replica: 'a', slowdown: (at) => (at > 32 ? 3 : 1) });
    const sample = (at) => ({ at, utilization: 0.95, smClockMhz: 1515, throttleReasons: ['power_cap'] });
    const { slow } = track([
      simulated,
      { timed: many(60, (at) => [at, { type: 'gpu', replica: 'a', sample: sample(at) }]) },
    ]);
    expect(slow).toHaveLength(5);
    expect(slow.at(-1)['tokenwait.evidence']).toContain('at its power cap and 1,515 MHz, as busy GPUs often are');
  });

  test('an engine that slows down until every step holds a prefill is still slow_engine', () => {
    const tokens = Math.round((2 * card.step) / card.perToken);
    const steady = many(400, (index) => ({ at: index * card.step * 10, tokens: tokens + (index % 7) * 9, output: 12 }));
    const onset = 150 * card.step * 10;
    const simulated = simulate(card, steady, { ...options, slowdown: (at) => (at > onset ? 6 : 1) });
    const { slow } = track(simulated, { ttftTarget: 15 * card.step });
    expect(slow.length).toBeGreaterThan(200);
    expect(shareWith(slow, CAUSE, 'slow_engine')).toBeGreaterThan(0.95);
  });

  test('steps that lengthen with load are not a slow engine', () => {
    const heavy = { ...card, perSequence: (3 * card.step) / slots };
    const ramp = many(slots - 2, (index) => ({
      at: 10 + (10 * index) / slots,
      tokens: 300,
      output: Math.round(8 / card.step),
    }));
    const { spans } = track(simulate(heavy, [...chats(0, 30, rate / 4), ...ramp], options));
    expect([...spans.values()].filter((span) => span['tokenwait.wait.slow_engine'])).toEqual([]);
  });

  test('a replica that was slow from the start is told by its sibling', () => {
    const documents = many(12, (index) => ({
      at: index * 5,
      tokens: Math.round(longPrompt / 10),
      output: 30,
      model: 'm',
    }));
    const { slow } = track([
      simulate(card, documents, { ...options, replica: 'healthy' }),
      simulate(card, documents, { ...options, replica: 'ailing', slowdown: () => 3 }),
    ]);
    expect(shareWith(slow, 'tokenwait.replica', 'ailing')).toBe(1);
    expect(shareWith(slow, CAUSE, 'slow_engine')).toBe(1);
    expect(slow.at(-1)['tokenwait.evidence']).toContain('as on healthy');
  });

  test.each([
    [4, 'slow_engine'],
    [1, 'long_prompt'],
  ])('a replica that hardly decodes, at %d times the prefill time of its sibling, gets %s', (slowdown, cause) => {
    const tokens = Math.round(longPrompt / 3);
    const documents = (outputOf) =>
      many(12, (index) => ({ at: index * 5, tokens, output: outputOf(index), model: 'm' }));
    const { slow } = track([
      simulate(
        card,
        documents(() => 30),
        { ...options, replica: 'other' },
      ),
      simulate(
        card,
        documents((index) => (index < 2 ? 7 : 1)),
        { ...options, replica: 'this', slowdown: () => slowdown },
      ),
    ]);
    const ours = slow.filter((span) => span['tokenwait.replica'] === 'this');
    expect(shareWith(ours.slice(2), CAUSE, cause)).toBe(1);
  });

  test('a prefill that bypassed the proxy is put on nobody that we can see', () => {
    const { spans, notices } = run([
      ...calm,
      ...chats(0.1, 40, rate, { unseen: true }),
      { at: 20, tokens: longPrompt, output: 10, unseen: true },
      { name: 'victim', at: 20.3, tokens: 100, output: 10 },
    ]);
    expect(notices.map(({ kind }) => kind)).toContain('unseen_traffic');
    expect(spans.get('victim')[CAUSE]).toBe('blocked_by_prefill');
    expect(spans.get('victim')['tokenwait.blocker.trace_id']).toBeUndefined();
    expect(spans.get('victim')['tokenwait.cause_confidence']).toBeLessThanOrEqual(0.8);
  });

  test("queue and prefill are the engine's own, or else estimates that say so", () => {
    const calls = [
      ...calm,
      { at: 20, tokens: longPrompt, output: 10 },
      { name: 'victim', at: 20.3, tokens: 100, output: 10 },
      // The estimates need a stream that shows the steps until then.
      { at: 19.5, tokens: 100, output: 200 },
    ];
    const simulated = simulate(card, calls, options);
    const [span, truth] = [track(simulated).spans.get('victim'), simulated.calls.find(({ name }) => name === 'victim')];
    expect(span['tokenwait.phase.source']).toBe(options.timings ? 'response' : 'estimated');
    expect(span['tokenwait.phase.queue_wait']).toBeCloseTo(truth.scheduledAt - truth.queuedAt, 1);
    expect(span['tokenwait.phase.prefill']).toBeCloseTo(truth.firstAt - truth.scheduledAt, 1);
  });
});
