import fc from 'fast-check';
import { expect, test } from 'vitest';
import { JsonShape } from './json-shape.ts';

const RUNS = { seed: 7, numRuns: 1000 };
const cuts = fc.array(fc.integer({ min: 0, max: 9 }), { size: 'large' });

function measure(bytes: Buffer, lengths: number[] = []): number[] {
  const shape = new JsonShape();
  let at = 0;
  for (const length of [...lengths, bytes.length]) {
    shape.push(bytes.subarray(at, at + length));
    at += length;
  }
  return [shape.deepest, shape.containers];
}

function truthOf(value: unknown): [number, number] {
  if (typeof value !== 'object' || value === null) return [0, 0];
  const parts = Object.values(value).map(truthOf);
  return [1 + Math.max(0, ...parts.map(([depth]) => depth)), parts.reduce((sum, [, count]) => sum + count, 1)];
}

test('any document measures what its value does, however it is cut', () => {
  const value = fc.jsonValue({ stringUnit: fc.constantFrom(...'"\\[]{}aé'), depthSize: 'medium' });
  fc.assert(
    fc.property(value, fc.constantFrom('', '\uFEFF \r\n'), cuts, (json, lead, lengths) => {
      expect(measure(Buffer.from(lead + JSON.stringify(json)), lengths)).toEqual(truthOf(json));
    }),
    RUNS,
  );
});

test('anything else measures the same, however it is cut', () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...'"\\\\[[]{}a'), size: 'medium' }), cuts, (text, lengths) => {
      expect(measure(Buffer.from(`[${text}`), lengths)).toEqual(measure(Buffer.from(`[${text}`)));
    }),
    RUNS,
  );
});
