import { describe, expect, test } from 'vitest';
import { CARDS, chats, simulate, track } from '../kit/virtual-engine.ts';

const card = CARDS['a slow card with a small budget'];
const calm = chats(0, 30, 1.5);
const document = { name: 'document', at: 25, tokens: 8000, output: 5 };
const victim = { name: 'victim', at: 25.3, tokens: 100, output: 5 };
const CAUSE = 'tokenwait.cause';
const BLOCKER = 'tokenwait.blocker.trace_id';

/** Changes what the requests of a run say of themselves. */
function amend(run, change) {
  for (const [, { request, record }] of run.timed) for (const each of [request, record]) if (each) change(each);
  return run;
}

test('the decode leg of a long prompt is not blamed for a prefill that it did not run', () => {
  const run = simulate(card, [
    ...calm,
    { ...document, name: 'leg', tokens: 5, at: 24.9 },
    { ...document, unseen: true },
    victim,
  ]);
  amend(run, (request) => {
    if (request.traceId === 'leg')
      Object.assign(request, { leg: 'decode', inputTokens: 8000, prompt: { bytes: 32_000 } });
  });
  const { spans } = track(run);
  expect(spans.get('victim')['tokenwait.slow']).toBe(true);
  expect(spans.get('victim')[BLOCKER]).toBeUndefined();
  expect(spans.get('leg')['tokenwait.wait.long_prompt'] ?? 0).toBeLessThan(0.01);
});

test('an engine that restarts with a larger model is not called slow', () => {
  const run = simulate(card, [...chats(0, 20, 0.5), ...chats(32, 60, 0.5)], { slowdown: (at) => (at > 30 ? 3 : 1) });
  const slowSpans = () =>
    [...track(run).spans.values()].filter(
      (span) => span.report.record.startedAt > 40 && span['tokenwait.wait.slow_engine'],
    );
  expect(slowSpans()).not.toEqual([]);
  for (const [, { sample }] of run.timed) if (sample?.at < 30) sample.generationTokensTotal += 5000;
  expect(slowSpans()).toEqual([]);
});

describe('a prefill that we failed to observe', () => {
  const innocent = { name: 'innocent', at: 25.1, tokens: 300, output: 5 };
  const lost = () => {
    const { timed } = simulate(card, [...calm, document, innocent, victim]);
    const heard = timed.filter(([at, { key }]) => key !== 'document-s' || at < 25.05);
    return { timed: [...heard, [25.05, { type: 'lost', key: 'document-s', at: 25.05 }]] };
  };
  const shed = () => {
    const { timed } = simulate(card, [...calm, { ...document, unseen: true }, innocent, victim]);
    return { timed: [...timed, [25, { type: 'gap', at: 25 }]] };
  };

  test.each([
    ['lost', lost],
    ['gap', shed],
  ])('gets no report, holds none up, and is put on nobody (%s)', (_, run) => {
    const { spans, notices } = track(run());
    const span = spans.get('victim');
    expect([spans.has('document'), notices]).toEqual([false, []]);
    expect(span).toMatchObject({ [CAUSE]: 'blocked_by_prefill', 'tokenwait.cause_rule': 'known_and_unseen_prefills' });
    expect([span[BLOCKER], span['tokenwait.wait.slow_engine']]).toEqual([undefined, undefined]);
    expect(span.reportedAt - span.report.record.endedAt).toBeLessThan(2);
  });

  test('gets no report either if it is lost while it is held', () => {
    const run = simulate(card, [...calm, document, { ...victim, streamed: false, output: 500 }]);
    const { endedAt } = track(run).spans.get('document').report.record;
    const { spans } = track([
      run,
      { timed: [[endedAt + 0.01, { type: 'lost', key: 'document-s', at: endedAt + 0.01 }]] },
    ]);
    expect([spans.has('document'), spans.has('victim')]).toEqual([false, true]);
  });
});

test('events that have been through JSON give the same reports, and are not changed', () => {
  const run = simulate(card, [...calm, document, victim, { ...victim, name: 'unstreamed', streamed: false }]);
  const frozen = JSON.parse(JSON.stringify(run.timed), (_, value) => Object.freeze(value));
  expect(track({ timed: [...frozen] }).spans).toEqual(track(run).spans);
});
