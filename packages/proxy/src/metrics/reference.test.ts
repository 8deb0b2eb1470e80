import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { MAX_LABEL_SETS } from './label-limit.ts';
import { BUCKETS, LABELS, METRICS } from './table.ts';

const PAGE = fileURLToPath(new URL('../../../../docs/metrics.md', import.meta.url));
const code = (text: string): string => `\`${text}\``;

/** Padded, as the formatter wants it. */
function table(head: string[], rows: string[][]): string[] {
  const widths = head.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column]?.length ?? 0)));
  return [head, widths.map((width) => '-'.repeat(width)), ...rows].map(
    (row) => `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`,
  );
}

test('docs/metrics.md lists every metric and label', async () => {
  const [prose] = /^.*-->/s.exec(readFileSync(PAGE, 'utf8')) ?? [];
  const lines = [
    prose,
    '',
    ...table(
      ['Metric', 'Type', 'Labels', 'Meaning'],
      Object.entries(METRICS).map(([name, [type, labels, help]]) => [
        code(name),
        type,
        labels.map(code).join(', '),
        help,
      ]),
    ),
    '',
    ...table(
      ['Label', 'Values'],
      Object.entries(LABELS).map(([name, values]) => [code(name), values]),
    ),
    '',
    `A metric with a model label keeps its first ${MAX_LABEL_SETS} label sets. Later ones are counted with \`_OTHER\` as their model,`,
    'operation and error type, so clients cannot create series without bound.',
    '',
    `Buckets end at ${BUCKETS.join(', ')} seconds.`,
    '',
  ];
  await expect(lines.join('\n')).toMatchFileSnapshot(PAGE);
});
