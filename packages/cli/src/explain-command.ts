import { advise, analyze, checkLimit, summarizeBy, targetRulesOf } from '@tokenwait/core';
import type { ReportOptions } from '@tokenwait/ui';
import { outageLines, slowReplicaLines, wasteLines } from './explain/fleet-lines.ts';
import { exitCodeOf, limitWarnings, withLimitLines } from './explain/gate.ts';
import { load, sourcesIn } from './explain/load.ts';
import { printJson, printLines, writeReport } from './explain/output.ts';
import { select } from './explain/select.ts';
import { serveReport } from './explain/serve.ts';
import { coverageLines, requests } from './explain/shared-lines.ts';
import { groupLines, summaryLines } from './explain/summary-lines.ts';
import { findRequests, traceIdIn, traceLines } from './explain/trace-lines.ts';
import { EXPLAIN_SETTINGS } from './settings/explain-settings.ts';
import { targetsOf } from './settings/proxy-settings.ts';
import { type Flags, readSettings, UsageError, type Values } from './settings/table.ts';
import { plain } from './terminal.ts';

type Settings = Values<typeof EXPLAIN_SETTINGS>;
type Explanation = Awaited<ReturnType<typeof explain>>;

/** A client that reuses its `traceparent` can put thousands of requests in one trace. */
const MAX_DRAWN_REQUESTS = 20;

export async function runExplain(texts: string[], flags: Flags): Promise<void> {
  // Read anew for each load of a served page, so that `--since 15m` moves with the clock.
  const settingsNow = (): Settings => readSettings(EXPLAIN_SETTINGS, flags, process.env);
  const settings = settingsNow();
  const { trace, html, serve } = settings;
  if (trace && settings.by.length > 0) throw new UsageError('--trace draws one request, so --by has nothing to group.');
  if (trace && settings.limit.length > 0)
    throw new UsageError('--trace draws one request, and --limit is for a whole run.');
  if (settings.limit.some(({ kind }) => kind !== 'absolute'))
    throw new UsageError('A --limit with a sign is relative to an earlier run. Use diff, or leave the sign out.');
  const sources = texts.length > 0 ? texts.flatMap(sourcesIn) : ['-'];

  const explanation = await explain(sources, settings);
  if (trace) printTrace(trace, explanation, settings);
  else printAnalysis(explanation, settings);
  if (html) await writeReport(html, sources, reportOf(explanation, settings));
  if (serve === undefined) return;
  const readAgain = async (): Promise<ReportOptions> => reportOf(await explain(sources, settingsNow()), settings);
  await serveReport(settings, reportOf(explanation, settings), sources.includes('-') ? undefined : readAgain);
}

export async function explain(sources: string[], settings: Settings) {
  const { trace } = settings;
  const reading = await load(sources, settings, { traceId: trace && traceIdIn(trace) });
  const { rows, coverage, name, warnings } = select(reading, settings);
  const targets = targetRulesOf(targetsOf(settings));
  // Some tenants' or causes' requests alone are a lighter load than the engine had, and so is one trace.
  const isWholeLoad = settings.tenant.length + settings.cause.length === 0 && !trace;
  const analysis = analyze(rows, reading.rows);
  if (isWholeLoad) Object.assign(analysis, advise(rows, analysis, targets));
  // vLLM's own spans show no waste, which is not to say that there was none.
  if (coverage.fromEngineSpans >= reading.rows.length) analysis.waste = undefined;
  const limits = settings.limit.map((limit) => checkLimit(limit, rows));
  return { rows, coverage, name, warnings, targets, isWholeLoad, analysis, limits };
}

function printAnalysis({ rows, analysis, limits, coverage }: Explanation, settings: Settings): void {
  const by = [...new Set(settings.by)];
  const groups = by.length > 0 ? summarizeBy(rows, by) : undefined;
  process.exitCode = exitCodeOf(limits.map(({ result }) => result));
  if (settings.json) printJson({ ...analysis, groups, limits, coverage });
  else
    printLines([
      ...withLimitLines(limits, [...outageLines(analysis.outages), ...summaryLines(analysis)]),
      ...slowReplicaLines(analysis.slowReplicas),
      ...wasteLines(analysis.waste),
      ...(groups ? groupLines(by, groups, analysis) : []),
      ...coverageLines('Data', coverage),
    ]);
}

function printTrace(trace: string, { rows, name, coverage }: Explanation, { json }: Settings): void {
  const matches = findRequests(rows, trace);
  if (matches.length === 0)
    throw new UsageError(
      plain(`${name}: none of its ${requests(rows.length)} has the id ${trace}. ${coverage.notes.join(' ')}`),
    );
  const more = matches.length - MAX_DRAWN_REQUESTS;
  const drawn = matches.slice(0, MAX_DRAWN_REQUESTS).flatMap((row) => ['', ...traceLines(row)]);
  if (json) printJson({ matches, coverage });
  else
    printLines([
      ...drawn.slice(1),
      ...(more > 0 ? ['', `It has ${requests(more)} more, which --json lists.`] : []),
      ...coverageLines('Data', coverage),
    ]);
}

function reportOf(explanation: Explanation, { traceUrl }: Settings): ReportOptions {
  const { rows, name, coverage, warnings, limits, targets, isWholeLoad, analysis } = explanation;
  return {
    ...{ rows, analysis, targets, traceUrl },
    title: name,
    isPartOfLoad: !isWholeLoad,
    coverage: { Data: coverage },
    warnings: [...limitWarnings(limits), ...warnings],
  };
}
