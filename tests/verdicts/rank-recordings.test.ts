// Two data-parallel ranks of real vLLM on the rig, with the truth from the engines' logs.
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { track } from '../kit/virtual-engine.ts';

const [CAUSE, BLOCKER, RANK] = ['tokenwait.cause', 'tokenwait.blocker.trace_id', 'tokenwait.engine'];

/** `change` gives each event as another deployment would have made it, or nothing to leave it out. */
function replay(name, change = (event, _rankOf) => event) {
  const { events, truths } = JSON.parse(
    gunzipSync(readFileSync(new URL(`recordings/${name}.json.gz`, import.meta.url))),
  );
  const rankOf = (id) => truths.find((truth) => truth.id === id)?.rank;
  const { spans } = track({ timed: events.flatMap((event) => change(event, rankOf) ?? []).map((event) => [0, event]) });
  const all = truths.filter(({ id }) => spans.has(id)).map((truth) => ({ truth, span: spans.get(truth.id) }));
  const blocked = all.flatMap(({ truth, span }) => {
    const [[blocker, seconds] = []] = Object.entries(truth.blockers);
    return truth.ttft > 0.55 && seconds > truth.ttft / 2 ? { truth, span, blocker, onRank: rankOf(blocker) } : [];
  });
  return { all, blocked };
}

/** Each rank behind a port of its own, where only a rank above 0 shows in the metrics. */
function withPorts(event, rankOf) {
  const { sample, request, record } = event;
  if (sample && event.type === 'scheduler')
    return {
      ...event,
      replica: `port${sample.rank}`,
      sample: { ...sample, engines: 1, rank: sample.rank || undefined },
    };
  for (const each of [request, record]) if (each) each.replica = `port${rankOf(each.traceId) ?? 0}`;
  return event;
}

test.each([
  ['dense ranks that vLLM picks', 'dense_ranks', undefined, false],
  ['MoE ranks that vLLM picks', 'moe_ranks', undefined, true],
  ['MoE ranks with a port each', 'moe_ranks', withPorts, true],
])('on %s, spans have the right rank and the right blocker', (_, name, change, acrossRanks) => {
  const { all, blocked } = replay(name, change);
  const ranked = all.filter(({ span }) => span[RANK] !== undefined);
  expect(ranked.length).toBeGreaterThan(0.9 * all.length);
  expect(ranked.map(({ span }) => span[RANK])).toEqual(ranked.map(({ truth }) => truth.rank));
  expect(blocked.length).toBeGreaterThanOrEqual(3);
  expect(blocked.map(({ span }) => [span[CAUSE], span[BLOCKER]])).toEqual(
    blocked.map(({ blocker }) => ['blocked_by_prefill', blocker]),
  );
  expect(blocked.some(({ truth, onRank }) => onRank !== truth.rank)).toBe(acrossRanks);
});

test('one slowed MoE rank is found, although prefills leave hardly a decode-only step', () => {
  const slowed = replay('slow_moe_rank').all.filter(
    ({ truth }) => truth.ttft > 0.55 && truth.seconds.slow_engine > truth.ttft / 2,
  );
  expect(slowed.length).toBeGreaterThan(10);
  expect(new Set(slowed.map(({ span }) => span[CAUSE]))).toEqual(new Set(['slow_engine']));
});

test("one slowed MoE rank is found at a batch size never seen, although the other rank's prefills are healthy", () => {
  const slowed = replay('slow_moe_rank_busy').all.filter(
    ({ truth }) => truth.ttft > 1 && truth.seconds.slow_engine > 0.7,
  );
  expect(slowed.length).toBeGreaterThan(5);
  expect(new Set(slowed.map(({ span }) => span[CAUSE]))).toEqual(new Set(['slow_engine']));
});

test('a proxy beside one MoE rank puts most of a stall by another rank down to unseen prefills', () => {
  const { blocked } = replay('moe_ranks', (event, rankOf) => {
    const rank = event.type === 'scheduler' ? event.sample.rank : event.key && (rankOf(event.key.split('-')[0]) ?? 0);
    return rank === 0 ? undefined : withPorts(event, rankOf);
  });
  const byOther = blocked.filter(({ onRank }) => onRank === 0);
  expect(byOther.length).toBeGreaterThanOrEqual(2);
  for (const { truth, span } of byOther) {
    expect(span).toMatchObject({ [CAUSE]: 'blocked_by_prefill', 'tokenwait.cause_rule': 'known_and_unseen_prefills' });
    expect(span['tokenwait.blocker.seconds'] ?? 0).toBeLessThan(truth.ttft / 2);
  }
});

test('a prefix that only the other rank had served is said to be so', () => {
  const missed = replay('named_ranks').all.filter(({ truth }) => truth.seconds.cache_miss > truth.ttft / 2);
  expect(missed.length).toBeGreaterThanOrEqual(1);
  for (const { truth, span } of missed)
    expect(span).toMatchObject({
      [RANK]: truth.rank,
      [CAUSE]: 'cache_miss',
      'tokenwait.prefix_cache.miss_reason': 'other_replica',
      'tokenwait.evidence': expect.stringContaining('another data-parallel rank had served them'),
      'tokenwait.remedy': expect.stringContaining('X-data-parallel-rank'),
    });
});
