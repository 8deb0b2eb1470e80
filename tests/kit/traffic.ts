// Made-up traffic for the page and the terminal: as rows, and as the spans of a recording.
import { rowOf } from '@tokenwait/core';
import { START } from './rows.ts';
import { request, spanId, traceId } from './spans.ts';
import { CARDS, chats, seeded, simulate, track } from './virtual-engine.ts';

export const rowsOf = (spans) => spans.map((span) => rowOf({ ...span, duration: span.seconds }, span.attributes));

/** One request a second, with every kind of fate, cause and culprit, on two replicas of which one has ranks. */
export function mixedTraffic(count) {
  const random = seeded(11);
  const oneOf = (...values) => values[Math.floor(random() * values.length)];
  return Array.from({ length: count }, (_, index) => {
    const ttft = oneOf(0.1, 0.1, 0.2, 0.6, 2) + random() / 10;
    const unanswered = { 'tokenwait.ttft': undefined, 'tokenwait.ttft_lower_bound': ttft };
    const attributes = {
      'tokenwait.tenant': oneOf('chat', 'batch', 'docs & more'),
      'gen_ai.response.model': oneOf('small', 'large'),
      ...oneOf({}, { 'tokenwait.replica': 'two', 'tokenwait.engine': index % 2 }),
      ...oneOf({}, {}, { 'tokenwait.sample_weight': 4 }, { 'tokenwait.decode.cause': 'slow_engine' }),
      ...oneOf({}, {}, { 'tokenwait.preempted.tokens': 300, 'tokenwait.preempted.seconds': 0.2 }),
      ...(ttft > 0.5 &&
        oneOf(
          { 'tokenwait.holder.tenant': 'batch', 'tokenwait.holder.share': 0.8 },
          {
            'tokenwait.cause': 'blocked_by_prefill',
            'tokenwait.wait.queue_saturation': undefined,
            'tokenwait.wait.blocked_by_prefill': ttft - 0.0625,
            'tokenwait.blocker.trace_id': traceId(index - (index % 10)),
            'tokenwait.blocker.span_id': spanId(index - (index % 10)),
            'tokenwait.blocker.tenant': 'docs & more',
            'tokenwait.blocker.seconds': ttft / 2,
          },
        )),
      ...(random() < 0.15 && { ...unanswered, 'tokenwait.outcome': oneOf('client_closed', 'upstream_error') }),
    };
    const span = request(index, ttft, attributes);
    const known = Object.entries(span.attributes).filter(([, value]) => value !== undefined);
    return { ...span, attributes: Object.fromEntries(known) };
  });
}

/** A minute on a simulated engine with 12 slots, which a batch job takes from the 20th second. */
export function batchIncident() {
  const batch = Array.from({ length: 24 }, (_, index) => ({
    at: 20 + index / 10,
    tokens: 100,
    output: 150,
    tenant: 'batch',
  }));
  const run = simulate(CARDS['a slow card with a small budget'], [...chats(0, 60, 2, { tenant: 'chat' }), ...batch]);
  return [...track(run).spans.values()].map(({ report: { record }, reportedAt: _, ...attributes }, index) => ({
    ...request(index),
    startMs: Math.round(START + 1000 * record.startedAt),
    seconds: record.endedAt - record.startedAt,
    attributes: Object.fromEntries(
      Object.entries(attributes).filter(([name, value]) => value !== undefined && !/blocker|trace_ids/.test(name)),
    ),
  }));
}
