import { expect, onTestFinished, test } from 'vitest';
import { type EngineOptions, MODEL, startEngine } from './index.ts';

const WITH_USAGE = { stream: true, stream_options: { include_usage: true } };

async function start(options?: EngineOptions) {
  const engine = await startEngine(options);
  onTestFinished(engine.close);
  const chat = (fields: object, signal?: AbortSignal) =>
    fetch(`${engine.url}/v1/chat/completions`, {
      method: 'POST',
      headers: { 'x-request-id': 'abc' },
      body: JSON.stringify({
        model: MODEL,
        messages: [{ role: 'user', content: 'word '.repeat(39) }],
        max_tokens: 2,
        ...fields,
      }),
      signal,
    });
  return { ...engine, chat, get: async (path: string) => (await fetch(engine.url + path)).text() };
}

async function chunksOf(response: Response) {
  const events = (await response.text()).split('\n\n');
  expect(events.splice(-2)).toEqual(['data: [DONE]', '']);
  return events.map((event) => JSON.parse(event.slice('data: '.length)));
}

test('a stream opens with a role chunk and ends with the fingerprint, as in vLLM', async () => {
  const { chat } = await start();
  const response = await chat({ stream: true });
  const chunk = (delta: object, reason: string | null) => ({
    id: 'chatcmpl-abc',
    object: 'chat.completion.chunk',
    created: expect.any(Number),
    model: 'simulated',
    choices: [{ index: 0, delta, logprobs: null, finish_reason: reason }],
  });
  expect(response.headers.get('content-type')).toBe('text/event-stream; charset=utf-8');
  expect(await chunksOf(response)).toEqual([
    { ...chunk({ role: 'assistant', content: '' }, null), prompt_token_ids: null },
    chunk({ content: 'This' }, null),
    { ...chunk({ content: ' answer' }, 'length'), system_fingerprint: 'vllm-simulated' },
  ]);
});

test('the usage chunk brings cached tokens and timings, and takes the fingerprint', async () => {
  const { chat } = await start();
  await (await chat({})).text();
  const [finish, last] = (await chunksOf(await chat(WITH_USAGE))).slice(-2);
  expect(finish).not.toHaveProperty('system_fingerprint');
  expect(last).toMatchObject({
    choices: [],
    system_fingerprint: 'vllm-simulated',
    usage: { prompt_tokens: 40, completion_tokens: 2, total_tokens: 42, prompt_tokens_details: { cached_tokens: 32 } },
    metrics: {
      queue_time_ms: 0,
      time_to_first_token_ms: expect.any(Number),
      mean_itl_ms: last.metrics.generation_time_ms,
    },
  });
});

test('without timings, replies have no metrics and no cached count', async () => {
  const { chat } = await start({ timings: false });
  const last = (await chunksOf(await chat(WITH_USAGE))).at(-1);
  expect(last.usage).toEqual({ prompt_tokens: 40, completion_tokens: 2, total_tokens: 42 });
  expect(last).not.toHaveProperty('metrics');
  expect(await (await chat({ max_tokens: null })).json()).toMatchObject({
    choices: [
      { message: { content: 'This answer is simulated: no model ran, and no GPU was used.' }, finish_reason: 'stop' },
    ],
    usage: { completion_tokens: 12, prompt_tokens_details: null },
    metrics: null,
  });
});

test('a queued stream has its headers, shows in the gauges, and starts when the client ahead hangs up', async () => {
  const { chat, get } = await start({ slots: 1 });
  const ahead = new AbortController();
  await chat({ stream: true, max_tokens: 30_000 }, ahead.signal);
  const queued = await chat(WITH_USAGE);
  await expect
    .poll(() => get('/metrics'), { timeout: 20_000 })
    .toContain('vllm:num_requests_waiting{engine="0",model_name="simulated"} 1.0');
  ahead.abort();
  expect((await chunksOf(queued)).at(-1).metrics.queue_time_ms).toBeGreaterThan(0);
  expect(await get('/metrics/?name[]=x')).toContain(
    'vllm:kv_cache_usage_perc{engine="0",model_name="simulated"} 0.0\n',
  );
});

test.each([
  [{ model: 'other' }, 404],
  [{ messages: [] }, 400],
  [{ max_tokens: 0 }, 400],
  [{ max_tokens: 25 }, 400],
  [{ n: 2 }, 400],
  [{ stream_options: { include_usage: true } }, 400],
])("%j is refused with %i, in vLLM's error shape", async (fields, code) => {
  const { chat } = await start({ kvTokens: 64 });
  const response = await chat(fields);
  expect(response.status).toBe(code);
  expect(await response.json()).toMatchObject({ error: { code, param: null } });
});

test('it reports its health, model and cache size', async () => {
  const { url, get } = await start({ kvTokens: 4096 });
  expect((await fetch(`${url}/health`)).status).toBe(200);
  expect(JSON.parse(await get('/v1/models')).data).toMatchObject([{ id: 'simulated', max_model_len: 4096 }]);
  expect(await get('/metrics')).toContain('kv_cache_size_tokens="4096",num_gpu_blocks="256"} 1.0');
});

test('a slowdown shows on the GPU as a lower clock and thermal throttling', async () => {
  const { gpuMetricsUrl, setSlowdown } = await start();
  const clock = async () =>
    [...(await (await fetch(gpuMetricsUrl)).text()).matchAll(/^DCGM_FI_DEV_\w*CLOCK\w*\{.*\} (\d+)$/gm)].map((match) =>
      Number(match[1]),
    );
  expect(await clock()).toEqual([1800, 0x1]);
  setSlowdown(3);
  expect(await clock()).toEqual([600, 0x20]);
});

test('limits under which nothing could run are refused at the start', async () => {
  await expect(startEngine({ slots: 0 })).rejects.toThrow('slots must be a whole number of at least 1, not 0.');
});
