import { createHash } from 'node:crypto';
import { FINGERPRINT_BYTES, fingerprintOffsets, parseFingerprints } from '@tokenwait/core';
import type { PipelineOptions } from '@tokenwait/pipeline';
import { expect, test } from 'vitest';
import { get, STREAM } from '../kit/client.ts';
import { setUp } from '../kit/proxy.ts';
import { SSE, streamOf, text, usage, VLLM_ROLE } from '../kit/replies.ts';
import { HELLO, streams } from '../kit/servers.ts';

const TEXT = createHash('shake256', { outputLength: 500_000 }).digest('hex');
const asking = (content: string, fields = {}) => ({ ...STREAM, messages: [{ role: 'user', content }], ...fields });

/** The attribute of each request, from a proxy of its own. */
async function fingerprintsOf(bodies: object[], telemetry: Partial<PipelineOptions>, tenants: string[] = []) {
  const { proxy } = await setUp(streams(...HELLO), { telemetry, tenantHeader: 'x-tenant' });
  for (const [index, body] of bodies.entries())
    await proxy.call(body, { headers: { 'x-tenant': tenants[index] ?? 'a' } }).reply;
  return (await proxy.traces()).map(({ attributes }) => attributes['tokenwait.prompt.fingerprints'] as string);
}

/** The offsets at which the second prompt has a hash of the first. */
function sharedOffsets(one: string, other: string): number[] {
  const [first, second] = [one, other].map((each) => Buffer.from(parseFingerprints(each).hashes, 'base64url'));
  return fingerprintOffsets(parseFingerprints(other).promptBytes).filter((_, index) =>
    first.includes(second.subarray(index * FINGERPRINT_BYTES, (index + 1) * FINGERPRINT_BYTES)),
  );
}

test('proxies with one fleet key show how far two prompts begin alike, and no further', async () => {
  const [short] = await fingerprintsOf([asking(TEXT.slice(0, 9000))], { fleetKey: 'ours' });
  const bodies = [asking(TEXT.slice(0, 10_000)), asking(`${TEXT.slice(0, 3000)}!${TEXT.slice(3001, 9000)}`)];
  const [longer, edited] = await fingerprintsOf(bodies, { fleetKey: 'ours' });
  expect(sharedOffsets(short, longer).at(-1)).toBe(8704);
  expect(sharedOffsets(short, edited).at(-1)).toBe(2048);
});

test('another key, tenant, model or cache salt shares no fingerprint', async () => {
  const body = asking(TEXT.slice(0, 4000));
  const bodies = [body, body, { ...body, model: 'other' }, { ...body, cache_salt: 'salt' }];
  const [ours, ...others] = await fingerprintsOf(bodies, { fleetKey: 'ours' }, ['a', 'b']);
  const [random] = await fingerprintsOf([body], {});
  for (const other of [...others, random, ...(await fingerprintsOf([body], { fleetKey: 'theirs' }))])
    expect(sharedOffsets(ours, other)).toEqual([]);
  expect(sharedOffsets(random, (await fingerprintsOf([body], {}))[0])).toEqual([]);
});

test('the fingerprints of the longest prompt take under 375 bytes, and can be left out', async () => {
  expect((await fingerprintsOf([asking(TEXT)], {}))[0].length).toBeLessThan(375);
  expect(await fingerprintsOf([asking(TEXT)], { fingerprints: false })).toEqual([undefined]);
});

test("a cut stream's tokens are counted, at as many to an event as whole streams had", async () => {
  const { vllm, proxy } = await setUp();
  const whole = proxy.call(STREAM);
  await streams(...streamOf('chat', ['a', 'b', 'c']).with(-2, usage(7)))(await vllm.requests.next());
  await whole.reply;
  const cut = proxy.call(STREAM);
  const { response, closed } = await vllm.requests.next();
  response.writeHead(200, SSE).write([VLLM_ROLE, ...['a', 'b', 'c', 'd', 'last'].map(text)].join(''));
  await cut.received('last');
  cut.hangUp();
  await closed;
  await proxy.spans.find((span) => span.attributes['tokenwait.outcome'] === 'client_closed');

  expect((await get(proxy.adminUrl, '/metrics')).text).toMatch(/^tokenwait_output_tokens_total\{.*\} 20$/m);
  const { attributes } = (await proxy.traces())[1];
  expect([attributes['tokenwait.cut_tokens'], attributes['gen_ai.usage.output_tokens']]).toEqual([13, undefined]);
});
