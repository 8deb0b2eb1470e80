import fc from 'fast-check';
import { expect, test } from 'vitest';
import { longValues, surveyed } from './json-survey.ts';
import { documentStart, items, members, parseAt, type Range, strings } from './json-walk.ts';

const RUNS = { seed: 1, numRuns: 500 };
const awkward = fc.string({ unit: fc.constantFrom(...'"\\{}[],: \n雪a'), maxLength: 8 });
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(awkward, fc.jsonValue({ maxDepth: 0 })),
    fc.array(tie('value'), { maxLength: 4 }),
    fc.dictionary(awkward, tie('value'), { maxKeys: 4 }),
  ),
}));
const indent = fc.constantFrom('', ' ', '\r\t');
const whole = (bytes: Buffer): Range => ({ start: 0, end: bytes.length });

test("an object's members are those of JSON.parse", () => {
  fc.assert(
    fc.property(fc.dictionary(awkward, value), indent, fc.constantFrom('', '\uFEFF', ' \n'), (object, space, lead) => {
      const text = JSON.stringify(object, null, space);
      const bytes = Buffer.from(lead + text);
      const found = [...(members(bytes, documentStart(bytes)) ?? [['none']])];
      expect(found.map(([key, range]) => [key, parseAt(bytes, range, 1e6)])).toEqual(Object.entries(JSON.parse(text)));
    }),
    RUNS,
  );
});

test("an array's items are those of JSON.parse", () => {
  fc.assert(
    fc.property(fc.array(value), indent, (array, space) => {
      const bytes = Buffer.from(JSON.stringify(array, null, space));
      expect([...items(bytes, whole(bytes))].map((range) => parseAt(bytes, range, 1e6))).toEqual(
        JSON.parse(`${bytes}`),
      );
    }),
    RUNS,
  );
});

test('every string is found, and keys are told from values', () => {
  const expected = (json: unknown): [string, boolean][] => {
    if (typeof json === 'string') return [[json, false]];
    if (Array.isArray(json)) return json.flatMap(expected);
    return Object.entries(json ?? {}).flatMap(([key, each]) => [[key, true], ...expected(each)]);
  };
  fc.assert(
    fc.property(value, indent, (json, space) => {
      const bytes = Buffer.from(JSON.stringify(json, null, space));
      const found = [...strings(bytes, whole(bytes))];
      expect(found.map(({ start, end, isKey }) => [JSON.parse(`"${bytes.subarray(start, end)}"`), isKey])).toEqual(
        expected(json),
      );
    }),
    RUNS,
  );
});

test('a surveyed document is walked as any other, however it came in pieces', async () => {
  const plain = 'a'.repeat(40);
  const long = `${'\\"]'.repeat(100)}${plain}\\"]${plain}\\n${plain}\\\\\\"]${plain}\\\\`;
  const walk = (bytes: Buffer): unknown =>
    [...(members(bytes, 0) ?? [])].map(([key, range]) => [
      key,
      range,
      [...items(bytes, range)],
      [...strings(bytes, range)],
    ]);
  await fc.assert(
    fc.asyncProperty(
      fc.dictionary(awkward, value),
      indent,
      fc.integer({ min: 1, max: 300 }),
      async (object, space, size) => {
        const text = JSON.stringify({ ...object, long: ['雪'] }, null, space).replaceAll('雪', long);
        const bytes = Buffer.from(text);
        const pieces = Array.from({ length: Math.ceil(bytes.length / size) }, (_, at) =>
          bytes.subarray(at * size, (at + 1) * size),
        );
        const joined = await surveyed(pieces);
        expect(longValues.get(joined)?.size).toBeGreaterThanOrEqual(2);
        expect([joined.toString(), walk(joined)]).toEqual([text, walk(bytes)]);
      },
    ),
    { ...RUNS, numRuns: 200 },
  );
});

test('of two equal keys the last wins, however it is spelt', () => {
  const bytes = Buffer.from('{"stream":1,"\\u0073tream":2}');
  expect(parseAt(bytes, members(bytes, 0)?.get('stream'), 10)).toBe(2);
});

test('a walk over anything else ends, inside the bytes', () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...'{}[]",:\\ 1', '{"a":'), maxLength: 30 }), (text) => {
      const bytes = Buffer.from(text);
      const ranges = [
        ...(members(bytes, 0)?.values() ?? []),
        ...items(bytes, whole(bytes)),
        ...strings(bytes, whole(bytes)),
      ];
      expect(ranges.filter(({ start, end }) => start > bytes.length || end > bytes.length)).toEqual([]);
    }),
    RUNS,
  );
});
