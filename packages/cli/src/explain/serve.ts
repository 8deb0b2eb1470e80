import { servePage } from '@tokenwait/proxy';
import type { ReportOptions } from '@tokenwait/ui';
import type { EXPLAIN_SETTINGS } from '../settings/explain-settings.ts';
import { UsageError, type Values } from '../settings/table.ts';
import { lineWriter } from '../terminal.ts';
import { reportHtml } from './output.ts';

/** Loads of the page within this time of a reading share it, so that a team which opens one link reads Jaeger once. */
const MIN_READ_INTERVAL_MS = 2000;

/** Serves the report until SIGINT or SIGTERM. Each load of the page reads the sources again, where `readAgain` can. */
export async function serveReport(
  settings: Values<typeof EXPLAIN_SETTINGS>,
  first: ReportOptions,
  readAgain?: () => Promise<ReportOptions>,
): Promise<void> {
  const log = lineWriter(process.stderr);
  let report = { ...first, readMs: readAgain && Date.now() };
  let html = Promise.resolve(reportHtml(report));
  let dueAt = performance.now() + MIN_READ_INTERVAL_MS;
  const refreshed = async (read: () => Promise<ReportOptions>): Promise<string> => {
    dueAt = Number.POSITIVE_INFINITY;
    try {
      const next = { ...(await read()), readMs: Date.now() };
      const text = reportHtml(next);
      report = next;
      return text;
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      const warning = `This is the last reading that worked. The newest failed: ${error.message}`;
      return reportHtml({ ...report, warnings: [warning, ...(report.warnings ?? [])] });
    } finally {
      dueAt = performance.now() + MIN_READ_INTERVAL_MS;
    }
  };
  const server = await servePage({
    host: settings.adminHost,
    port: settings.serve ?? 0,
    names: settings.adminAllowHost,
    token: settings.adminToken,
    log,
    html() {
      if (readAgain && performance.now() >= dueAt) html = refreshed(readAgain);
      return html;
    },
  });
  const stopped = new Promise((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve));
  log(`The page is at ${server.url}/ until Ctrl-C.`);
  await stopped;
  await server.close();
}
