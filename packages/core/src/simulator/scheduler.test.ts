import { expect, test } from 'vitest';
import { type Job, type Limits, Scheduler, type Sequence } from './scheduler.ts';

const scheduler = (limits: Partial<Limits>) =>
  new Scheduler({ slots: 4, kvTokens: 1024, tokenBudget: 512, blockTokens: 16, ...limits });
/** Prompts of one word begin alike. */
const prompt = (word: string, promptTokens: number, outputTokens = 1): Job => ({
  promptTokens,
  outputTokens,
  prefixes: Array.from({ length: promptTokens >> 4 }, (_, block) => ({ key: word + block, endToken: 16 * block + 16 })),
});

/** Runs to the end, and returns the tokens that each sequence computed in each step. */
function drain(engine: Scheduler, jobs: Job[]): number[][] {
  const sequences = jobs.map((job) => engine.add(job));
  const steps: number[][] = [];
  for (let now = 0; ; now++) {
    const before = sequences.map(({ state, computed }) => (state === 'running' ? computed : 0));
    if (!engine.startStep(now)) return steps;
    const tokensOf = ({ state, computed }: Sequence, index: number) => state === 'running' && computed - before[index];
    steps.push(sequences.map(tokensOf).filter(Boolean));
    engine.finishStep(now + 1);
  }
}

function cachedTokens(engine: Scheduler, job: Job): number {
  const sequence = engine.add(job);
  drain(engine, []);
  return sequence.cachedTokens;
}

test('a long prompt is prefilled in chunks, beside running decodes and ahead of later prompts', () => {
  const engine = scheduler({ tokenBudget: 100 });
  const jobs = [prompt('a', 10, 4), prompt('b', 250), prompt('c', 20)];
  expect(drain(engine, jobs)).toEqual([[10, 90], [1, 99], [1, 61, 20], [1]]);
});

test('a request waits for a slot', () => {
  const engine = scheduler({ slots: 2 });
  const jobs = [prompt('a', 5, 2), prompt('b', 6, 3), prompt('c', 7)];
  expect(drain(engine, jobs)).toEqual([
    [5, 6],
    [1, 1],
    [1, 7],
  ]);
});

test('a request waits until its whole prompt fits, with the cache half empty', () => {
  const engine = scheduler({ kvTokens: 128 });
  const jobs = [prompt('a', 60, 2), prompt('b', 70)];
  expect(drain(engine, jobs)).toEqual([[60], [1], [70]]);
});

test('when the cache runs out, the newest request is preempted, recomputed and finished', () => {
  const engine = scheduler({ kvTokens: 32 });
  const jobs = [prompt('a', 15, 4), prompt('b', 10, 4)];
  expect(drain(engine, jobs)).toEqual([[15, 10], [1, 1], [1], [1], [12], [1]]);
  expect(engine.stats).toEqual({ running: 0, waiting: 0, kvCacheUsage: 0, preemptions: 1, generatedTokens: 8 });
});

test('a prefix is reused in whole blocks, up to its first change', () => {
  const engine = scheduler({});
  const first = prompt('a', 64);
  expect(cachedTokens(engine, first)).toBe(0);
  expect(cachedTokens(engine, prompt('a', 70))).toBe(64);
  expect(cachedTokens(engine, first)).toBe(48);
  expect(cachedTokens(engine, { ...first, prefixes: first.prefixes.with(1, { key: 'x', endToken: 32 }) })).toBe(16);
});

test('the prefix that was used longest ago is evicted first, from its tail', () => {
  const engine = scheduler({ kvTokens: 6 * 16 });
  const cached = [...'abacab'].map((word) => cachedTokens(engine, prompt(word, 33)));
  expect(cached).toEqual([0, 0, 32, 0, 32, 16]);
});

test('two requests that prefill one prefix side by side each hold a copy of what the other had not cached', () => {
  const engine = scheduler({ prefillThreshold: 32 });
  const job = { promptTokens: 16 * 9, outputTokens: 5, prefixes: [{ key: 'system', endToken: 16 * 8 }] };
  const [, second] = [engine.add(job), engine.add(job)];
  for (let now = 0; now < 4; now++) {
    engine.startStep(now);
    engine.finishStep(now + 1);
  }
  expect(second.cachedTokens).toBe(32);
  // The first has 8 blocks by now. The second has 9, of which it shares 2.
  expect(engine.stats.kvCacheUsage).toBe((8 + 9 - 2) / 64);
});

test('a request that is aborted in mid-step gets no token and frees its blocks', () => {
  const engine = scheduler({});
  const sequence = engine.add(prompt('a', 100, 5));
  engine.startStep(0);
  engine.remove(sequence);
  expect(engine.finishStep(1)).toEqual([]);
  expect(engine.stats).toMatchObject({ running: 0, kvCacheUsage: 0, generatedTokens: 0 });
});

test('the threshold lets a short prompt pass a long one, and is lifted for a lone request', () => {
  const engine = scheduler({ tokenBudget: 100, prefillThreshold: 30 });
  expect(drain(engine, [prompt('a', 200), prompt('b', 20, 2)])).toEqual([[30, 20], [30, 1], [100], [40]]);
});

test.each([
  [false, 2],
  [true, 3],
])(
  'with async scheduling %s, an arrival during the first step has its token after step %i',
  (asyncScheduling, step) => {
    const engine = scheduler({ asyncScheduling });
    engine.add(prompt('a', 10, 5));
    engine.startStep(0);
    const late = engine.add(prompt('b', 10));
    engine.finishStep(1);
    for (let now = 1; engine.startStep(now); now++) engine.finishStep(now + 1);
    expect(late.firstTokenAt).toBe(step);
  },
);
