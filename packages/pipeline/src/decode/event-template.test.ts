import fc from 'fast-check';
import { expect, test } from 'vitest';
import { EventTemplate } from './event-template.ts';

const event = (json: string) => Buffer.from(`data: {"choices":[{"delta":{"content":"${json}"}}]}\n\n`);
const template = EventTemplate.of(event('Hello'));

test('a token with a newline or a quote is read without parsing', () => {
  expect(template?.textLengthOf(event('\\n\\"é'))).toBe(3);
});

test('an event that is read without parsing has the text that parsing would find', () => {
  const pieces = fc.array(fc.constantFrom('a', 'n', 'u', 'é', '\\', '"', '\n', '\\u00e9'), { maxLength: 5 });
  fc.assert(
    fc.property(pieces, (parts) => {
      const length = template?.textLengthOf(event(parts.join('')));
      if (length) expect(JSON.parse(`"${parts.join('')}"`)).toHaveLength(length);
    }),
    { seed: 1, numRuns: 1000 },
  );
});
