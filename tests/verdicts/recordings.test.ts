// Each recording is the tracker's own input from real vLLM on the rig, with the truth from the engine's log.
import { expect, test } from 'vitest';
import { clearLeader, replay, slowFor } from '../kit/recordings.ts';

test.each([
  ['blocked_by_prefill', 'long_prompts'],
  ['blocked_by_prefill', 'long_prompts_bare'],
  ['blocked_by_prefill', 'unstreamed'],
  ['long_prompt', 'long_prompts'],
  ['queue_saturation', 'impatient'],
  ['kv_pressure', 'full_kv_cache'],
  ['slow_engine', 'throttled'],
  ['slow_engine', 'one_slow_replica'],
  ['slow_engine', 'slow_replica_behind'],
  ['frontend', 'huge_inputs'],
])('%s is found in %s, with its seconds, a sentence and a remedy', (cause, name) => {
  for (const { truth, span } of slowFor(name, cause)) {
    expect(span['tokenwait.cause']).toBe(cause);
    expect(span[`tokenwait.wait.${cause}`] / truth.seconds[cause]).toBeGreaterThan(0.65);
    expect(span[`tokenwait.wait.${cause}`] / truth.seconds[cause]).toBeLessThan(1.35);
    expect(span['tokenwait.evidence']).toMatch(/\d m?s of its [\d.]+ m?s wait.*\.$/);
    expect(span['tokenwait.cause_rule']).toMatch(/^[a-z_]+$/);
    expect(span['tokenwait.remedy']).toMatch(/--|Shorten|smaller inputs|nvidia-smi/);
    if (cause === 'blocked_by_prefill') expect(span['tokenwait.blocker.trace_id']).toBe(Object.keys(truth.blockers)[0]);
  }
});

test.each([
  ['changed', 'changed_prefix'],
  ['evicted', 'evicted_prefix'],
  ['other_replica', 'scattered_prefix'],
])('a cache miss is put down to "%s" in %s', (reason, name) => {
  for (const { span } of slowFor(name, 'cache_miss')) {
    expect(span).toMatchObject({ 'tokenwait.cause': 'cache_miss', 'tokenwait.prefix_cache.miss_reason': reason });
    expect(span['tokenwait.prefix_cache.missed_tokens']).toBeGreaterThan(6500);
    expect(span['tokenwait.prefix_cache.changed_message']).toBe(reason === 'changed' ? 0 : undefined);
  }
});

test('a request that waited for KV blocks blames no prefill, since it might have waited through that anyway', () => {
  const behindPrefills = slowFor('full_kv_cache', 'kv_pressure').filter(({ truth }) =>
    Object.values(truth.blockers).some((seconds) => seconds > 0.15 * truth.ttft),
  );
  expect(behindPrefills.length).toBeGreaterThan(0);
  for (const { span } of behindPrefills) expect(span['tokenwait.blocker.trace_id']).toBeUndefined();
});

test('under --stream-interval, neither a slowdown nor its first seconds are charged to blockers', () => {
  const slow = slowFor('throttled_interval', 'slow_engine');
  for (const { truth, span } of slow) {
    const blocker = span['tokenwait.blocker.trace_id'];
    if (blocker) expect(truth.blockers[blocker]).toBeGreaterThan(0.05 * truth.ttft);
  }
  for (const { truth, span } of slow.slice(-10))
    expect(span['tokenwait.wait.slow_engine'] / truth.seconds.slow_engine).toBeGreaterThan(0.85);
});

test('a throttled GPU is cited as evidence', () => {
  expect(slowFor('throttled', 'slow_engine').at(-1).span['tokenwait.evidence']).toContain('throttled (sw_thermal)');
});

test('estimates of queue and prefill are marked, and close to the truth', () => {
  for (const { truth, span } of slowFor('long_prompts_bare', 'blocked_by_prefill')) {
    expect(span['tokenwait.phase.source']).toBe('estimated');
    expect(Math.abs(span['tokenwait.phase.queue_wait'] - truth.queue_wait)).toBeLessThan(0.35);
    expect(Math.abs(span['tokenwait.phase.prefill'] - truth.prefill)).toBeLessThan(0.35);
  }
});

test('with async scheduling, an unstreamed request is given the very step of its first token', () => {
  const estimated = replay('production_bare').filter(({ span }) => span['tokenwait.ttft_estimated']);
  expect(estimated.length).toBeGreaterThan(20);
  expect(estimated.filter(({ truth, span }) => Math.abs(span['tokenwait.ttft'] - truth.ttft) > 0.1)).toEqual([]);
});

test.each([
  ['stalled_by_prefill', 'long_prompts', 0],
  ['preempted', 'preempting', 0],
  // The first two end within a second or so of the slowdown's start, before it has lasted.
  ['slow_engine', 'throttled', 2],
])('slow decoding is put down to %s in %s', (cause, name, tooEarly) => {
  const slow = replay(name)
    .filter(({ truth: { decode } }) => decode?.tokens_per_second < 18 && clearLeader(decode.seconds) === cause)
    .slice(tooEarly);
  expect(slow.length).toBeGreaterThanOrEqual(2);
  expect(slow.map(({ span }) => span['tokenwait.decode.cause'])).toEqual(slow.map(() => cause));
});

test('most verdicts have a confidence of 0.9, none of those is wrong, and a closer call has less', () => {
  const names = ['long_prompts', 'long_prompts_bare', 'impatient', 'full_kv_cache', 'throttled', 'huge_inputs'];
  const verdicts = names
    .flatMap((name) => replay(name))
    .filter(({ truth }) => truth.ttft > 0.55)
    .map(({ truth, span }) => {
      const { baseline: _, ...seconds } = truth.seconds;
      const [first, second = 0] = Object.values(seconds).sort((a, b) => b - a);
      const right = seconds[span['tokenwait.cause']] >= 0.8 * first;
      return { right, lead: (first - second) / truth.ttft, confidence: span['tokenwait.cause_confidence'] };
    })
    .sort((a, b) => a.lead - b.lead);
  const confident = verdicts.filter(({ confidence }) => confidence >= 0.9);
  expect(confident.length).toBeGreaterThan(verdicts.length / 2);
  expect(confident.filter(({ right }) => !right)).toEqual([]);
  expect(verdicts[0].confidence).toBeLessThan(verdicts.at(-1).confidence - 0.02);
});
