import { advise, checkLimit, slowReplicasOf, summarize, summarizeBy, targetRulesOf, wasteOf } from '@tokenwait/core';
import { slowReplicaLines, wasteLines } from './explain/fleet-lines.ts';
import { exitCodeOf, withLimitLines } from './explain/gate.ts';
import { load, sourcesIn } from './explain/load.ts';
import { printJson, printLines, writeReport } from './explain/output.ts';
import { select } from './explain/select.ts';
import { coverageLines, requests } from './explain/shared-lines.ts';
import { groupLines, summaryLines } from './explain/summary-lines.ts';
import { findRequests, traceIdIn, traceLines } from './explain/trace-lines.ts';
import { EXPLAIN_SETTINGS } from './settings/explain-settings.ts';
import { targetsOf } from './settings/proxy-settings.ts';
import { type Flags, readSettings, UsageError } from './settings/table.ts';
import { plain } from './terminal.ts';

/** A client that reuses its `traceparent` can put thousands of requests in one trace. */
const MAX_DRAWN_REQUESTS = 20;

export async function runExplain(texts: string[], flags: Flags): Promise<void> {
  const settings = readSettings(EXPLAIN_SETTINGS, flags, process.env);
  const by = [...new Set(settings.by)];
  const { trace, json, html, traceUrl } = settings;
  if (trace && by.length > 0) throw new UsageError('--trace draws one request, so --by has nothing to group.');
  if (trace && settings.limit.length > 0)
    throw new UsageError('--trace draws one request, and --limit is for a whole run.');
  if (settings.limit.some(({ kind }) => kind !== 'absolute'))
    throw new UsageError('A --limit with a sign is relative to an earlier run. Use diff, or leave the sign out.');
  const sources = texts.length > 0 ? texts.flatMap(sourcesIn) : ['-'];
  const reading = await load(sources, settings, { traceId: trace && traceIdIn(trace) });
  const { rows, coverage, name } = select(reading, settings);

  let remedy: string | undefined;
  if (trace) {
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
  } else {
    const [found, groups] = [summarize(rows), by.length > 0 ? summarizeBy(rows, by) : undefined];
    // Some tenants' or causes' requests alone are a lighter load than the engine had.
    const whole = settings.tenant.length + settings.cause.length === 0;
    const advice = whole ? advise(rows, found, targetRulesOf(targetsOf(settings))) : {};
    const summary = { ...found, ...advice };
    remedy = advice.remedy;
    // vLLM's own spans show no waste, which is not to say that there was none.
    const waste = coverage.fromEngineSpans < reading.rows.length ? wasteOf(rows, reading.rows) : undefined;
    const slowReplicas = slowReplicasOf(reading.rows);
    const limits = settings.limit.map((limit) => checkLimit(limit, rows));
    process.exitCode = exitCodeOf(limits.map(({ result }) => result));
    if (json) printJson({ ...summary, waste, slowReplicas, groups, limits, coverage });
    else
      printLines([
        ...withLimitLines(limits, summaryLines(summary)),
        ...slowReplicaLines(slowReplicas),
        ...wasteLines(waste),
        ...(groups ? groupLines(by, groups, summary.holders) : []),
        ...coverageLines('Data', coverage),
      ]);
  }
  if (html) await writeReport(html, sources, { rows, remedy, title: name, traceUrl });
}
