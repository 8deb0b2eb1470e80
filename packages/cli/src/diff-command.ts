import type { Reading } from '@tokenwait/analysis';
import {
  checkLimit,
  type Diff,
  diffRows,
  formatCount,
  formatTime,
  type LimitResult,
  orDash,
  percentileWords,
  precisePercent,
  targetRulesOf,
} from '@tokenwait/core';
import { exitCodeOf, limitWarnings, withLimitLines } from './explain/gate.ts';
import { load, sourcesIn } from './explain/load.ts';
import { type Line, printJson, printLines, table, writeReport } from './explain/output.ts';
import { select } from './explain/select.ts';
import { blockerLines, coverageLines, exampleLines, section } from './explain/shared-lines.ts';
import { DIFF_SETTINGS } from './settings/explain-settings.ts';
import { targetsOf } from './settings/proxy-settings.ts';
import { type Flags, readSettings, UsageError, type Values } from './settings/table.ts';

type Side = Pick<Reading, 'rows' | 'coverage'> & { name: string; warnings: string[] };

export async function runDiff(texts: string[], flags: Flags): Promise<void> {
  const settings = readSettings(DIFF_SETTINGS, flags, process.env);
  const [before, after] = await sidesOf(texts.map(sourcesIn), settings);
  const diff = diffRows(before.rows, after.rows);
  const limits = settings.limit.map((limit) => checkLimit(limit, after.rows, before.rows));
  const coverage: Record<string, Side['coverage']> =
    settings.split === undefined
      ? { 'Data before': before.coverage, 'Data after': after.coverage }
      : { Data: before.coverage };
  if (settings.json) printJson({ ...diff, limits, coverage: { before: before.coverage, after: after.coverage } });
  else
    printLines([
      ...withLimitLines(limits, diffLines(diff)),
      ...Object.entries(coverage).flatMap(([title, each]) => coverageLines(title, each)),
    ]);
  if (settings.html) {
    await writeReport(settings.html, texts.flatMap(sourcesIn), {
      title: `${before.name} against ${after.name}`,
      rows: after.rows,
      before: before.rows,
      isPartOfLoad: settings.tenant.length > 0,
      targets: targetRulesOf(targetsOf(settings)),
      coverage,
      warnings: [...limitWarnings(limits), ...before.warnings, ...after.warnings],
      traceUrl: settings.traceUrl,
    });
  }
  const results = limits.map(({ result }) => result);
  process.exitCode = exitCodeOf(settings.failOnRegression ? [...results, regressionResult(diff)] : results);
}

function regressionResult({ regressions, verdict }: Diff): LimitResult['result'] {
  if (regressions.length > 0) return 'broken';
  // A gate must not pass on data that could hide a doubled P99.
  return verdict === 'inconclusive' || verdict === 'too_little_data' ? 'unknown' : 'kept';
}

/** Each of `given` is the sources of one argument. */
async function sidesOf(given: string[][], settings: Values<typeof DIFF_SETTINGS>): Promise<[Side, Side]> {
  const { split } = settings;
  if (split === undefined) {
    const [before, after, more] = given;
    if (!before || !after || more)
      throw new UsageError(
        'Give two sources, or one and --split TIME. For a fleet, join the sources of each side with commas.',
      );
    if (before.includes('-') && after.includes('-')) throw new UsageError('Only one side can be standard input.');
    return [select(await load(before, settings), settings), select(await load(after, settings), settings)];
  }

  const { rows, coverage, name, warnings } = select(await load(given.flat(), settings, { aroundMs: split }), settings);
  const [early, late] = [rows.filter((row) => row.startMs < split), rows.filter((row) => row.startMs >= split)];
  if (early.length === 0 || late.length === 0) {
    const starts = Float64Array.from(rows, (row) => row.startMs).sort();
    const range = `${formatTime(starts[0] ?? 0)} to ${formatTime(starts.at(-1) ?? 0)}`;
    throw new UsageError(`--split is ${formatTime(split)}, but the requests of ${name} run from ${range}.`);
  }
  return [
    { rows: early, coverage, warnings, name: `${name} before ${formatTime(split)}` },
    { rows: late, coverage, warnings: [], name: 'after' },
  ];
}

function diffLines(diff: Diff): Line[] {
  const sides = (['before', 'after'] as const).map((name) => {
    const { requests, counts, ttft, goodput } = diff[name];
    const percentiles = (['p50', 'p90', 'p99'] as const).map((each) => percentileWords(ttft, each));
    return [name, formatCount(requests), formatCount(counts.slow), ...percentiles, orDash(goodput, precisePercent)];
  });
  return [
    { text: diff.headline, style: diff.regressions.length > 0 ? 'red' : 'bold' },
    '',
    ...table([['', 'requests', 'slow', 'P50 TTFT', 'P90 TTFT', 'P99 TTFT', 'goodput'], ...sides]),
    '',
    ...diff.notes.map((note) => `  ${note}`),
    ...section('Remedy', diff.remedy ? [`  ${diff.remedy}`] : []),
    ...section('Top blockers', blockerLines(diff.blockers)),
    ...section('Traces to open', exampleLines(diff.examples)),
  ];
}
