import { joinLegs, placedPhases, summarizeBy } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { row } from '../kit/rows.ts';
import { CARDS, chats, simulate, track } from '../kit/virtual-engine.ts';

const BLOCKER = { traceId: 'c'.repeat(32), spanId: 'd'.repeat(16), seconds: 0.3 };

const prefillLeg = (second, fields = {}) =>
  row(second, {
    leg: 'prefill',
    replica: 'p',
    responseId: 'chatcmpl-1',
    ttftTarget: 0.5,
    ttft: 0.4,
    duration: 0.4,
    phases: { queue_wait: 0.3, prefill: 0.1 },
    wait: { blocked_by_prefill: 0.3, long_prompt: 0.1 },
    evidence: 'A long prompt ran first.',
    blocker: BLOCKER,
    ...fields,
  });

const decodeLeg = (second, fields = {}) =>
  row(second, {
    leg: 'decode',
    replica: 'd',
    responseId: 'chatcmpl-2',
    prefillId: 'chatcmpl-1',
    ttftTarget: 0.5,
    ttft: 0.2,
    duration: 1.2,
    phases: { queue_wait: 0.15, prefill: 0.05, decode: 1 },
    wait: { kv_transfer: 0.15, baseline: 0.05 },
    ...fields,
  });

describe('with a proxy before each engine', () => {
  test('two legs that each met the target are one request that missed it, with its blocker on the prefill engine', () => {
    const joined = joinLegs([decodeLeg(0.41), prefillLeg(0)]);
    expect(joined).toMatchObject([
      {
        ttft: expect.closeTo(0.61),
        slow: true,
        cause: 'blocked_by_prefill',
        blocker: BLOCKER,
        evidence: 'On the prefill engine: a long prompt ran first.',
      },
    ]);
    expect(placedPhases(joined[0]).map(({ leg, name }) => [leg, name].join(' ').trim())).toEqual([
      'prefill queue_wait',
      'prefill prefill',
      'router',
      'decode queue_wait',
      'decode kv_transfer',
      'decode prefill',
      'decode decode',
    ]);
    expect(summarizeBy(joined, 'replica').map(({ name }) => name)).toEqual(['p', 'd']);
  });

  test("a decode host whose clock is behind does not shorten the client's wait", () => {
    expect(joinLegs([prefillLeg(0), decodeLeg(-3)])).toMatchObject([{ ttft: expect.closeTo(0.6) }]);
  });

  test('time between the legs is put on neither engine', () => {
    expect(joinLegs([prefillLeg(0), decodeLeg(2.4)])).toMatchObject([
      { cause: 'unexplained', evidence: expect.stringContaining('between its two legs') },
    ]);
  });

  test('where both legs are sent at once, the wait for the prefill is not called a transfer', () => {
    const decode = { prefillId: undefined, ttft: 0.55, wait: { kv_transfer: 0.5, baseline: 0.05 } };
    const joined = joinLegs([prefillLeg(0, { requestId: 'x' }), decodeLeg(0.001, { requestId: 'x', ...decode })]);
    expect(joined).toMatchObject([{ cause: 'blocked_by_prefill', wait: { kv_transfer: expect.closeTo(0.1) } }]);
  });

  test('an id that is used again pairs each decode leg with its own prefill leg, and a lone leg stays', () => {
    const joined = joinLegs([
      prefillLeg(0),
      prefillLeg(5),
      decodeLeg(5.4),
      prefillLeg(9),
      decodeLeg(9.4),
      decodeLeg(90),
    ]);
    expect(joined.map(({ leg, ttft }) => leg ?? ttft.toFixed(1)).sort()).toEqual(['0.6', '0.6', 'decode', 'prefill']);
  });

  test('a third proxy before the router does not count the request again', () => {
    expect(joinLegs([row(0, { responseId: 'chatcmpl-2' }), prefillLeg(0.002), decodeLeg(0.41)])).toHaveLength(1);
  });
});

describe('with one proxy', () => {
  /** A new document of 8,000 tokens that spends a second before its headers, and of which the engine computes `tokens`. */
  function documentAfter(tokens, options) {
    const run = simulate(
      CARDS['a fast card with large batches'],
      [...chats(0, 8, 10), { name: 'document', at: 6, tokens, output: 20, streamed: options.streamed ?? true }],
      options,
    );
    const prompt = { bytes: 32_000, reuse: { prefixHere: 0, prefixAnywhere: 0, seen: 0 } };
    for (const entry of run.timed) {
      const request = entry[1].request ?? entry[1].record;
      if (request?.traceId !== 'document') continue;
      Object.assign(request, { prompt, startedAt: 5, sentAt: 5.001 });
      if (entry[1].type === 'sent') entry[0] = entry[1].at = 5.001;
      else request.inputTokens = 8000;
    }
    return track(run).spans.get('document');
  }

  test.each([
    { gauges: false, timings: false },
    { gauges: false, streamed: false },
  ])('before the router, the prefill leg is not called frontend (%j)', (options) => {
    expect(documentAfter(1, options)).toMatchObject({
      'tokenwait.leg': 'both',
      'tokenwait.cause': 'unexplained',
      'tokenwait.cause_rule': 'prefill_leg',
      'tokenwait.remedy': expect.stringContaining('before each prefill engine'),
    });
  });

  test.each([
    ['computes the prompt', 8000, { gauges: false }],
    ['had it cached, and has loaded no blocks by its gauges', 1, {}],
  ])('an engine with a slow API server that %s is no router', (_, tokens, options) => {
    const span = documentAfter(tokens, options);
    expect([span['tokenwait.leg'], span['tokenwait.cause']]).toEqual([undefined, 'frontend']);
  });
});
