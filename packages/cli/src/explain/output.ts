import { existsSync, realpathSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { styleText } from 'node:util';
import { type ReportOptions, renderReport } from '@tokenwait/ui';
import { fileProblem } from '../file-problem.ts';
import { UsageError } from '../settings/table.ts';
import { plain } from '../terminal.ts';

/** A style is for a whole line, so that the text can be made safe first. */
export type Line = string | { text: string; style: 'bold' | 'red' | 'yellow' };

export const bold = (text: string): Line => ({ text, style: 'bold' });

/** Past this, the page would be longer than a string can be. */
const MAX_REPORT_ROWS = 250_000;

export function printLines(lines: Line[]): void {
  const coloured = process.stdout.isTTY && process.stdout.hasColors();
  const shown = (line: Line): string =>
    typeof line === 'string' ? plain(line) : coloured ? styleText(line.style, plain(line.text)) : plain(line.text);
  print(lines.map(shown).join('\n'));
}

export function printJson(value: unknown): void {
  // JSON leaves some control characters as they are, and a terminal would obey them.
  const escaped = (mark: string): string => `\\u${mark.charCodeAt(0).toString(16).padStart(4, '0')}`;
  print(JSON.stringify(value, undefined, 2).replace(/[\x7f-\x9f\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, escaped));
}

function print(text: string): void {
  process.stdout.on('error', () => {}); // `| head` closes the pipe early.
  process.stdout.write(`${text}\n`);
}

/** Cells in columns. Those whose index is in `left` are text, and the rest figures. */
export function table(rows: string[][], left = [0]): string[] {
  const widths = (rows[0] ?? []).map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)));
  const padded = (cell: string, column: number): string =>
    left.includes(column) ? cell.padEnd(widths[column] ?? 0) : cell.padStart(widths[column] ?? 0);
  return rows.map((row) => `  ${row.map(padded).join('  ')}`.trimEnd());
}

export function reportHtml(report: ReportOptions): string {
  if (report.rows.length + (report.before?.length ?? 0) > MAX_REPORT_ROWS)
    throw new UsageError('The page takes up to 250,000 requests. Take a part, with --since and --until.');
  return renderReport(report);
}

export async function writeReport(path: string, sources: string[], report: ReportOptions): Promise<void> {
  if (sources.some((source) => isSameFile(source, path))) throw new UsageError('--html would overwrite the source.');
  await writeFile(path, reportHtml(report)).catch((error: unknown) => {
    throw new UsageError(`--html: ${fileProblem(path, error)}`);
  });
  console.error(`Wrote ${plain(path)}`);
}

function isSameFile(one: string, other: string): boolean {
  return existsSync(one) && existsSync(other) && realpathSync(one) === realpathSync(other);
}
