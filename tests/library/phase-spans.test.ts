import { expect, test } from 'vitest';
import { type App, fakeTime, startApp } from './harness.ts';
import { ask } from './traffic.ts';

/** How many spans each request has in all, by its label. */
async function spanCounts(app: App): Promise<Record<string, number>> {
  const requests = await app.requests();
  const under = (id: string): number => app.spans.items.filter((span) => span.parentSpanContext?.spanId === id).length;
  return Object.fromEntries(
    requests.map((span) => [span.attributes['tokenwait.tenant'], 1 + under(span.spanContext().spanId)]),
  );
}

test('an ordinary request gets one span, and the slow, the failed and a fast blocker keep their phases', async () => {
  const pass = fakeTime();
  const app = startApp({ phaseSpans: 'notable' });
  const fast = ask(app, 'fast');
  pass(0.05);
  fast.token().end();
  ask(app, 'failed').observation.end({ kind: 'upstream_error', errorType: 'ECONNRESET' });
  pass(1);
  const blocker = ask(app, 'blocker');
  pass(0.01);
  const victim = ask(app, 'victim');
  pass(0.44);
  blocker.token().end({ queue_time_ms: 0, time_to_first_token_ms: 440 });
  pass(0.2);
  victim.token().end({ queue_time_ms: 430, time_to_first_token_ms: 200 });
  const { failed, ...others } = await spanCounts(app);
  expect([others, failed > 1]).toEqual([{ fast: 1, blocker: 7, victim: 7 }, true]);
  expect(app.spans.items.find(({ attributes }) => attributes['tokenwait.tenant'] === 'fast')?.attributes).toMatchObject(
    {
      'tokenwait.phase.queue_wait': expect.closeTo(0.004),
      'tokenwait.phase.prefill': expect.closeTo(0.008),
    },
  );
});

test('a blocker that is named a minute after its span has left gets its phases then, and counts once', async () => {
  const pass = fakeTime();
  const app = startApp({ phaseSpans: 'notable', ttftTarget: 100 });
  const victim = ask(app, 'victim');
  for (let count = 0; count < 20; count++) victim.token(pass(0.02));
  const blocker = ask(app, 'blocker');
  pass(9);
  blocker.token().end({ queue_time_ms: 0, time_to_first_token_ms: 8990 });
  for (let count = 0; count < 60 * 22; count++) victim.token(pass(0.045));
  await app.tokenwait.forceFlush();
  expect(app.spans.items).toMatchObject([{ attributes: { 'tokenwait.tenant': 'blocker' } }]);
  victim.end();
  expect(await spanCounts(app)).toEqual({ blocker: 7, victim: 7 });
  expect(app.tokenwait.counts.exporters.memory).toMatchObject({ exportedRequests: 2, droppedRequests: 0 });
});
