import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import { generateText } from 'ai';
import { expect, test } from 'vitest';
import { STREAM } from '../kit/client.ts';
import { mockCollector } from '../kit/command.ts';
import { ROOT, textOf } from '../kit/manual.ts';
import { isRequest } from '../kit/proxy.ts';
import { METRICS, PATHS, replyOf } from '../kit/replies.ts';
import { HELLO, mockVllm, replies, streams } from '../kit/servers.ts';
import { startClient } from './harness.ts';

test("the manual's first example uses NodeSDK, and exports each span once", { timeout: 60_000 }, async () => {
  const [vllm, collector] = [await mockVllm(replies(replyOf('chat', 2, METRICS), 200, 40)), await mockCollector()];
  const [, example = ''] = /```js\n(.*?)```/s.exec(textOf('docs/library.md')) ?? [];
  expect(example).toContain('new NodeSDK(');
  const use = `await client.chat.completions.create({ model: 'm', messages: [] }); await tokenwait.shutdown();`;
  const program = example.replaceAll('http://127.0.0.1:8000', vllm.url) + use;
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url };
  await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', program], { cwd: ROOT, env });
  const requests = collector.spans.items.filter(isRequest);
  expect(requests).toMatchObject([
    { attributes: { 'tokenwait.outcome': 'ok' }, resource: { attributes: { 'service.name': 'my-app' } } },
  ]);
  expect(collector.spans.items.filter(({ name }) => name === 'ingress')).toHaveLength(1);
  expect((await vllm.requests.next()).request.headers.traceparent).toContain(requests[0].spanContext().spanId);
});

test('inference calls that match no replica are pointed out, once for each address', async () => {
  const statuses: string[] = [];
  const { vllm, fetch, requests } = await startClient(streams(...HELLO), {
    onStatus: (_, { ok, message }) => ok || (/replica/.test(message) && statuses.push(message)),
  });
  const [misspelt, other] = [vllm.url.replace('127.0.0.1', 'localhost'), (await mockVllm(replies({}))).url];
  const urls = [misspelt + PATHS.chat, misspelt + PATHS.chat, `${other}/upload`];
  for (const url of urls) await (await fetch(url, { method: 'POST', body: JSON.stringify(STREAM) })).text();
  expect(await requests()).toEqual([]);
  expect(statuses).toEqual([expect.stringMatching(`calls to ${misspelt} matched no replica.*Replicas: ${vllm.url}/$`)]);
});

test("a caller's random flag goes upstream", async () => {
  const { vllm, post } = await startClient(streams(...HELLO));
  await (await post({ headers: { traceparent: `00-${'ab'.repeat(16)}-${'cd'.repeat(8)}-03` } })).text();
  expect((await vllm.requests.next()).request.headers.traceparent).toMatch(/^00-(ab){16}-\w{16}-03$/);
});

test('under the AI SDK, the spans that the manual says to sum count each token once', async () => {
  const reply = replyOf('chat', 2);
  const { vllm, fetch, tracer, spans, requests } = await startClient(replies(reply));
  const model = createOpenAICompatible({ name: 'vllm', baseURL: `${vllm.url}/v1`, fetch })('m');
  const { usage } = await generateText({ model, prompt: 'Hi', experimental_telemetry: { isEnabled: true, tracer } });
  await requests();
  const [, marker = ''] = /Sum only the spans that have `(.*?)`/.exec(textOf('docs/library.md')) ?? [];
  const counted = spans.items.map(({ attributes }) => attributes).filter((each) => 'gen_ai.usage.input_tokens' in each);
  expect(counted).toHaveLength(2);
  expect(counted.filter((each) => marker in each)).toMatchObject([{ 'gen_ai.usage.input_tokens': usage.inputTokens }]);
});
