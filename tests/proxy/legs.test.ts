import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ASK, call, STREAM } from '../kit/client.ts';
import { run, runProxy } from '../kit/command.ts';
import { setUp } from '../kit/proxy.ts';
import { METRICS, replyOf, streamOf } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { HELLO, mockVllm, replies, streams } from '../kit/servers.ts';

test('explain shows the spans of a prefill and a decode proxy as one request, though no trace joins them', async () => {
  const folder = scratch();
  const proxyBefore = async (name, answer) =>
    runProxy(['--upstream', (await mockVllm(answer)).url, '--replica', name, '--record', join(folder, name)]);
  const [prefill, decode] = await Promise.all([
    proxyBefore('p', replies({ ...replyOf('chat', 1, METRICS), id: 'chatcmpl-a' }, 200, 100)),
    proxyBefore('d', streams(20, ...streamOf('chat', ['Hel', 'lo'], METRICS))),
  ]);
  await call(prefill.url, { ...ASK, max_tokens: 1, kv_transfer_params: { do_remote_decode: true } }).reply;
  const transfer = { do_remote_prefill: true, remote_request_id: 'chatcmpl-a-0123abcd' };
  await call(decode.url, { ...STREAM, kv_transfer_params: transfer }).reply;
  await Promise.all([prefill.stop(), decode.stop()]);

  const explain = async (...args) => {
    const { stdout, exitCode } = run(['explain', ...args]);
    expect(await exitCode).toBe(0);
    return stdout.items.join('\n');
  };
  const files = [join(folder, 'p'), join(folder, 'd')];
  const [json, trace, alone] = await Promise.all([
    explain(...files, '--replica', 'p', '--json'),
    explain(...files, '--trace', 'reply-1'),
    explain(files[1]),
  ]);
  expect(JSON.parse(json).requests).toBe(1);
  expect(JSON.parse(json).ttft.p50).toBeGreaterThan(0.12);
  expect(trace).toContain('the prefill leg on p, the decode leg on d');
  expect(trace).toMatch(/prefill engine\n +router .*\n.*decode engine/);
  expect(alone).toMatch(/only\s+one\s+leg/);
});

test("vLLM's router is known by the id that it gives, and the log says where the proxy belongs", async () => {
  const id = 'chatcmpl-___prefill_addr_10.0.0.1:8000___decode_addr_10.0.0.2:8000_1';
  const { proxy } = await setUp(streams(...HELLO.map((event) => event.replace('reply-1', id))));
  await proxy.call(STREAM).reply;
  expect((await proxy.trace()).attributes['tokenwait.leg']).toBe('both');
  expect(proxy.log.items).toContainEqual(expect.stringContaining('Run a proxy before each engine'));
});
