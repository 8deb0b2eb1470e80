import type { Reading } from '@tokenwait/analysis';
import {
  changesUnder,
  FILTERS,
  type FilterName,
  filtered,
  type RequestRow,
  targetRulesOf,
  unknownInTargets,
  valuesOf,
} from '@tokenwait/core';
import type { ReadingSettings } from '../settings/explain-settings.ts';
import { targetsOf } from '../settings/proxy-settings.ts';
import { UsageError } from '../settings/table.ts';
import { plain } from '../terminal.ts';
import { requests } from './shared-lines.ts';

/** Enough to spot a typo, on one line. */
const MAX_SUGGESTED_NAMES = 10;

/** Judges the requests against the targets that were given, and keeps those that pass the filters. */
export function select<Read extends Reading & { name: string }>(
  reading: Read,
  settings: ReadingSettings & { cause?: string[] },
): Read & { warnings: string[] } {
  const { name, coverage, rows: all } = reading;
  const rules = targetRulesOf(targetsOf(settings));
  let changed = 0;
  for (const row of rules.ttft.length + rules.decode.length > 0 ? all : []) {
    const changes = changesUnder(row, rules);
    if (!changes) continue;
    reading.revise(row, changes);
    changed++;
  }
  const isKnown = (key: FilterName) => (wanted: string) => all.some((row) => valuesOf(row, key).includes(wanted));
  const warnings: string[] = [];
  const warn = (text: string): void => {
    warnings.push(`${name}: ${text}`);
    console.error(plain(`tokenwait: ${name}: ${text}`));
  };
  for (const key of ['model', 'tenant'] as const) {
    for (const unknown of unknownInTargets(rules, key, isKnown(key)))
      warn(`a target names the ${key} ${JSON.stringify(unknown)}, which no request has. ${namesIn(all, key)}`);
  }

  const filters = FILTERS.flatMap((key) => (settings[key]?.length ? { key, wanted: settings[key] } : []));
  const rows = filtered(all, settings);
  const conditions = filters.map(({ key, wanted }) => `the ${key} ${wanted.join(' or ')}`).join(' and ');
  if (rows.length === 0) {
    const known = filters.map(({ key }) => namesIn(all, key)).join(' ');
    throw new UsageError(plain(`${name}: none of its ${requests(all.length)} has ${conditions}. ${known}`));
  }
  for (const { key, wanted } of filters) {
    for (const unknown of wanted.filter((each) => !isKnown(key)(each)))
      warn(`no request has the ${key} ${JSON.stringify(unknown)}. ${namesIn(all, key)}`);
  }

  const notes = [
    ...coverage.notes,
    ...(changed > 0 ? [`The given targets change the verdicts of ${requests(changed)}.`] : []),
    ...(filters.length > 0 ? [`Kept the ${requests(rows.length)}, of ${all.length}, with ${conditions}.`] : []),
  ];
  return { ...reading, rows, warnings, coverage: { ...coverage, notes } };
}

function namesIn(rows: readonly RequestRow[], key: FilterName): string {
  const names = [...new Set(rows.flatMap((row) => valuesOf(row, key)))].sort();
  if (names.length === 0) return `It has no ${key}s.`;
  return `Its ${key}s: ${names.slice(0, MAX_SUGGESTED_NAMES).join(', ')}${names.length > MAX_SUGGESTED_NAMES ? ', …' : '.'}`;
}
