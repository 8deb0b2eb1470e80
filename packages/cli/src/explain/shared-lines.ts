import type { Coverage } from '@tokenwait/analysis';
import { blockerWords, type Example, formatSeconds, harmWords, orDash, plural, type TopBlocker } from '@tokenwait/core';
import { bold, type Line, table } from './output.ts';

export const seconds = (value: number | undefined): string => orDash(value, formatSeconds);
export const requests = (count: number): string => plural(count, 'request');

export function section(title: string, lines: Line[]): Line[] {
  return lines.length > 0 ? ['', bold(title), ...lines] : [];
}

export function blockerLines(blockers: TopBlocker[]): string[] {
  const rows = blockers.map((blocker) => [blocker.traceId, harmWords(blocker), blockerWords(blocker)]);
  return table(rows, [0, 1, 2]);
}

export function exampleLines(examples: Example[]): string[] {
  const rows = examples.map(({ traceId, ttft, abandoned, open }) => [
    traceId,
    `${abandoned || open ? '≥ ' : ''}${seconds(ttft)}`,
  ]);
  const evidence = examples[0]?.evidence;
  return [...table(rows), ...(evidence ? [`  Of the first: ${evidence}`] : [])];
}

export function coverageLines(title: string, { complete, notes }: Coverage): Line[] {
  const heading: Line = complete ? bold(title) : { text: `${title}: incomplete`, style: 'yellow' };
  return ['', heading, ...notes.map((note) => `  ${note}`)];
}
