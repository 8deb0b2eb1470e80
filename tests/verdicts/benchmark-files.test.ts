// Result files of `vllm bench serve --save-detailed`, replayed. These are made up, in shapes that real GPUs give.
import { describe, expect, test } from 'vitest';
import { replayBenchmark } from '../kit/benchmark-file.ts';
import { CARDS, chats, shareWith, simulate, track } from '../kit/virtual-engine.ts';

const [CAUSE, DECODE_CAUSE] = ['tokenwait.cause', 'tokenwait.decode.cause'];
const many = (count, call) => Array.from({ length: count }, (_, index) => call(index));

/** Each request has `at`, `tokens`, and the `times` of its chunks. */
function fileOf(requests) {
  return {
    backend: 'openai',
    model_id: 'model',
    start_times: requests.map(({ at }) => at),
    ttfts: requests.map(({ at, times }) => times[0] - at),
    itls: requests.map(({ times }) => times.slice(1).map((time, index) => time - times[index])),
    input_lens: requests.map(({ tokens }) => tokens),
    output_lens: requests.map(({ times }) => times.length),
  };
}

function simulatedFile(card, calls, options = {}) {
  const run = simulate(card, calls, options);
  const times = new Map(run.calls.map(({ name }) => [`${name}-s`, []]));
  for (const [at, event] of run.timed) if (event.type === 'output') times.get(event.key).push(at);
  return fileOf(run.calls.map((call) => ({ ...call, times: times.get(`${call.name}-s`) })));
}

const spansOf = (file, options) => [...track(replayBenchmark(file, options)).spans.values()];
const card = { ...CARDS['a fast card with large batches'], step: 0.02, perToken: 0.0001 };

describe.each([true, false])('with gauges: %s', (gauges) => {
  test.each([1, 2, 3])('chunks that catch up after pauses in delivery make no slow engine (seed %i)', (seed) => {
    const saturated = { ...card, step: 0.035, perSequence: 0.0003, limits: { ...card.limits, tokenBudget: 512 } };
    const file = simulatedFile(saturated, chats(0, 12, 12, { output: 120 }));
    const spans = spansOf(file, { gauges, seed, jitter: 0.004, pauses: { every: 1, seconds: 0.4 } });
    expect(spans.filter((span) => span['tokenwait.wait.slow_engine'] || span[DECODE_CAUSE] === 'slow_engine')).toEqual(
      [],
    );
  });

  test('a start under long prompts does not take their prefill steps for usual', () => {
    const large = { ...card, perToken: 0.00005, limits: { slots: 8, kvTokens: 600_000, tokenBudget: 8192 } };
    const file = simulatedFile(
      large,
      many(4, (index) => ({ at: index * 0.01, tokens: 100_000, output: 100 })),
    );
    const last = spansOf(file, { gauges }).find(({ report }) => report.record.startedAt > 0.025);
    expect(last[CAUSE]).toBe('blocked_by_prefill');
    expect(last['tokenwait.wait.baseline'] / last['tokenwait.ttft']).toBeLessThan(0.05);
  });

  test('a decode that stands still while prefills run in steps of their own is stalled by them', () => {
    const decodeSteps = many(40, (index) => 20.6 + index * 0.04);
    const requests = many(40, (index) => ({
      at: index * 0.4,
      tokens: 4000,
      times: [0.5 + index * 0.5, ...decodeSteps],
    }));
    const stalled = spansOf(fileOf(requests), { gauges }).filter(({ report }) => report.record.firstTokenAt < 18);
    expect(shareWith(stalled, DECODE_CAUSE, 'stalled_by_prefill')).toBe(1);
  });

  test('weights that are fetched from the host in each step are a slow engine, through jitter and pauses', () => {
    const waves = [0, 2, 4, 8].flatMap((at) => many(8, (index) => ({ at: at + index * 0.01, tokens: 50, output: 50 })));
    const file = simulatedFile(card, waves, { addedSeconds: (at) => (at > 7 ? 11 * card.step : 0) });
    const spans = spansOf(file, { gauges, jitter: 0.003, pauses: { every: 2, seconds: 0.15 } });
    expect(
      shareWith(
        spans.filter(({ report }) => report.record.startedAt > 7),
        DECODE_CAUSE,
        'slow_engine',
      ),
    ).toBe(1);
  });
});

test('a start beside long prompts that the proxy never saw is corrected by the first faster steps', () => {
  const run = simulate({ ...card, limits: { ...card.limits, tokenBudget: 2048 } }, [
    { name: 'early', at: 0, tokens: 50, output: 100 },
    { at: 0.01, tokens: 30_000, output: 5, unseen: true },
  ]);
  expect(track(run).spans.get('early')[DECODE_CAUSE]).toBe('stalled_by_prefill');
});
