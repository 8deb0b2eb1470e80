// The result files of load generators. They are made up, with the keys that each tool's source gives them.
import { summarize } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { finished } from '../kit/command.ts';
import { many, START } from '../kit/rows.ts';
import { read, saved } from '../kit/spans.ts';
import { CARDS, chats, simulate } from '../kit/virtual-engine.ts';

const CARD = CARDS['a slow card with a small budget'];
const EPOCH = START / 1000;

/** Each request has `at`, its prompt's `tokens` and the `times` of its chunks. It may have a `status` or be a `warmUp`. */
function played(calls, card = CARD, options = {}) {
  const run = simulate(card, calls, options);
  const times = new Map(run.calls.map(({ name }) => [`${name}-s`, []]));
  for (const [at, event] of run.timed) if (event.type === 'output') times.get(event.key).push(at);
  return run.calls.map(({ name, at, tokens }) => ({ at, tokens, times: times.get(`${name}-s`) }));
}
const gapsOf = (times) => times.slice(1).map((time, index) => time - times[index]);

const vllmBench = (requests) =>
  JSON.stringify({
    date: '20250106-120500',
    model_id: 'small',
    start_times: requests.map(({ at }) => 5000 + at),
    ttfts: requests.map(({ at, times }) => (times[0] ?? at) - at),
    itls: requests.map(({ times }) => gapsOf(times)),
    input_lens: requests.map(({ tokens }) => tokens),
    output_lens: requests.map(({ times }) => times.length),
    errors: requests.map(({ status }) => ({ 429: 'Too Many Requests', 500: 'Internal Server Error' })[status] ?? ''),
  });

function aiperf(requests) {
  const ms = (value) => ({ value, unit: 'ms' });
  const records = requests.map(({ at, tokens, times, status, warmUp }, index) => ({
    metadata: {
      x_request_id: `r${index}`,
      request_start_ns: (EPOCH + at) * 1e9,
      request_end_ns: (EPOCH + (times.at(-1) ?? at + 0.01)) * 1e9,
      benchmark_phase: warmUp ? 'warmup' : 'profiling',
    },
    metrics: status
      ? {}
      : {
          time_to_first_token: ms((times[0] - at) * 1000),
          inter_chunk_latency: ms(gapsOf(times).map((gap) => gap * 1000)),
          input_sequence_length: { value: tokens, unit: 'tokens' },
          output_sequence_length: { value: times.length, unit: 'tokens' },
        },
    error: status ? { code: status, message: 'No.' } : null,
  }));
  return records.map((record) => JSON.stringify(record)).join('\n');
}

function guidellm(requests, { old = false, totals = {} } = {}) {
  const statsOf = ({ at, tokens, times, status }, index) => {
    const [start, first, last] = [at, times[0], times.at(-1)].map((time) => (time === undefined ? null : EPOCH + time));
    const end = last ?? start + 0.01;
    const error = status && `HTTPStatusError("Server error '${status} No' for url")`;
    const timings = {
      request_start: start,
      first_token_iteration: first,
      last_token_iteration: last,
      request_end: end,
    };
    const flat = { start_time: start, first_token_time: first, last_token_time: last, end_time: end, error };
    const counts = { prompt_tokens: tokens, output_tokens: times.length };
    return { request_id: `r${index}`, ...counts, ...(old ? flat : { info: { timings, error } }) };
  };
  const all = requests.map(statsOf);
  const benchmark = {
    metrics: { request_totals: totals },
    start_time: EPOCH + requests.find(({ warmUp }) => !warmUp).at,
    requests: {
      successful: all.filter((_, index) => !requests[index].status),
      errored: all.filter((_, index) => requests[index].status),
      incomplete: [{ info: { status: 'cancelled', timings: { request_start: null, resolve_end: EPOCH } } }],
    },
  };
  return JSON.stringify({ metadata: { version: 2 }, benchmarks: [benchmark] });
}

const FEW = [
  { at: 0, tokens: 10, times: [0.25, 0.5, 0.75] },
  { at: 1, tokens: 20, times: [], status: 429 },
  { at: 2, tokens: 30, times: [], status: 500 },
];
const BEHIND_A_LONG_PROMPT = played([...chats(0, 20, 2), { at: 10, tokens: 12_000, output: 5 }]);
const burst = (count, tokens) =>
  many(count, (index) => ({ at: 5 + index / 20, tokens, output: 60 + ((index * 37) % 90) }));
const WAITING_FOR_SLOTS = played([...chats(0, 3, 1), ...burst(48, 100)]);
/** Short answers end in most steps, so that the slots are seldom all decoding. */
const CHURNING = played(many(60, (index) => ({ at: index / 200, tokens: 20, output: 10 + ((index * 7) % 20) })));
const WAITING_FOR_BLOCKS = played(
  [...chats(0, 3, 1), ...burst(30, 0).map((call, index) => ({ ...call, tokens: 100 + ((index * 131) % 500) }))],
  { ...CARD, limits: { ...CARD.limits, slots: 64, kvTokens: 2500 } },
);
const summaryOf = async (file, options = {}) => summarize((await read(file, options)).rows);

describe.each([
  ['vllm bench serve', vllmBench],
  ['AIPerf', aiperf],
  ['GuideLLM', guidellm],
  ['GuideLLM 0.3', (requests) => guidellm(requests, { old: true })],
])('a file of %s', (_, fileOf) => {
  test('gives its own times, counts and failures, and no gauge', async () => {
    const { rows, coverage } = await read(fileOf(FEW));
    const near = (value) => expect.closeTo(value, 5);
    const [answered, ...failed] = rows.toSorted((a, b) => a.startMs - b.startMs);
    expect(answered).toMatchObject({
      outcome: 'ok',
      ttft: near(0.25),
      itl: near(0.25),
      duration: near(0.75),
      inputTokens: 10,
    });
    expect(answered.running).toBeUndefined();
    expect(failed.map(({ outcome, ttft }) => [outcome, ttft])).toEqual([
      ['rejected', undefined],
      ['upstream_error', undefined],
    ]);
    expect(coverage.complete).toBe(true);
  });

  test('names the long prompt that held the others up, against the target that is given', async () => {
    const file = fileOf(BEHIND_A_LONG_PROMPT);
    const summary = await summaryOf(file);
    expect([summary.cause, summary.blockers[0].inputTokens]).toEqual(['blocked_by_prefill', 12_000]);
    expect((await summaryOf(file, { targets: { ttftTarget: 60 } })).cause).toBe('none');
  });

  test('shows full slots, and does not take a full KV cache for them or for a prefill', async () => {
    expect((await summaryOf(fileOf(WAITING_FOR_SLOTS))).cause).toBe('queue_saturation');
    expect((await summaryOf(fileOf(CHURNING))).cause).toBe('queue_saturation');
    expect((await summaryOf(fileOf(WAITING_FOR_BLOCKS))).cause).toBe('unexplained');
  });

  test('is incomplete where a request has impossible times', async () => {
    const { rows, coverage } = await read(fileOf([FEW[0], { at: 5, tokens: 10, times: [4, 3] }]));
    expect([rows.length, coverage.complete]).toEqual([1, false]);
  });
});

test.each([aiperf, guidellm])('a warm-up is in no figure: %o', async (fileOf) => {
  const cold = { at: -20, tokens: 10, times: [-10, -9], warmUp: true };
  expect(await summaryOf(fileOf([cold, FEW[0]]))).toMatchObject({ requests: 1, counts: { slow: 0 } });
});

test('an end that the client reads late does not hide the full slots', async () => {
  const late = structuredClone(WAITING_FOR_SLOTS);
  const { times } = late[10];
  times[times.length - 1] += 0.15;
  expect((await summaryOf(guidellm(late))).cause).toBe('queue_saturation');
});

test("a sample of GuideLLM's requests is weighted, and gets no cause", async () => {
  const totals = { successful: 10 * BEHIND_A_LONG_PROMPT.length };
  expect(await summaryOf(guidellm(BEHIND_A_LONG_PROMPT, { totals }))).toMatchObject({
    requests: totals.successful,
    cause: 'unexplained',
    blockers: [],
  });
});

test('a run ends at the date of its file, and is read though it is larger than any span', async () => {
  const file = JSON.stringify({ ...JSON.parse(vllmBench([FEW[0]])), generated_texts: ['x'.repeat(33 * 2 ** 20)] });
  const [{ startMs, duration }] = (await read(file)).rows;
  expect(startMs + duration * 1000).toBeCloseTo(Date.parse('2025-01-06T12:05:00'));
});

test.each([
  ['--save-detailed', { completed: 10, total_output_tokens: 100, mean_ttft_ms: 5 }],
  ['no start_times', { ttfts: [0.1], itls: [[0.1]] }],
  ['its itls is not a list with one entry for each request', { start_times: [1], ttfts: [0.1], itls: [] }],
  ['--export-level records', { request_latency: { unit: 'ms', avg: 5 } }],
  ['without --sample-requests', { benchmarks: [{ metrics: {}, requests: { successful: [] } }] }],
])('a file without its requests is refused: %s', (words, file) =>
  expect(read(JSON.stringify(file, undefined, 2))).rejects.toThrow(words),
);

test('the gate compares two benchmarks', async () => {
  const runOf = (factor) => saved(vllmBench(played(chats(0, 20, 2), CARD, { slowdown: () => factor })));
  const { code, out } = await finished(['diff', runOf(1), runOf(2), '--fail-on-regression']);
  expect([code, out]).toEqual([1, expect.stringMatching(/^P50 ITL rose/)]);
});
