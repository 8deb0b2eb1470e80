// Waits with sequence slots free, and speculative decoding, in recordings of real vLLM on the rig.
import { describe, expect, test } from 'vitest';
import { clearLeader, replay, slowFor } from '../kit/recordings.ts';

const valuesOf = (found, name) => [...new Set(found.map(({ span }) => span[`tokenwait.${name}`]))];
/** Takes a field out of every request and sample. */
const without = (field) => ({
  edit(event) {
    for (const part of [event.request, event.record, event.sample]) delete part?.[field];
  },
});

describe.each([
  ['adapter_wait', 'busy_adapters', ['adapter_slots_full'], '--max-loras'],
  ['adapter_wait', 'cold_adapters', ['adapter_loading'], '--max-cpu-loras'],
  ['grammar_compile', 'new_schemas', ['new_grammar', 'behind_new_grammar'], 'same few schemas'],
  ['engine_stalled', 'asleep', ['asleep'], '/wake_up'],
])('%s in %s', (cause, name, rules, remedy) => {
  test('is found with its seconds, its rule and its remedy', () => {
    const found = slowFor(name, cause);
    expect([valuesOf(found, 'cause'), valuesOf(found, 'cause_rule')]).toEqual([[cause], rules]);
    for (const { truth, span } of found) {
      expect(Math.abs(span[`tokenwait.wait.${cause}`] - truth.seconds[cause])).toBeLessThan(0.35 * truth.ttft);
      expect(span['tokenwait.remedy']).toContain(remedy);
    }
  });

  test('is charged to no request that did not wait for it', () => {
    for (const { truth, span } of replay(name).filter(({ truth }) => !truth.seconds[cause]))
      expect(span[`tokenwait.wait.${cause}`] ?? 0, truth.id).toBeLessThan(0.1);
  });
});

test.each([
  ['adapter_wait', 'busy_adapters', 'adapter'],
  ['grammar_compile', 'new_schemas', 'grammar'],
])(
  '%s is found without the gauge of deferred requests, and a skip that we cannot name is unexplained',
  (cause, name, field) => {
    expect(valuesOf(slowFor(name, cause, without('deferred')), 'cause')).toEqual([cause]);
    expect(valuesOf(slowFor(name, cause, without(field)), 'cause')).toEqual(['unexplained']);
  },
);

test('the adapters that held the slots are named, but not to isolated tenants', () => {
  const evidence = (settings) => valuesOf(slowFor('busy_adapters', 'adapter_wait', { settings }), 'evidence');
  for (const sentence of evidence({})) expect(sentence).toMatch(/all 2 LoRA slots: adapter-\d/);
  expect(evidence({ isolateTenants: true }).join()).not.toContain('adapter-');
});

test('the evidence says that the engine slept', () => {
  for (const sentence of valuesOf(slowFor('asleep', 'engine_stalled'), 'evidence'))
    expect(sentence).toContain('sleep mode');
});

test('a request is said to be overtaken only where priorities differ', () => {
  const evidence = (options) => valuesOf(slowFor('overtaken', 'queue_saturation', options), 'evidence').join();
  expect(evidence()).toMatch(/overtaken by \d+ later requests of higher priority/);
  expect(evidence(without('priority'))).not.toContain('overtaken');
});

test('full slots are queue saturation, although vLLM defers every request that has a schema', () => {
  const edit = ({ request, sample }) => {
    if (request) request.grammar = 'familiar';
    if (sample) sample.deferred = sample.waiting;
  };
  expect(valuesOf(slowFor('overtaken', 'queue_saturation', { edit }), 'cause')).toEqual(['queue_saturation']);
});

test.each([
  ['low_acceptance', 'falling_acceptance', 1, 1.6],
  ['slow_engine', 'spec_throttled', 2.2, 4],
])('under speculation, slow decoding is put down to %s in %s', (cause, name, leastLength, mostLength) => {
  const slow = replay(name).filter(
    ({ truth: { decode } }) => decode.tokens_per_second < 18 && clearLeader(decode.seconds) === cause,
  );
  expect(slow.length).toBeGreaterThanOrEqual(3);
  expect(valuesOf(slow, 'decode.cause')).toEqual([cause]);
  for (const { truth, span } of slow)
    expect(Math.abs(span['tokenwait.tokens_per_second'] / truth.decode.tokens_per_second - 1)).toBeLessThan(0.1);
  const lengths = valuesOf(slow, 'speculation.acceptance_length').filter(Boolean);
  expect(lengths.length).toBeGreaterThanOrEqual(2);
  expect(lengths.filter((length) => length < leastLength || length > mostLength)).toEqual([]);
});

test('acceptance that was poor before the proxy started is named too', () => {
  const drafts = ({ sample }) => {
    // The counters show one draft in thirty accepted from the start.
    if (!sample) return;
    const accepted = Math.round(sample.draftsTotal / 10);
    sample.generationTokensTotal += accepted - sample.acceptedTokensTotal;
    sample.acceptedTokensTotal = accepted;
  };
  const slow = replay('falling_acceptance', { edit: drafts }).filter(
    ({ truth }) => truth.decode.tokens_per_second < 18,
  );
  expect(valuesOf(slow, 'decode.cause_rule')).toEqual(['most_drafts_rejected']);
});
