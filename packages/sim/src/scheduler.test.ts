import { expect, test } from 'vitest';
import { type Limits, type Prompt, Scheduler } from './scheduler.ts';

const scheduler = (limits: Partial<Limits>) => new Scheduler({ slots: 4, kvTokens: 1024, tokenBudget: 512, ...limits });
const prompt = (word: string, length: number, outputTokens = 1): Prompt => ({
  tokens: Array(length).fill(word),
  outputTokens,
});

/** Runs to the end, and returns the tokens that each sequence computed in each step. */
function drain(engine: Scheduler): number[][] {
  const steps: number[][] = [];
  for (let batch = engine.plan(); batch.length > 0; batch = engine.plan()) {
    steps.push(batch.map((work) => work.tokens));
    engine.complete(batch);
  }
  return steps;
}

function cachedTokens(engine: Scheduler, request: Prompt): number | undefined {
  const sequence = engine.add(request);
  drain(engine);
  return sequence.cachedTokens;
}

test('a long prompt is prefilled in chunks, beside running decodes and ahead of later prompts', () => {
  const engine = scheduler({ tokenBudget: 100 });
  for (const request of [prompt('a', 10, 4), prompt('b', 250), prompt('c', 20)]) engine.add(request);
  expect(drain(engine)).toEqual([[10, 90], [1, 99], [1, 61, 20], [1]]);
});

test('a request waits for a slot', () => {
  const engine = scheduler({ slots: 2 });
  for (const request of [prompt('a', 5, 2), prompt('b', 6, 3), prompt('c', 7)]) engine.add(request);
  expect(drain(engine)).toEqual([
    [5, 6],
    [1, 1],
    [1, 7],
  ]);
});

test('a request waits until its whole prompt fits, with the cache half empty', () => {
  const engine = scheduler({ kvTokens: 128 });
  for (const request of [prompt('a', 60, 2), prompt('b', 70)]) engine.add(request);
  expect(drain(engine)).toEqual([[60], [1], [70]]);
});

test('when the cache runs out, the newest request is preempted, recomputed and finished', () => {
  const engine = scheduler({ kvTokens: 32 });
  for (const request of [prompt('a', 15, 4), prompt('b', 10, 4)]) engine.add(request);
  expect(drain(engine)).toEqual([[15, 10], [1, 1], [1], [1], [12], [1]]);
  expect(engine.stats).toEqual({ running: 0, waiting: 0, kvCacheUsage: 0, preemptions: 1, generatedTokens: 8 });
});

test('a prefix is reused in whole blocks, up to its first change and within its salt', () => {
  const engine = scheduler({});
  const first = prompt('a', 64);
  expect(cachedTokens(engine, first)).toBe(0);
  expect(cachedTokens(engine, prompt('a', 70))).toBe(64);
  expect(cachedTokens(engine, first)).toBe(48);
  expect(cachedTokens(engine, { ...first, tokens: first.tokens.with(20, 'x') })).toBe(16);
  expect(cachedTokens(engine, { ...first, cacheSalt: 'other' })).toBe(0);
});

test('the prefix that was used longest ago is evicted first', () => {
  const engine = scheduler({ kvTokens: 6 * 16 });
  const cached = [...'abacab'].map((word) => cachedTokens(engine, prompt(word, 33)));
  expect(cached).toEqual([0, 0, 32, 0, 32, 0]);
});

test('a request that is aborted in mid-step gets no token and frees its blocks', () => {
  const engine = scheduler({});
  const sequence = engine.add(prompt('a', 100, 5));
  const batch = engine.plan();
  engine.remove(sequence);
  expect(engine.complete(batch)).toEqual([]);
  expect(engine.stats).toMatchObject({ running: 0, kvCacheUsage: 0, generatedTokens: 0 });
});
