import fc from 'fast-check';
import { expect, test } from 'vitest';
import vectors from '../../collector-plugin/testdata/vectors.json' with { type: 'json' };
import { expandEngineSpan } from './expand.ts';

test.each(vectors)("the result equals the Collector plugin's: $name", ({ span, result }) => {
  expect(expandEngineSpan(span)).toStrictEqual(result);
});

test.each([
  [Number.NaN, 'absurd'],
  [Number.POSITIVE_INFINITY, 'absurd'],
  [Number.NEGATIVE_INFINITY, 'negative'],
])('a queue time of %s is skipped as %s', (queue, skipped) => {
  const { span } = vectors[0];
  const attributes = { ...span.attributes, 'gen_ai.latency.time_in_queue': queue };
  expect(expandEngineSpan({ ...span, attributes })).toEqual({ skipped });
});

test("the phases cover the span, keep vLLM's durations, and are not added again by a second pass", () => {
  const seconds = fc.double({ min: 0, max: 600, noNaN: true });
  const property = fc.property(seconds, seconds, seconds, seconds, (handoff, queue, prefill, decode) => {
    const ttft = handoff + queue + prefill;
    const attributes = {
      'gen_ai.latency.time_in_queue': queue,
      'gen_ai.latency.time_in_model_prefill': prefill,
      'gen_ai.latency.time_to_first_token': ttft,
    };
    const span = { spanId: '00f067aa0ba902b7', duration: ttft + decode, attributes };
    const result = expandEngineSpan(span);
    if ('skipped' in result) throw new Error(`Skipped as ${result.skipped}.`);
    const { children } = result;
    expect([...children.map(({ from }) => from), span.duration]).toEqual([0, ...children.map(({ to }) => to)]);
    expect(children.map(({ from, to }) => to - from)).toEqual(
      [handoff, queue, prefill, decode].map((length) => expect.closeTo(length, 9)),
    );
    expect(expandEngineSpan({ ...span, attributes: { ...attributes, ...result.attributes } })).toEqual({
      skipped: 'already_expanded',
    });
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
