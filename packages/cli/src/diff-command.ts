import type { Reading } from '@tokenwait/analysis';
import { type Diff, diffRows, formatCount, formatTime } from '@tokenwait/core';
import { load, sourcesIn } from './explain/load.ts';
import { type Line, printJson, printLines, table, writeReport } from './explain/output.ts';
import { blockerLines, coverageLines, exampleLines, percentile, section } from './explain/shared-lines.ts';
import { DIFF_SETTINGS } from './settings/explain-settings.ts';
import { type Flags, readSettings, UsageError, type Values } from './settings/table.ts';

type Side = Reading & { name: string };

/** A gate must not pass on data that could hide a doubled P99. */
const EXIT_CODES: Partial<Record<Diff['verdict'], number>> = { regressed: 1, inconclusive: 3, too_little_data: 3 };

export async function runDiff(texts: string[], flags: Flags): Promise<void> {
  const settings = readSettings(DIFF_SETTINGS, flags, process.env);
  const [before, after] = await sidesOf(texts.map(sourcesIn), settings);
  const diff = diffRows(before.rows, after.rows);
  if (settings.json) printJson({ ...diff, coverage: { before: before.coverage, after: after.coverage } });
  else
    printLines([
      ...diffLines(diff),
      ...(settings.split !== undefined
        ? coverageLines('Data', before.coverage)
        : [...coverageLines('Data before', before.coverage), ...coverageLines('Data after', after.coverage)]),
    ]);
  if (settings.html) {
    const report = { rows: after.rows, before: before.rows, title: `${before.name} against ${after.name}` };
    await writeReport(settings.html, texts.flatMap(sourcesIn), { ...report, traceUrl: settings.traceUrl });
  }
  if (settings.failOnRegression) process.exitCode = EXIT_CODES[diff.verdict];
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
    return [await load(before, settings), await load(after, settings)];
  }

  const { rows, coverage, name } = await load(given.flat(), settings, { aroundMs: split });
  const [early, late] = [rows.filter((row) => row.startMs < split), rows.filter((row) => row.startMs >= split)];
  if (early.length === 0 || late.length === 0) {
    const starts = Float64Array.from(rows, (row) => row.startMs).sort();
    const range = `${formatTime(starts[0] ?? 0)} to ${formatTime(starts.at(-1) ?? 0)}`;
    throw new UsageError(`--split is ${formatTime(split)}, but the requests of ${name} run from ${range}.`);
  }
  return [
    { rows: early, coverage, name: `${name} before ${formatTime(split)}` },
    { rows: late, coverage, name: 'after' },
  ];
}

function diffLines(diff: Diff): Line[] {
  const sides = (['before', 'after'] as const).map((name) => {
    const { requests, counts, ttft } = diff[name];
    const percentiles = (['p50', 'p90', 'p99'] as const).map((each) => percentile(ttft, each));
    return [name, formatCount(requests), formatCount(counts.slow), ...percentiles];
  });
  return [
    { text: diff.headline, style: diff.regressed ? 'red' : 'bold' },
    '',
    ...table([['', 'requests', 'slow', 'P50 TTFT', 'P90 TTFT', 'P99 TTFT'], ...sides]),
    '',
    ...diff.notes.map((note) => `  ${note}`),
    ...section('Remedy', diff.remedy ? [`  ${diff.remedy}`] : []),
    ...section('Top blockers', blockerLines(diff.blockers)),
    ...section('Traces to open', exampleLines(diff.examples)),
  ];
}
