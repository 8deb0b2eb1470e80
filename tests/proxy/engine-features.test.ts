// What the proxy and the library read of a request and its server, for the verdicts on skipped requests and for `diff`.
import { describe, expect, test } from 'vitest';
import { call, STREAM } from '../kit/client.ts';
import { setUp } from '../kit/proxy.ts';
import { DONE, data, finish, text } from '../kit/replies.ts';
import { streams } from '../kit/servers.ts';
import { startClient } from '../library/harness.ts';

const PAGE = `vllm:num_requests_running{engine="0",model_name="m"} 0
vllm:cache_config_info{block_size="64",engine="0",kv_offloading_size="None"} 1
vllm:lora_requests_info{max_lora="2",running_lora_adapters="",waiting_lora_adapters=""} 1
`;
const LAST = {
  choices: [],
  usage: { prompt_tokens: 9, completion_tokens: 6 },
  metrics: { speculative_decoding: { mean_acceptance_length: 2.5 } },
  system_fingerprint: 'vllm-0.35.0-1a2b3c4d',
};
const ANSWER = streams(text('Hi'), finish(), data(LAST), DONE);
const schema = (name) => ({ response_format: { type: 'json_schema', json_schema: { name, schema: {} } } });

/** Each gives a mock, a function that sends a request, and one that returns the spans and the records. */
const OBSERVERS = {
  async proxy() {
    const finished = [];
    const { vllm, proxy } = await setUp(ANSWER, { telemetry: { onRequest: (each) => finished.push(each) } });
    const send = (body, headers) => call(proxy.url, body, { headers }).reply;
    return { vllm, send, spans: proxy.traces, finished };
  },
  async library() {
    const { vllm, post, requests, finished } = await startClient(ANSWER);
    const send = async (body, headers) => (await post({ body: JSON.stringify(body), headers })).text();
    return { vllm, send, spans: requests, finished: finished.items };
  },
};

describe.each(Object.entries(OBSERVERS))('the %s', (_, start) => {
  async function observe(...requests) {
    const { vllm, send, spans, finished } = await start();
    await vllm.showMetrics(PAGE);
    for (const [body, headers] of requests) await send({ ...STREAM, ...body }, headers);
    return { spans: await spans(), records: finished.map(({ report }) => report.record) };
  }

  test("puts vLLM's settings and acceptance length on the span", async () => {
    expect((await observe([{}])).spans[0].attributes).toMatchObject({
      'tokenwait.replica_config': 'system_fingerprint=vllm-0.35.0-1a2b3c4d block_size=64 max_loras=2',
      'tokenwait.speculation.acceptance_length': 2.5,
    });
  });

  test('tells schemas apart without keeping them, and reads the priority as vLLM does', async () => {
    const { records } = await observe(
      [{ ...schema('secret'), priority: 5 }],
      [{ ...schema('secret'), priority: 5 }, { 'x-vllm-priority': '-1' }],
      [schema('other')],
      [{ response_format: { type: 'text' } }],
    );
    const [first, same, other, none] = records.map(({ grammar }) => grammar);
    expect([same === first, other === first, none]).toEqual([true, false, undefined]);
    expect(JSON.stringify(records)).not.toContain('secret');
    expect(records.map(({ priority }) => priority)).toEqual([5, -1, undefined, undefined]);
  });

  test('takes another model for an adapter, until the base model has answered for it', async () => {
    const { records } = await observe([{ model: 'm' }], [{ model: 'alias' }], [{ model: 'alias' }]);
    expect(records.map(({ adapter }) => adapter)).toEqual([undefined, 'alias', undefined]);
  });
});
