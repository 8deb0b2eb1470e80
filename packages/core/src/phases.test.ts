import fc from 'fast-check';
import { expect, test } from 'vitest';
import { PHASES, phasesOf, withEngineTiming } from './phases.ts';
import type { EngineTiming, Outcome, RequestRecord } from './record.ts';

const RUNS = { seed: 1, numRuns: 3000 };
const OUTCOMES: Outcome[] = ['ok', 'client_closed', 'upstream_error', 'truncated', 'timeout', 'rejected'];
const MARKS = ['sentAt', 'headersAt', 'firstEventAt', 'firstTokenAt', 'firstOutputAt'] as const;

const seconds = fc.oneof(
  fc.constant(0),
  fc.integer({ min: 1, max: 5e6 }).map((micros) => micros / 1e6),
);
const maybe = <Value>(value: fc.Arbitrary<Value>) => fc.option(value, { nil: undefined });

/** The engine's durations are drawn apart from the marks, so they often contradict them. */
const timings = fc.record<EngineTiming>({
  source: fc.constantFrom('response', 'engine_span', 'estimated'),
  queue: seconds,
  prefill: seconds,
  decode: maybe(seconds),
});

const records = fc
  .record({
    startedAt: seconds,
    steps: fc.array(maybe(seconds), { minLength: MARKS.length, maxLength: MARKS.length }),
    rest: seconds,
    generates: fc.boolean(),
    streamed: fc.boolean(),
    unobserved: fc.boolean(),
    outcome: fc.constantFrom(...OUTCOMES),
  })
  .map(({ steps, rest, ...fields }): RequestRecord => {
    const record: RequestRecord = { ...fields, traceId: 't', spanId: 's', endedAt: fields.startedAt };
    for (const [index, step] of steps.entries()) {
      if (step !== undefined) record[MARKS[index]] = record.endedAt += step;
    }
    return { ...record, endedAt: record.endedAt + rest };
  });

test('phases are in order, do not overlap and add up to the request, whatever the engine claims', () => {
  fc.assert(
    fc.property(records, maybe(timings), fc.boolean(), (seen, engine, checked) => {
      const record = engine && checked ? withEngineTiming(seen, engine) : { ...seen, engine };
      const phases = phasesOf(record);
      const names = phases.map(({ name }) => name);
      expect(names).toEqual(PHASES.filter((name) => names.includes(name)));
      if (record.sentAt !== undefined && record.firstTokenAt !== undefined) expect(names.at(-1)).toBe('decode');
      if (phases.length === 0) return;
      expect(phases.filter(({ from, to }) => !(to >= from))).toEqual([]);
      expect([...phases.map(({ from }) => from), record.endedAt]).toEqual([
        record.startedAt,
        ...phases.map(({ to }) => to),
      ]);
    }),
    RUNS,
  );
});

test("the engine's durations are never stretched, and decode starts at the first token", () => {
  fc.assert(
    fc.property(records, timings, (seen, engine) => {
      const record = withEngineTiming(seen, engine);
      for (const { name, from, to } of phasesOf(record)) {
        if (name === 'queue_wait') expect(to - from).toBeLessThanOrEqual(engine.queue + 1e-9);
        if (name === 'prefill') expect(to - from).toBeLessThanOrEqual(engine.prefill + 1e-9);
        if (name === 'decode') expect(from).toBe(record.firstTokenAt);
      }
    }),
    RUNS,
  );
});
