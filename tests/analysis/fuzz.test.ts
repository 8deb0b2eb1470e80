import { gzipSync } from 'node:zlib';
import { SourceError } from '@tokenwait/analysis';
import { diffRows, summarize, summarizeBy } from '@tokenwait/core';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { idOf } from '../../packages/analysis/src/spans/span.ts';
import { readDocuments } from '../../packages/analysis/src/text/documents.ts';
import { groupLines, summaryLines } from '../../packages/cli/src/explain/summary-lines.ts';
import { traceLines } from '../../packages/cli/src/explain/trace-lines.ts';
import { moment } from '../../packages/cli/src/settings/moment.ts';
import { engineSpan, jaegerDownload, lines, otlp, read, request, tempoTrace, unpadded } from '../kit/spans.ts';

const SEEDED = { seed: 5, numRuns: 200 };
const blocked = { 'tokenwait.blocker.trace_id': 'a', 'tokenwait.blocker.span_id': 'b', 'tokenwait.sample_weight': 2 };
const SPANS = [request(0), request(1, 2, blocked), engineSpan(2), engineSpan(3, { at: 2, queue: 1 })];

/** Either a refusal meant for the user, or rows that every report can be made of, with no broken figure in it. */
async function expectRowsOrRefusal(content) {
  const reading = await read(content).catch((error) => void expect(error).toBeInstanceOf(SourceError));
  if (!reading) return;
  const { rows } = reading;
  const [summary, groups] = [summarize(rows), summarizeBy(rows, 'replica')];
  const broken = [];
  JSON.stringify([rows, summary, groups, diffRows(rows.slice(1), rows)], (key, value) => {
    if (typeof value === 'number' && !Number.isFinite(value)) broken.push(key);
    return value;
  });
  expect(broken).toEqual([]);
  const text = JSON.stringify([summaryLines(summary), groupLines(['replica'], groups), rows.map(traceLines)]);
  expect(text).not.toMatch(/undefined|\[object /);
}

test('the scanner finds any objects, however they are laid out, encoded and chunked', async () => {
  const objects = fc.array(fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 3, stringUnit: 'grapheme' })));
  const layout = fc.record({
    indent: fc.constantFrom(0, 2, '\t'),
    between: fc.constantFrom('', '\n', '\r\n', ',\n', ' '),
    encoding: fc.constantFrom('utf8', 'utf16le'),
    size: fc.integer({ min: 1, max: 200 }),
  });
  const property = fc.asyncProperty(objects, layout, async (documents, { indent, between, encoding, size }) => {
    const texts = documents.map((document) => JSON.stringify(document, undefined, indent));
    const bytes = Buffer.from(`\uFEFF${texts.join(between)}`, encoding);
    async function* chunks() {
      for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
    }
    const found = [];
    await readDocuments(chunks(), {
      onDocument: (document) => found.push(document),
      onBroken: () => found.push('broken'),
    });
    expect(found).toEqual(texts.map((text) => JSON.parse(text)));
  });
  await fc.assert(property, SEEDED);
});

test.for([
  ['lines', Buffer.from(lines(SPANS))],
  ['an indented download', Buffer.from(JSON.stringify(jaegerDownload(SPANS), undefined, 1))],
  ['gzip', gzipSync(lines(SPANS))],
])('any damage to the bytes of %s gives rows or a refusal', async ([, clean]) => {
  const edit = fc.tuple(fc.nat(clean.length), fc.nat(20), fc.oneof(fc.uint8Array(), fc.constantFrom(...'{}[]"\\\n9-')));
  const property = fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 4 }), (edits) =>
    expectRowsOrRefusal(
      edits.reduce(
        (bytes, [at, cut, added]) =>
          Buffer.concat([bytes.subarray(0, at), Buffer.from(added), bytes.subarray(at + cut)]),
        clean,
      ),
    ),
  );
  await fc.assert(property, SEEDED);
});

test.for([otlp, tempoTrace, jaegerDownload])(
  'any value at any place of a format gives rows or a refusal',
  async (write) => {
    const placesOf = (parent) =>
      Object.entries(parent).flatMap(([key, value]) => [
        [parent, key],
        ...(value && typeof value === 'object' ? placesOf(value) : []),
      ]);
    const awkward = [
      null,
      0,
      -1,
      5e-324,
      1e308,
      86_400,
      '',
      '1e999',
      '__proto__',
      'constructor',
      [null],
      { toString: 0 },
    ];
    const edit = fc.tuple(fc.nat(), fc.oneof(fc.constantFrom(...awkward), fc.jsonValue({ maxDepth: 1 })));
    const property = fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 25, size: 'max' }), (edits) => {
      const document = write(SPANS);
      const places = placesOf(document);
      for (const [index, value] of edits) {
        const [parent, key] = places[index % places.length];
        parent[key] = value;
      }
      return expectRowsOrRefusal(JSON.stringify(document));
    });
    await fc.assert(property, SEEDED);
  },
);

test('an id is the same in hex, without its leading zeros and in base64', () => {
  const ids = fc.uint8Array({ minLength: 16, maxLength: 16 }).filter((bytes) => bytes.some(Boolean));
  const property = fc.property(ids, (bytes) => {
    const [hex, base64] = ['hex', 'base64'].map((encoding) => Buffer.from(bytes).toString(encoding));
    expect([hex, unpadded(hex), base64].map((id) => idOf(id, 32))).toEqual([hex, hex, hex]);
  });
  fc.assert(property, SEEDED);
});

test('any text is a time that a date can hold, or is refused with advice', () => {
  const pieces = ['now', '-', ' ', 'ago', 'h', 'm', 'T', 'Z', ':', '.', '+', '05', '99', '2026-02-', '1800000000'];
  const property = fc.property(fc.array(fc.constantFrom(...pieces), { maxLength: 6 }), (parts) => {
    let time: string;
    try {
      time = new Date(moment(parts.join(''))).toISOString();
    } catch (error) {
      time = error.message;
    }
    expect(time).toMatch(/^\d{4}-|^is not a time/);
  });
  fc.assert(property, { ...SEEDED, numRuns: 2000 });
});
