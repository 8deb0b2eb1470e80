import { Tracker } from '@tokenwait/core';
import { describe, expect, test, vi } from 'vitest';
import { CARDS, chats, seeded, simulate, track } from '../kit/virtual-engine.ts';

const card = CARDS['a slow card with a small budget'];
const calm = chats(0, 20, 1.5);
const document = { name: 'document', at: 25, tokens: 8000, output: 5, tenant: 'docs' };
const victim = { name: 'victim', at: 25.3, tokens: 100, output: 5, tenant: 'chat' };
const heldFor = (span) => span.reportedAt - span.report.record.endedAt;
const samplesOf = (run) => run.timed.filter(([, event]) => event.type === 'scheduler').map(([, event]) => event.sample);

describe('when spans leave', () => {
  test("a blocker does not wait for its victim's long answer, and both name each other", () => {
    const { spans } = track(simulate(card, [...calm, document, { ...victim, output: 8000 }]));
    expect(heldFor(spans.get('document'))).toBeLessThan(1);
    expect(spans.get('document')['tokenwait.blocked.requests']).toBe(1);
    expect(spans.get('victim').reportedAt).toBeGreaterThan(300);
    expect(spans.get('victim')['tokenwait.blocker.trace_id']).toBe('document');
  });

  test('a verdict survives an answer that outlasts the history of its wait', () => {
    const roomy = { ...card, limits: { ...card.limits, kvTokens: 100_000 } };
    const { spans } = track(simulate(roomy, [...calm, document, { ...victim, output: 45_000 }]));
    expect(spans.get('victim')).toMatchObject({
      'tokenwait.cause': 'blocked_by_prefill',
      'tokenwait.blocker.trace_id': 'document',
    });
  });

  test('a request is held for an overlapping wait, but for 30 s at most', () => {
    const { spans } = track(simulate(card, [...calm, document, { ...victim, streamed: false, output: 2000 }]));
    expect(heldFor(spans.get('document'))).toBeCloseTo(30, 0);
  });

  test('a long unstreamed answer holds up no later span, and is not blamed for later waits', () => {
    const long = { name: 'long', at: 5, tokens: 3000, output: 3000, streamed: false };
    const { spans } = track(simulate(card, [...calm, long, { ...document, unseen: true }, victim]));
    expect(heldFor(spans.get('victim'))).toBeLessThan(1);
    expect(spans.get('victim')['tokenwait.slow']).toBe(true);
    expect(spans.get('victim')['tokenwait.blocker.trace_id']).toBeUndefined();
  });
});

test('an unstreamed request gets a verdict from its timings, and none without them', () => {
  const calls = [...calm, document, victim].map((call) => ({ ...call, streamed: false }));
  expect(track(simulate(card, calls)).spans.get('victim')['tokenwait.blocker.trace_id']).toBe('document');
  const bare = track(simulate(card, calls, { timings: false })).spans.get('victim');
  expect(Object.keys(bare).filter((name) => /ttft|cause|slow|\.wait\./.test(name))).toEqual([]);
});

test.each([true, false])('letting go of history changes no verdict (streamed: %s)', (streamed) => {
  const late = [document, { ...victim, output: 600 }].map((call) => ({ ...call, at: call.at + 40 }));
  const calls = [...chats(0, 100, 1), ...late].map((call) => ({ ...call, streamed }));
  // History is kept back to the oldest open request, even one that is no work for the engine.
  const request = { traceId: 'open', spanId: 's', replica: 'a', startedAt: -1, generates: false, streamed: false };
  const neverEnds = { timed: [[-1, { type: 'sent', key: 'open-s', at: -1, request }]] };
  expect(track(simulate(card, calls)).spans).toEqual(track([neverEnds, simulate(card, calls)]).spans);
});

test('a model can have its own target', () => {
  const run = simulate(card, [...calm, { ...document, model: 'big' }, { ...victim, model: 'small' }]);
  const { spans } = track(run, { ttftTargetByModel: new Map([['big', 10]]) });
  expect(spans.get('document')).toMatchObject({ 'tokenwait.slow': false, 'tokenwait.cause': 'none' });
  expect(spans.get('victim')['tokenwait.slow']).toBe(true);
});

test("isolated tenants learn nothing of each other's requests, but still of their own", () => {
  const run = simulate(card, [...calm, document, victim, { ...victim, name: 'colleague', tenant: 'docs' }]);
  expect(track(run).spans.get('victim')['tokenwait.blocker.tenant']).toBe('docs');
  const { spans } = track(run, { isolateTenants: true });
  const { report: _, ...attributes } = spans.get('victim');
  expect(attributes['tokenwait.cause']).toBe('blocked_by_prefill');
  expect(JSON.stringify(attributes)).not.toMatch(/document|docs|8,000/);
  expect(spans.get('colleague')['tokenwait.blocker.trace_id']).toBe('document');
  expect(spans.get('document')['tokenwait.blocked.requests']).toBe(2);
});

describe('a stuck engine', () => {
  const stuckAt = (from) => (at) => (at > from && at < from + 1 ? 1500 : 1);

  test.each([true, false])('is reported while it is stuck, and again when it recovers (gauges: %s)', (gauges) => {
    const { notices, spans } = track(
      simulate(card, [...calm, { ...victim, at: 30 }], { gauges, slowdown: stuckAt(29.5) }),
    );
    expect(notices.map(({ kind }) => kind)).toEqual(['stuck', 'unstuck']);
    expect(notices[0].at).toBeCloseTo(40, 0);
    expect(spans.get('victim')['tokenwait.cause']).toBe('engine_stalled');
    expect(spans.get('victim')['tokenwait.evidence']).toContain('made no step');
  });

  test('is noticed although each client gives up before the limit', () => {
    const retries = [0, 1, 2, 3, 4].map((index) => ({ at: 30.5 + index * 4, tokens: 50, output: 5, giveUpAfter: 3 }));
    const calls = [...calm, { at: 30, tokens: 50, output: 5, unseen: true }, ...retries];
    expect(track(simulate(card, calls, { slowdown: stuckAt(29.5) })).notices[0]?.kind).toBe('stuck');
  });

  test.each([true, false])('is not an idle one, nor one in a long prefill (gauges: %s)', (gauges) => {
    const lone = { at: 100, tokens: 29_000, output: 5 };
    const run = simulate({ ...card, perToken: 0.0006 }, [...calm, lone], { gauges });
    expect(track(run).notices).toEqual([]);
  });
});

describe('an upstream that is not one engine', () => {
  const calls = [...calm, document, victim];
  const expectNoGuess = ({ spans }) => {
    expect(spans.get('victim')).toMatchObject({
      'tokenwait.cause': 'unexplained',
      'tokenwait.phase.source': 'response',
    });
    expect(spans.get('victim')['tokenwait.blocker.trace_id']).toBeUndefined();
  };

  test('servers that take turns to answer a scrape are noticed', () => {
    const run = simulate(card, calls);
    for (const [index, sample] of samplesOf(run).entries()) sample.generationTokensTotal += (index % 2) * 5000;
    const result = track(run);
    expect(result.notices.map(({ kind }) => kind)).toContain('several_servers');
    expectNoGuess(result);
  });

  test('so is a balancer that sends every scrape to the same server', () => {
    const other = chats(0, 30, 1, { output: 200 }).map((call, index) => ({ ...call, name: `other${index}` }));
    const result = track([simulate(card, calls), simulate(card, other, { gauges: false })]);
    expect(result.notices.map(({ kind }) => kind)).toContain('several_servers');
    expectNoGuess(result);
  });

  test('a restart is not taken for a load balancer', () => {
    const run = simulate(card, calls);
    for (const sample of samplesOf(run)) if (sample.at < 10) sample.generationTokensTotal += 5000;
    const { notices, spans } = track(run);
    expect(notices.map(({ kind }) => kind)).toEqual(['restarted']);
    expect(spans.get('victim')['tokenwait.blocker.trace_id']).toBe('document');
  });
});

test('a gateway that holds the headers back does not make every wait the frontend', () => {
  const run = simulate(card, [...calm, document, victim]);
  const ended = new Map(
    run.timed.filter(([, { type }]) => type === 'ended').map(([, { key, record }]) => [key, record]),
  );
  for (const pair of run.timed.filter(([, { type }]) => type === 'headers')) {
    const record = ended.get(pair[1].key);
    pair[0] = pair[1].at = record.headersAt = record.firstTokenAt - 0.0001;
  }
  expect(track(run).spans.get('victim')['tokenwait.cause']).toBe('blocked_by_prefill');
});

test('a limit that no gauge shows is unexplained', () => {
  const batch = Array.from({ length: 12 }, () => ({ at: 22, tokens: 40, output: 200 }));
  const { spans } = track(simulate(card, [...calm, ...batch, victim], { gauges: false }));
  expect(spans.get('victim')).toMatchObject({ 'tokenwait.cause': 'unexplained', 'tokenwait.cause_confidence': 0 });
});

test.each([1, 2, 3, 4, 5, 6, 7, 8])(
  'in any mix of traffic, parts and phases add up and none is negative (seed %i)',
  (seed) => {
    const random = seeded(seed * 7919);
    const calls = Array.from({ length: 120 }, () => ({
      at: random() * 40,
      tokens: Math.ceil(10 * 1000 ** random()),
      output: Math.ceil(random() * 150),
      streamed: random() < 0.7,
      unseen: random() < 0.1,
      giveUpAfter: random() < 0.2 ? 0.01 + random() * 3 : undefined,
    }));
    const options = { timings: seed % 2 === 0, gauges: seed % 3 > 0, slowdown: (at) => (at > 25 ? seed : 1) };
    const { spans } = track(simulate(card, calls, options));
    expect(spans.size).toBe(calls.filter((call) => !call.unseen).length);
    for (const { report, ...span } of spans.values()) {
      const wait = span['tokenwait.ttft'] ?? span['tokenwait.ttft_lower_bound'];
      if (wait === undefined) continue;
      const parts = Object.values(report.verdict.seconds);
      expect(Math.min(...parts)).toBeGreaterThan(-1e-6);
      expect(parts.reduce((sum, part) => sum + part)).toBeCloseTo(wait, 5);
      expect(report.phases.at(-1).to).toBe(report.record.endedAt);
      expect(span['tokenwait.blocker.seconds'] ?? wait).toBeGreaterThanOrEqual(wait / 20);
      expect(span['tokenwait.evidence'] ?? '').not.toMatch(/undefined|NaN/);
    }
  },
);

describe('a deep queue', () => {
  const burst = chats(20, 21, 700, { output: 4 });
  const run = simulate(card, [
    ...calm,
    ...burst.slice(0, 300),
    { ...document, at: 20.45, tokens: 28_000 },
    ...burst.slice(300),
  ]);

  test('still gives the last in line its cause and its blocker', () => {
    const last = track(run).spans.get(run.calls.at(-1).name);
    const parts = Object.values(last.report.verdict.seconds);
    expect(last).toMatchObject({ 'tokenwait.cause': 'blocked_by_prefill', 'tokenwait.blocker.trace_id': 'document' });
    const documentSeconds = 28_000 * card.perToken * (1 + 14_000 / 50_000);
    expect(Math.abs(last['tokenwait.blocker.seconds'] / documentSeconds - 1)).toBeLessThan(0.1);
    expect(parts.reduce((sum, part) => sum + part)).toBeCloseTo(last['tokenwait.ttft'], 5);
  });

  test('is reported a few requests at a time when it drains, so that no stream waits for all of them', () => {
    const end = run.timed.at(-1)[0];
    const later = Array.from({ length: 400 }, (_, index) => [end + index / 10, { type: 'tick', at: end + index / 10 }]);
    const { spans } = track([run, { timed: later }], { reportsPerTick: 4 });
    const perMoment = new Map();
    for (const { reportedAt } of spans.values()) perMoment.set(reportedAt, (perMoment.get(reportedAt) ?? 0) + 1);
    expect(spans.size).toBe(run.calls.length);
    expect(Math.max(...perMoment.values())).toBeLessThanOrEqual(8);
  });
});

describe('a deep queue whose clients all give up at once', () => {
  const leaving = (depth) => {
    const answers = chats(20, 20.1, 300, { output: 400 }).slice(0, card.limits.slots);
    const impatient = chats(23, 24, depth).map((call) => ({ ...call, giveUpAfter: 30 - call.at }));
    return simulate(card, [...calm, ...answers, ...impatient]);
  };

  test('tells each of them that the slots were taken', () => {
    const left = track(leaving(800)).slow.filter((span) => span['tokenwait.outcome'] === 'client_closed');
    expect(left.length).toBeGreaterThan(640);
    expect(new Set(left.map((span) => span['tokenwait.cause']))).toEqual(new Set(['queue_saturation']));
  });

  test('is judged over many ticks, and says that it is behind until all are reported', () => {
    const { timed, calls } = leaving(200);
    const onReport = vi.fn();
    const tracker = new Tracker({ reportsPerTick: 4 }, { onReport, onNotice: () => {} });
    let extraTicks = 0;
    for (const [, event] of timed.sort((a, b) => a[0] - b[0])) {
      tracker.apply(event);
      for (; event.type === 'tick' && tracker.behind; extraTicks++) tracker.apply(event);
    }
    expect(onReport).toHaveBeenCalledTimes(calls.length);
    expect(extraTicks).toBeGreaterThan(200 / 4 / 2);
  });
});

test('a nearly full KV cache is KV pressure even where its size is unknown', () => {
  const hogs = [0, 1, 2].map(() => ({ at: 0, tokens: 9500, output: 400 }));
  const run = simulate(card, [...hogs, { ...victim, at: 14, tokens: 2000 }]);
  for (const sample of samplesOf(run)) sample.kvCacheTokens = undefined;
  expect(track(run).spans.get('victim')).toMatchObject({
    'tokenwait.cause': 'kv_pressure',
    'tokenwait.cause_rule': 'cache_nearly_full',
  });
});

test('a cache hit that vLLM does not report, and that ran a little long, is not called a miss', () => {
  const run = simulate(card, [...calm, { name: 'hit', at: 25, tokens: 900, output: 5 }], { timings: false });
  const prompt = { bytes: 16_000, reuse: { prefixHere: 14_000, prefixAnywhere: 14_000, seen: 14_000 } };
  const { record } = run.timed.find(([, { type, key }]) => type === 'ended' && key === 'hit-s')[1];
  run.timed.push([25.002, { type: 'prompt', key: 'hit-s', prompt }]);
  Object.assign(record, { prompt, inputTokens: 4000 });
  const span = track(run).spans.get('hit');
  expect(span['tokenwait.wait.long_prompt']).toBeGreaterThan(0.2);
  expect(span['tokenwait.prefix_cache.missed_tokens']).toBeUndefined();
});
