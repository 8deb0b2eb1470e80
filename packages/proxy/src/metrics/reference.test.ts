import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { MAX_LABEL_SETS } from './label-limit.ts';
import { BUCKETS, LABELS, METRICS } from './table.ts';

const PAGE = fileURLToPath(new URL('../../../../docs/metrics.md', import.meta.url));
const code = (text: string): string => `\`${text}\``;
const row = (...cells: string[]): string => `| ${cells.join(' | ')} |`;

test('docs/metrics.md lists every metric and label', async () => {
  const [prose] = /^.*-->/s.exec(readFileSync(PAGE, 'utf8')) ?? [];
  const lines = [
    prose,
    '',
    row('Metric', 'Type', 'Labels', 'Meaning'),
    row('---', '---', '---', '---'),
    ...Object.entries(METRICS).map(([name, [type, labels, help]]) =>
      row(code(name), type, labels.map(code).join(', '), help),
    ),
    '',
    row('Label', 'Values'),
    row('---', '---'),
    ...Object.entries(LABELS).map(([name, values]) => row(code(name), values)),
    '',
    `A metric with a model label keeps its first ${MAX_LABEL_SETS} label sets. Later ones are counted with \`_OTHER\` as their model,`,
    'operation and error type, so clients cannot create series without bound.',
    '',
    `Buckets end at ${BUCKETS.join(', ')} seconds.`,
    '',
  ];
  await expect(lines.join('\n')).toMatchFileSnapshot(PAGE);
});
