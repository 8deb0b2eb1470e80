import { describe, expect, test } from 'vitest';
import { PROXY_SETTINGS, targetsOf } from '../../packages/cli/src/settings/proxy-settings.ts';
import { readSettings } from '../../packages/cli/src/settings/table.ts';
import { STREAM } from '../kit/client.ts';
import { Inbox } from '../kit/inbox.ts';
import { proxyTo, setUp } from '../kit/proxy.ts';
import { many } from '../kit/rows.ts';
import { HELLO, mockVllm, replies, streams } from '../kit/servers.ts';
import { CARDS, simulate, track } from '../kit/virtual-engine.ts';
import { startApp } from '../library/harness.ts';

const fromFlags = (flags, env = {}) => targetsOf(readSettings(PROXY_SETTINGS, flags, env));

describe('the target flags', () => {
  test.each([
    ['2s', { target: 2 }],
    ['big-model=2s', { model: 'big-model', target: 2 }],
    ['org/c++:8b = 2s', { model: 'org/c++:8b', target: 2 }],
    ['tenant:batch=1m', { tenant: 'batch', target: 60 }],
    ['Tenant = Batch = 1m', { tenant: 'Batch', target: 60 }],
    ['prompt>=8000=3s', { promptTokensOver: 7999, target: 3 }],
    ['big+tenant:a+b + prompt > 8k=3s', { model: 'big', tenant: 'a+b', promptTokensOver: 8000, target: 3 }],
  ])('read %s', (text, rule) => expect(fromFlags({ ttftTarget: [text] }).ttftTargetRules).toEqual([rule]));

  test('take a list from an environment variable', () => {
    expect(fromFlags({}, { TOKENWAIT_DECODE_TARGET: '30,tenant:batch=2' }).decodeTargetRules).toEqual([
      { target: 30 },
      { tenant: 'batch', target: 2 },
    ]);
  });

  test.each([
    [{ ttftTarget: ['prompt<1k=1s'] }, 'prompt>8000=3s'],
    [{ ttftTarget: ['tenant:=1s'] }, 'names no tenant'],
    [{ ttftTarget: ['tenant:a+tenant:b=1s'] }, 'twice'],
    [{ decodeTarget: ['2,5'] }, 'is not a number'],
  ])('refuse %j', (flags, message) => expect(() => fromFlags(flags)).toThrow(message));
});

test("a request is held to its tenant's target, or else its length's, or else its model's", () => {
  const card = { ...CARDS['a fast card with large batches'], step: 0.02, perToken: 0.0001 };
  const calls = {
    plain: { tokens: 500 },
    big: { tokens: 500, model: 'big' },
    long: { tokens: 3000, model: 'big' },
    longer: { tokens: 9000 },
    batch: { tokens: 3000, tenant: 'batch' },
    batchOnBig: { tokens: 3000, tenant: 'batch', model: 'big' },
  };
  const simulated = simulate(
    card,
    Object.entries(calls).map(([name, call], index) => ({ name, at: 5 * index, output: 10, ...call })),
  );
  const { spans } = track(
    simulated,
    fromFlags({
      ttftTarget: ['tenant:batch+model:big=1ms', 'tenant:batch=1m', 'prompt>8k=1m', 'prompt>2k=1ms', 'big=1m', '1ms'],
      decodeTarget: ['5', 'tenant:batch=500'],
    }),
  );
  const those = (holds) => Object.keys(calls).filter((name) => holds(spans.get(name)));
  expect(those((span) => span['tokenwait.slow'])).toEqual(['plain', 'long', 'batchOnBig']);
  expect(those((span) => span['tokenwait.decode.cause'] !== 'none')).toEqual(['batch', 'batchOnBig']);
});

test('the library refuses a rule with a misspelt condition', () => {
  expect(() => startApp({ ttftTargetRules: [{ tennant: 'batch', target: 60 }] })).toThrow('ttftTargetRules must be');
});

describe('a target that names no served model', () => {
  const telemetry = fromFlags({ ttftTarget: ['m=1s', 'typo=2s'] });
  const isWarning = (line) => line.startsWith('A target names');

  test('gets a warning at the start', async () => {
    const { proxy } = await setUp(undefined, { telemetry });
    await proxy.log.find(isWarning);
    expect(proxy.log.items.filter(isWarning)).toEqual([expect.stringContaining('"typo"')]);
  });

  test('gets it after the first answer, where vLLM started later than the proxy', async () => {
    const vllm = await mockVllm(streams(...HELLO));
    const refuse = (socket) => socket.destroy();
    vllm.server.on('connection', refuse);
    const proxy = await proxyTo([vllm.url], { telemetry });
    await proxy.log.find((line) => line.includes('does not answer'));
    vllm.server.off('connection', refuse);
    expect(proxy.log.items.filter(isWarning)).toEqual([]);
    await proxy.call(STREAM).reply;
    await proxy.log.find(isWarning);
    expect(proxy.log.items.filter(isWarning)).toEqual([expect.stringContaining('"typo"')]);
  });
});

test('the metrics give goodput by tenant, for a bounded number of tenants', async () => {
  const finished = new Inbox();
  const answer = (seen) => (seen.request.headers['x-fail'] ? replies({}, 500) : streams(5, ...HELLO))(seen);
  const { proxy } = await setUp(answer, {
    tenantHeader: 'x-tenant',
    telemetry: {
      ...fromFlags({ ttftTarget: ['1h', 'tenant:chat=1ms'], decodeTarget: ['0.001'] }),
      onRequest: finished.push,
    },
  });
  const send = (tenant, more = {}) => proxy.call(STREAM, { headers: { 'x-tenant': tenant, ...more } }).reply;
  await Promise.all([send('chat'), send('batch')]);
  await finished.until((items) => items.length === 2);
  await Promise.all(many(135, (index) => send(`tenant-${index}`)));
  await send('batch', { 'x-fail': '1' });
  await finished.until((items) => items.length === 138);

  const page = await (await fetch(`${proxy.adminUrl}/metrics`)).text();
  const series = [
    ...page.matchAll(/^tokenwait_target_requests_total{replica="r0",tenant="(.*)",result="(.*)"} (.*)/gm),
  ];
  const of = (tenant) =>
    Object.fromEntries(series.flatMap((each) => (each[1] === tenant ? [[each[2], +each[3]]] : [])));
  expect(of('chat')).toEqual({ met: 0, failed: 0, slow_ttft: 1, slow_decode: 0 });
  expect(of('batch')).toEqual({ met: 1, failed: 1, slow_ttft: 0, slow_decode: 0 });
  expect(of('_OTHER').met).toBe(10);
  expect(new Set(series.map((each) => each[1])).size).toBe(129);
});
