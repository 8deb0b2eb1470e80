import { join } from 'node:path';
import { expect, test } from 'vitest';
import { call, STREAM } from '../kit/client.ts';
import { run, runProxy } from '../kit/command.ts';
import { roundTrip, setUp } from '../kit/proxy.ts';
import { SSE } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { HELLO, mockVllm, replies, streams } from '../kit/servers.ts';
import { startClient } from '../library/harness.ts';

test('explain finds a request that timed out in the queue, or got a 400, by its X-Request-Id', async () => {
  const vllm = await mockVllm((seen) =>
    seen.request.headers['x-request-id'] === 'ticket-400'
      ? replies({}, 400)(seen)
      : seen.response.writeHead(200, SSE).flushHeaders(),
  );
  const record = join(scratch(), 'spans.jsonl');
  const flags = ['--record', record, '--idle-timeout', '50ms', '--trace-id-header', 'X-Trace-Id'];
  const proxy = await runProxy(['--upstream', vllm.url, ...flags]);
  // The second has the shape of a trace id, as the UUIDs of most gateways have.
  const outcomes = Object.entries({ 'ticket-400': 'rejected', '50878a42-b0be-4408-a8a5-78e5cd7e4180': 'timeout' });
  const answers = await Promise.all(
    outcomes.map(([id]) => call(proxy.url, STREAM, { headers: { 'X-Request-Id': id } }).reply),
  );
  await proxy.stop();
  for (const [index, [requestId, outcome]] of outcomes.entries()) {
    const { stdout, exitCode } = run(['explain', record, '--trace', requestId, '--json']);
    expect(await exitCode).toBe(0);
    const traceId = answers[index].headers['x-trace-id'];
    expect(JSON.parse(stdout.items.join('')).matches).toMatchObject([{ requestId, outcome, traceId }]);
  }
});

test("the proxy's own refusal has the request id on its span, and the trace id in its reply", async () => {
  const { proxy } = await setUp(undefined, { maxBodyBytes: 10, traceIdHeader: 'x-trace-id' });
  const reply = await proxy.call(STREAM, { headers: { 'x-request-id': 'x'.repeat(300) } }).reply;
  const span = await proxy.trace();
  expect([reply.status, reply.headers['x-trace-id']]).toEqual([413, span.spanContext().traceId]);
  expect(span.attributes['tokenwait.request_id']).toBe('x'.repeat(256));
});

test.each([
  [{}, 'from-body'],
  [{ 'x-request-id': 'from-header' }, 'from-header'],
])('with the headers %j the id is %s, and no header is added unasked', async (headers, id) => {
  const { attributes, reply } = await roundTrip(streams(...HELLO), { ...STREAM, request_id: 'from-body' }, { headers });
  expect(attributes['tokenwait.request_id']).toBe(id);
  expect(reply.headers).not.toHaveProperty('x-trace-id');
});

test('the library records the id of a request that was refused', async () => {
  const client = await startClient(replies({}, 400));
  await (await client.post({ headers: { 'X-Request-Id': 'ticket-1' } })).text();
  expect(await client.requests()).toMatchObject([{ attributes: { 'tokenwait.request_id': 'ticket-1' } }]);
});
