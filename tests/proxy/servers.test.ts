// What stands behind the proxy. Each mock has the shapes that its server's source writes; none of those servers is run.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { text as textOf } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test } from 'vitest';
import { ASK, call, STREAM } from '../kit/client.ts';
import { finished, runProxy } from '../kit/command.ts';
import { elapse } from '../kit/inbox.ts';
import { isRequest, proxyTo, roundTrip, setUp } from '../kit/proxy.ts';
import { choice, DONE, data, finish, named, PATHS, replyOf, SSE, text, usage, VLLM_ROLE } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { HELLO, listen, mockVllm, replies, streams } from '../kit/servers.ts';
import { startApp } from '../library/harness.ts';

const COUNTS = { prompt_tokens: 9, completion_tokens: 1 };
const TOKENS = 'gen_ai.usage.output_tokens';
const ownedBy = (owner) => ({ '/v1/models': { data: [{ id: 'm', owned_by: owner }] } });
const last = (more) => data({ choices: [{ delta: {}, finish_reason: 'stop' }], ...more });
const plain = (asked) => text('a') + finish() + (asked ? usage(1) : '');
const onEveryEvent = (asked) =>
  asked
    ? data({ choices: [{ delta: { content: 'a' } }], usage: COUNTS }) + last({ usage: COUNTS }) + usage(1)
    : plain();

const VLLM = { pages: { '/version': { version: '0.35.0' } }, stream: (asked) => VLLM_ROLE + plain(asked) };
const LLAMA = {
  pages: ownedBy('llamacpp'),
  stream: (asked) =>
    text('a') + (asked ? last() + data({ choices: [], usage: COUNTS, timings: {} }) : last({ timings: {} })),
};
const LITELLM = {
  pages: {},
  stream: (asked) => plain() + (asked ? data({ choices: [{ delta: {} }], usage: COUNTS }) : ''),
};
const OTHERS = {
  'llama.cpp': LLAMA,
  'vLLM 0.5.4': { pages: { '/version': { version: '0.5.4' }, ...ownedBy('vllm') }, stream: onEveryEvent },
  'TensorRT-LLM': { pages: { '/version': { version: '1.1.0' }, ...ownedBy('tensorrt_llm') }, stream: onEveryEvent },
  'SGLang, set to send usage unasked': { pages: ownedBy('sglang'), stream: () => plain(true) },
  'LiteLLM, which shows nothing without a key': LITELLM,
  Dynamo: { pages: ownedBy('nvidia'), stream: (asked) => (asked ? last({ usage: null }) + usage(1) : last()) },
};

/** `asked` says of each request whether it asked for usage. A page that is `null` is never answered. */
function serverOf({ pages, stream }) {
  const asked = [];
  const server = http.createServer(async (request, response) => {
    if (request.method === 'POST') {
      asked.push((await textOf(request)).includes('include_usage'));
      const events = stream(asked.at(-1));
      return events && response.writeHead(200, SSE).end(events + DONE);
    }
    const page = pages[request.url];
    if (page === null) return;
    response.writeHead(page ? 200 : 404).end(typeof page === 'string' ? page : JSON.stringify(page));
  });
  return { server, asked };
}

/** Sends at once, before anything could have been learned, and returns the replies and each span's count of tokens. */
const WAYS = {
  async proxy(url, times) {
    const proxy = await proxyTo([url]);
    const texts = [];
    while (texts.length < times) texts.push((await proxy.call(STREAM).reply).text);
    return { texts, tokens: (await proxy.traces()).map(({ attributes }) => attributes[TOKENS]) };
  },
  async library(url, times) {
    const { tokenwait, tracer, requests } = startApp();
    tokenwait.addReplica(url);
    const post = () =>
      tokenwait.wrapFetch({ tracer })(url + PATHS.chat, { method: 'POST', body: JSON.stringify(STREAM) });
    const texts = [];
    while (texts.length < times) texts.push(await (await post()).text());
    return { texts, tokens: (await requests()).map(({ attributes }) => attributes[TOKENS]) };
  },
};

describe.each(Object.entries(WAYS))('through the %s', (_, send) => {
  test.each(Object.entries(OTHERS))('a client of %s gets what it would get without us', async (_, kind) => {
    const { server, asked } = serverOf(kind);
    const { texts } = await send(await listen(server), 2);
    expect([texts, asked]).toEqual([Array(2).fill(kind.stream(false) + DONE), [false, false]]);
  });

  test.each([
    ['vLLM', VLLM.pages, [1, 1]],
    ['KServe, by its metrics', { '/metrics': 'vllm:num_requests_running{engine="0",model_name="m"} 0' }, [1, 1]],
    ['a vLLM that only its replies give away', {}, [undefined, 1]],
    ['a vLLM whose /version hangs', { '/version': null }, [undefined, 1]],
  ])('streams of %s have token counts as soon as that is safe', async (_, pages, tokens) => {
    const url = await listen(serverOf({ ...VLLM, pages }).server);
    expect(await send(url, 2)).toEqual({ texts: Array(2).fill(VLLM.stream(false) + DONE), tokens });
  });

  test.each([LLAMA, LITELLM])(
    'a server that passes for vLLM is edited only until a reply shows otherwise',
    async (kind) => {
      const { server, asked } = serverOf({ ...kind, pages: VLLM.pages });
      await send(await listen(server), 3);
      expect(asked).toEqual([true, false, false]);
    },
  );
});

test('of mixed upstreams, only vLLM gets the edit', async () => {
  const [vllm, llama] = [serverOf(VLLM), serverOf(LLAMA)];
  const proxy = await proxyTo([await listen(vllm.server), await listen(llama.server)]);
  for (const _ of [1, 2, 3, 4]) await proxy.call(STREAM).reply;
  expect([vllm.asked, llama.asked].join(' ')).toBe('true,true false,false');
});

test('behind another engine, no advice passes off the flags of vLLM as its own', async () => {
  const { server } = serverOf(OTHERS['SGLang, set to send usage unasked']);
  const proxy = await proxyTo([await listen(server)], { telemetry: { ttftTarget: 1e-6 } });
  await proxy.log.find((line) => line.includes('SGLang, serving m'));
  await proxy.call(STREAM).reply;
  const { attributes } = await proxy.trace();
  expect(attributes['tokenwait.replica_config']).toBe('server=SGLang');
  expect(attributes['tokenwait.remedy']).toMatch(/^This server is SGLang/);
  expect(proxy.log.items.filter((line) => line.startsWith('r0: ') && line.includes('--'))).toEqual([]);
});

test('a wait for the headers of SGLang, which come with its first token, is not called tokenizing', async () => {
  const { server } = serverOf({ pages: ownedBy('sglang'), stream: () => undefined });
  const proxy = await proxyTo([await listen(server)], { telemetry: { ttftTarget: 0.01 } });
  await proxy.log.find((line) => line.includes('SGLang, serving m'));
  const client = proxy.call(STREAM);
  await elapse(200);
  client.hangUp();
  await proxy.spans.find(isRequest);
  const { attributes, phases } = await proxy.trace();
  expect([attributes['tokenwait.cause'], ...phases.map(({ name }) => name)].join()).toBe('unexplained,ingress,handoff');
});

describe('vLLM is reached', () => {
  test('on a Unix socket, also where it starts after the proxy, and streams then get the edit', async () => {
    const path = join(scratch(), 'vllm.sock');
    const proxy = await runProxy([`--upstream=unix:${path}`]);
    expect((await call(proxy.url, STREAM).reply).status).toBe(502);
    const { server, asked } = serverOf({
      ...VLLM,
      pages: { ...VLLM.pages, '/metrics': 'vllm:num_requests_running 0' },
    });
    await once(server.listen(path), 'listening');
    onTestFinished(() => void server.close().closeAllConnections());
    for (const _ of [1, 2]) expect((await call(proxy.url, STREAM).reply).text).toBe(VLLM.stream(false) + DONE);
    // The first did not wait to hear what the server is.
    expect(asked).toEqual([false, true]);
    await proxy.stderr.find((line) => line.includes("Reading vLLM's /metrics"));
  });

  test('with a client certificate, and a key that does not fit it is refused at the start', async () => {
    const [key, cert, otherKey] = ['key', 'cert', 'other'].map((name) => join(scratch(), name));
    const make = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1'.split(' ');
    execFileSync('openssl', [...make, '-keyout', otherKey], { stdio: 'pipe' });
    execFileSync('openssl', [...make, '-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', key, '-out', cert], {
      stdio: 'pipe',
    });
    const tls = { key: readFileSync(key), cert: readFileSync(cert), ca: readFileSync(cert), requestCert: true };
    const vllm = await mockVllm(streams(...HELLO), tls);
    const flags = ['--upstream', vllm.url, '--upstream-ca', cert, '--upstream-cert', cert, '--upstream-key'];
    const proxy = await runProxy([...flags, key]);
    expect((await call(proxy.url, STREAM).reply).status).toBe(200);
    await vllm.showMetrics('vllm:num_requests_running 0');
    const { code, error } = await finished(['proxy', ...flags, otherKey]);
    expect([code, error]).toEqual([2, expect.stringContaining('--upstream-key is not the key of --upstream-cert')]);
  });

  test.each([
    ['/openai/v1/chat/completions', PATHS.chat],
    ['/v1/chat/%63ompletions?a=b', PATHS.chat],
    ['/openai/deployments/m/chat/completions', '/chat/completions'],
  ])('at %s, which is traced and goes on as it was written', async (path, route) => {
    const { seen, attributes } = await roundTrip(streams(...HELLO), STREAM, { path });
    expect([seen.request.url, attributes['http.route'], attributes[TOKENS]]).toEqual([path, route, 2]);
  });
});

const ended = (reason) => named('message_delta', { delta: { stop_reason: reason } }) + named('message_stop');
const failed = (type) => named('error', { error: { type } });
const responded = (type, response) => named(`response.${type}`, { response });

test.each([
  ['messages', failed('overloaded_error'), 'rejected', 'overloaded_error'],
  ['messages', failed('rate_limit_error'), 'rejected', 'rate_limit_error'],
  ['messages', failed('invalid_request_error'), 'rejected', 'invalid_request_error'],
  ['messages', failed('api_error'), 'upstream_error', 'api_error'],
  ['messages', ended(null), 'upstream_error', 'abort'],
  ['messages', ended('repetition'), 'ok', undefined],
  ['responses', responded('completed', { status: 'cancelled' }), 'upstream_error', 'cancelled'],
  ['responses', responded('incomplete', { incomplete_details: { reason: 'max_output_tokens' } }), 'ok', undefined],
  ['responses', responded('failed', { error: { code: 'rate_limit_exceeded' } }), 'rejected', 'rate_limit_exceeded'],
  ['responses', named('error', { code: 'server_error' }), 'upstream_error', 'server_error'],
  ['chat', finish('repetition'), 'ok', undefined],
  ['chat', data({ error: { type: 'None', code: '429' } }), 'rejected', 'None'],
  ['chat', 'error: {"code":503,"type":"unavailable_error"}\n\n', 'rejected', 'unavailable_error'],
  ['chat', 'event: error\n: the worker has gone\n\n', 'upstream_error', 'stream_error'],
  ['completions', choice({ finish_reason: 'cancelled' }), 'upstream_error', 'cancelled'],
  ['completions', choice({ finish_reason: 'timeout' }), 'timeout', 'timeout'],
])('a %s stream that ends with %j is %s', async (dialect, events, outcome, errorType) => {
  const { attributes } = await roundTrip(streams(events), STREAM, { path: PATHS[dialect] });
  expect([attributes['tokenwait.outcome'], attributes['error.type']]).toEqual([outcome, errorType]);
});

test('an unstreamed message with no stop reason was aborted', async () => {
  const reply = { ...replyOf('messages', 1), stop_reason: undefined };
  const { attributes } = await roundTrip(replies(reply), ASK, { path: PATHS.messages });
  expect(attributes['error.type']).toBe('abort');
});

test.each([
  ['tokens that /v1/responses holds back are not', {}, true],
  ['a delay on the way from the engine is', { time_to_first_content_token_ms: 1 }, false],
])('%s part of TTFT', async (_, more, isEarlier) => {
  const metrics = { queue_time_ms: 1, time_to_first_token_ms: 1, generation_time_ms: 300, ...more };
  const end = responded('completed', replyOf('responses', 30, metrics));
  const answer = streams(350, named('response.output_text.delta', { delta: 'a' }) + end);
  const { span, attributes } = await roundTrip(answer, STREAM, { path: PATHS.responses });
  const afterFirstToken = span.duration[0] + span.duration[1] / 1e9 - attributes['tokenwait.ttft'];
  expect(afterFirstToken > 0.29).toBe(isEarlier);
});

test.each([
  [
    'a billing header',
    (n) => ({ system: [{ type: 'text', text: `x-anthropic-billing-header: cch=${n}` }] }),
    'evicted',
  ],
  ['a system prompt', (n) => ({ system: [{ type: 'text', text: `The time is ${n}` }] }), 'changed'],
])('a miss of the cache by a message that differs only in %s', async (_, differing, reason) => {
  const content = Array.from({ length: 2000 }, (_, index) => index).join(' ');
  const usage = { input_tokens: 3000, cache_read_input_tokens: 0 };
  const token = named('content_block_delta', { delta: { text: 'a' } });
  const { proxy } = await setUp(streams(20, named('message_start', { message: { usage } }), token, ended('end_turn')));
  for (const n of [1, 2])
    await proxy.call({ ...STREAM, ...differing(n), messages: [{ role: 'user', content }] }, { path: PATHS.messages })
      .reply;
  expect((await proxy.traces())[1].attributes['tokenwait.prefix_cache.miss_reason']).toBe(reason);
});
