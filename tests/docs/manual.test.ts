import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ATTRIBUTES } from '@tokenwait/core';
import { Command } from 'commander';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { addFlags } from '../../packages/cli/src/settings/flags.ts';
import { readSettings } from '../../packages/cli/src/settings/table.ts';
import { COMMANDS, commandsOf, PAGES, ROOT, textOf } from '../kit/manual.ts';

const ATTRIBUTE_NAMES = Object.values(ATTRIBUTES).flatMap(Object.keys);

const found = (page: string, pattern: RegExp): string[] => [...textOf(page).matchAll(pattern)].map(([, text]) => text);

const anchorsOf = (page: string): string[] =>
  found(page, /^#+ (.*)/gm).map((title) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

/** Why the command would refuse this line's flags, if it would. */
function refusal(line: string): string[] {
  const [, name, rest] = /\btokenwait(?:\.js)? (proxy|check|explain|diff|demo|sim)\b([^|&>]*)/.exec(line) ?? [];
  if (!name) return [];
  const words = [...rest.matchAll(/'([^']*)'|"([^"]*)"|(\S+)/g)].map((match) => match[1] ?? match[2] ?? match[3]);
  const table = name === 'check' ? { ...COMMANDS.proxy, ...COMMANDS.check } : COMMANDS[name];
  const command = addFlags(new Command(), table).argument('[sources...]').exitOverride();
  try {
    readSettings(table, command.parse(words, { from: 'user' }).opts(), {});
    return [];
  } catch (error) {
    return [`${line}: ${error.message}`];
  }
}

describe.each(PAGES)('%s', (page) => {
  test('every link leads to a file, and to a heading that it has', () => {
    const broken = found(page, /\]\((?!https?:)([^)]+)\)/g).filter((link) => {
      const [file, anchor] = link.split('#');
      const target = file ? join(dirname(page), file) : page;
      return !existsSync(join(ROOT, target)) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
    });
    expect(broken).toEqual([]);
  });

  test('the flags and values of every command are accepted', () => {
    expect(commandsOf(page).flatMap(refusal)).toEqual([]);
  });

  test('every npm script and attribute that it names exists', () => {
    expect(Object.keys(manifest.scripts)).toEqual(expect.arrayContaining(found(page, /npm run (?:-s )?(\w[\w:]*)/g)));
    const unknown = found(page, /`(tokenwait\.[a-z_.]+)\*?`/g).filter(
      (name) => !ATTRIBUTE_NAMES.some((known) => (name.endsWith('.') ? known.startsWith(name) : known === name)),
    );
    expect(unknown).toEqual([]);
  });
});

test('the README lists every page of the manual', () => {
  expect(found('README.md', /^\| \[.*?\]\((docs\/[^)]+)\)/gm).sort()).toEqual(
    PAGES.filter((page) => page.startsWith('docs/')).sort(),
  );
});

test.each(['docs/vllm.md', 'docker-compose.yml', 'examples/helm/templates/deployment.yaml'])(
  "the set-up in %s keeps our scrapes out of vLLM's access log",
  (file) => {
    const [paths = ''] = found(file, /--disable-access-log-for-endpoints[ =](\S+)/g);
    expect(paths.split(',')).toEqual(expect.arrayContaining(['/metrics', '/metrics/']));
  },
);
