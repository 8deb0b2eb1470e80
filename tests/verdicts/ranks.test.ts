// Data parallelism on the simulated engine, at sizes and in states that the rig's recordings do not reach.
import { Tracker } from '@tokenwait/core';
import { expect, test } from 'vitest';
import { CARDS, chats, shareWith, simulate, track } from '../kit/virtual-engine.ts';

const slowCard = CARDS['a slow card with a small budget'];
const [CAUSE, BLOCKER, RANK] = ['tokenwait.cause', 'tokenwait.blocker.trace_id', 'tokenwait.engine'];
const calm = (rank) => chats(rank / 2, 30, 1.5);
const document = { name: 'document', at: 25, tokens: 8000, output: 5 };
const victim = { name: 'victim', at: 25.3, tokens: 100, output: 5 };

/** Dense ranks behind one port. Each runs its own calls, and has vLLM's two counters of prompt tokens. */
function server(card, callsByRank, { named = false, counters = true } = {}) {
  const last = Math.max(...callsByRank.flat().map(({ at }) => at));
  return callsByRank.map((calls, rank) => {
    // A last call keeps every rank's scrapes coming.
    const own = [...calls, { at: last + 30, tokens: 10, output: 1, unseen: true }];
    const run = simulate(
      card,
      own.map((call, index) => ({ name: `${rank}.${index}`, ...call })),
      { slowdown: () => 1 + rank / 50 },
    );
    const records = run.timed.flatMap(([, { record }]) => (record?.outcome === 'ok' ? record : []));
    const tokensBy = (field, at) => records.reduce((sum, each) => sum + (each[field] < at ? each.inputTokens : 0), 0);
    for (const [at, { sample, request, record }] of run.timed) {
      if (sample) Object.assign(sample, { rank, engines: callsByRank.length });
      if (sample && counters) {
        sample.prefilledTokensTotal = tokensBy('firstTokenAt', at);
        sample.finishedPromptTokensTotal = tokensBy('endedAt', at);
      }
      for (const each of named ? [request, record] : []) if (each) each.rank = rank;
    }
    return run;
  });
}

test.each([
  ['named by a header', true, true],
  ['picked by vLLM', false, true],
  ['picked by vLLM for requests that do not stream', false, false],
])('on a rank that is %s, a request gets the verdict and the gauges of that engine alone', (_, named, streamed) => {
  const calls = [...calm(0), { ...document, streamed }, { ...victim, streamed }];
  const bystander = { ...victim, name: 'bystander', tokens: 130, streamed };
  const { spans, notices } = track(server(slowCard, [calls, [...calm(1), bystander]], { named }));
  expect(notices).toEqual([]);
  expect(spans.get('victim')).toMatchObject({
    [RANK]: 0,
    [CAUSE]: 'blocked_by_prefill',
    [BLOCKER]: 'document',
    'tokenwait.scheduler.running': track(simulate(slowCard, calls)).spans.get('victim')['tokenwait.scheduler.running'],
  });
  expect(spans.get('bystander')).toMatchObject({ [RANK]: 1, [CAUSE]: 'none' });
});

test.each([
  ['four ranks', [0, 1, 2, 3], 5, { output: 200 }],
  ['two ranks whose prompts all have one length', [0, 1], 10, { tokens: 200, output: 150 }],
])('the streams of %s are told apart', (_, ranks, rate, extra) => {
  const callsByRank = ranks.map((rank) => chats(rank / 100, 5, rate, extra));
  const { spans } = track(server(CARDS['a fast card with large batches'], callsByRank));
  expect([...spans].filter(([name, span]) => span[RANK] === Number(name[0])).length).toBeGreaterThan(0.95 * spans.size);
});

test('requests that were sent before the first scrape get their ranks, and leave no gap in the evidence', () => {
  const runs = server(slowCard, [[...calm(0), document, victim], calm(1)]);
  const { spans } = track(
    runs.map(({ timed }) => ({ timed: timed.filter(([at, { sample }]) => !sample || at > 0.3) })),
  );
  expect(spans.get('0.0')[RANK]).toBe(0);
  expect(spans.get('victim')['tokenwait.cause_rule']).toBe('known_prefills');
});

test('a request whose rank nothing shows keeps its phases and names no blocker, and the user is told', () => {
  const twins = [0, 1].map((rank) => [document, victim].map((call) => ({ ...call, name: call.name + rank })));
  const { spans, notices } = track(server(slowCard, twins, { counters: false }));
  const span = spans.get('victim0');
  expect(notices[0].kind).toBe('several_engines');
  expect(span).toMatchObject({ [CAUSE]: 'unexplained', 'tokenwait.phase.source': 'response' });
  expect([span[BLOCKER], span[RANK]]).toEqual([undefined, undefined]);
});

const batch = (rank) => chats(10 + rank / 100, 12, 20, { output: 150 });

test('in a queue that outlasts the delay, every request is judged once, those that left it too', () => {
  const impatient = { name: 'impatient', at: 13, tokens: 90, output: 5, giveUpAfter: 8 };
  const runs = server(slowCard, [
    [...calm(0), ...batch(0), impatient],
    [...calm(1), ...batch(1)],
  ]);
  const { spans, slow } = track(runs);
  expect(spans.size).toBe(runs.flatMap(({ calls }) => calls.filter(({ unseen }) => !unseen)).length);
  const long = slow.filter((span) => span['tokenwait.ttft'] > 6);
  expect(long.length).toBeGreaterThan(20);
  expect(shareWith(long, CAUSE, 'queue_saturation')).toBe(1);
  expect(spans.get('impatient')[CAUSE]).toBe('queue_saturation');
  expect(spans.get('impatient')[RANK]).toBeUndefined();
});

test('while requests wait on ranks that are not known yet, each is listed once and counted as slow once', () => {
  const runs = server(
    slowCard,
    [0, 1].map((rank) => [...calm(rank), ...batch(rank)]),
  );
  const calledSlow = [];
  const tracker = new Tracker(
    {},
    { onReport() {}, onNotice() {}, onSlow: (key, _, cause) => calledSlow.push([key, cause]) },
  );
  const now = 21;
  for (const [at, event] of runs.flatMap(({ timed }) => timed).sort((a, b) => a[0] - b[0]))
    if (at <= now) tracker.apply(event);
  const waiting = runs.flatMap(({ calls }) => calls.filter(({ at, firstAt }) => at + 0.001 < now && firstAt > now));
  const names = waiting.map(({ name }) => name).sort();
  const rows = tracker.provisionalRows({ now, epochMs: 0, limit: 1000, onlyWaiting: true });
  expect(
    tracker
      .waiting(now, 1000)
      .map(({ traceId }) => traceId)
      .sort(),
  ).toEqual(names);
  expect(rows.map(({ traceId }) => traceId).sort()).toEqual(names);
  expect(new Map(calledSlow).size).toBe(calledSlow.length);
  expect(shareWith(calledSlow, 1, 'queue_saturation')).toBeGreaterThan(0.8);
});

test('a queue on one rank beside an idle one is said to be so, and one on both is not', () => {
  const evidenceWith = (other) =>
    track(server(slowCard, [[...calm(0), ...batch(0), { ...victim, at: 13 }], other], { named: true })).spans.get(
      'victim',
    );
  expect(evidenceWith(calm(1).filter((_, index) => index % 2))).toMatchObject({
    'tokenwait.evidence': expect.stringContaining('That was on rank 0, while rank 1 mostly had no queue'),
    'tokenwait.remedy': expect.stringContaining('Spread the load'),
  });
  expect(evidenceWith(batch(1))['tokenwait.remedy']).toContain('--max-num-seqs');
});

test('a question that follows while another rank still computes its document is a cache miss', () => {
  const fresh = { prefixHere: 0, prefixAnywhere: 0, seen: 0 };
  const first = { ...document, reuse: { ...fresh, serial: 1 } };
  const pending = { bytes: 34_000, follows: 1 };
  const second = { ...document, name: 'second', at: 26, reuse: { ...fresh, serial: 2, pending } };
  const { spans } = track(
    server(
      slowCard,
      [
        [...calm(0), first],
        [...calm(1), second],
      ],
      { named: true },
    ),
  );
  expect(spans.get('second')).toMatchObject({
    [CAUSE]: 'cache_miss',
    'tokenwait.prefix_cache.miss_reason': 'other_replica',
  });
});

test('a hung rank is reported as stuck while the other runs on', () => {
  const runs = server(slowCard, [calm(0), calm(1)]);
  const isHung = ([at, { type }]) => at > 10 && (type === 'output' || type === 'ended');
  const frozen = runs[0].timed.find(([at, { sample }]) => sample && at >= 10)[1].sample;
  for (const [at, { sample }] of runs[0].timed) if (sample && at > 10) Object.assign(sample, { ...frozen, at });
  const { notices } = track([{ timed: runs[0].timed.filter((each) => !isHung(each)) }, runs[1]]);
  expect(notices.find(({ kind }) => kind === 'stuck').at).toBeLessThan(27);
});
