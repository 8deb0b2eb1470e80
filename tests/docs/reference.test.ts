// `npm run docs` rewrites each page from its marker down.
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { ATTRIBUTES } from '@tokenwait/core';
import { expect, test } from 'vitest';
import { flagOf, variableOf } from '../../packages/cli/src/settings/table.ts';
import { MAX_LABEL_SETS } from '../../packages/proxy/src/worker/metrics/label-limit.ts';
import { BUCKETS, LABELS, METRICS } from '../../packages/proxy/src/worker/metrics/table.ts';
import { COMMANDS } from '../kit/manual.ts';

const code = (text: string): string => `\`${text}\``;

/** Padded, as the formatter wants it. */
function table(head: string[], rows: string[][]): string {
  const widths = head.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column]?.length ?? 0)));
  return [head, widths.map((width) => '-'.repeat(width)), ...rows]
    .map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`)
    .join('\n');
}

async function expectPage(name: string, blocks: string[]): Promise<void> {
  const path = fileURLToPath(new URL(`../../docs/${name}`, import.meta.url));
  const [prose] = /^.*-->/s.exec(readFileSync(path, 'utf8')) ?? [];
  await expect(`${[prose, ...blocks].join('\n\n')}\n`).toMatchFileSnapshot(path);
}

test('docs/settings.md lists every setting of every command', () =>
  expectPage(
    'settings.md',
    Object.entries(COMMANDS).flatMap(([command, settings]) => [
      `## ${code(`tokenwait ${command}`)}`,
      ...(command === 'check' ? ['It takes every setting of `proxy`, and these.'] : []),
      table(
        ['Flag', 'Variable', 'Default', 'Meaning'],
        Object.entries(settings).map(([name, { takes, doc, default: preset, variables = {}, flagOnly }]) => [
          code(takes ? `${flagOf(name)} ${takes}` : flagOf(name)),
          flagOnly ? '' : [variableOf(name), ...Object.keys(variables)].map(code).join(', '),
          preset ? code(preset) : '',
          doc,
        ]),
      ),
    ]),
  ));

test('docs/attributes.md lists every attribute', () =>
  expectPage(
    'attributes.md',
    Object.entries(ATTRIBUTES).flatMap(([heading, attributes]) => [
      `## ${heading}`,
      table(
        ['Attribute', 'Type', 'Meaning'],
        Object.entries(attributes).map(([name, [type, meaning]]) => [code(name), type, meaning]),
      ),
    ]),
  ));

test('docs/metrics.md lists every metric and label', () =>
  expectPage('metrics.md', [
    table(
      ['Metric', 'Type', 'Labels', 'Meaning'],
      Object.entries(METRICS).map(([name, [type, labels, help]]) => [
        code(name),
        type,
        labels.map(code).join(', '),
        help,
      ]),
    ),
    table(
      ['Label', 'Values'],
      Object.entries(LABELS).map(([name, values]) => [code(name), values]),
    ),
    `A metric with a model label keeps its first ${MAX_LABEL_SETS} label sets. Later ones are counted with \`_OTHER\` as their model,
operation and error type, so clients cannot create series without bound.`,
    `Buckets end at ${BUCKETS.join(', ')} seconds.`,
  ]));
