import type { LimitResult } from '@tokenwait/core';
import type { Line } from './output.ts';
import { section } from './shared-lines.ts';

export const EXIT_CODES = { failed: 1, usage: 2, undecided: 3 };

const STYLES = { broken: 'red', unknown: 'yellow' } as const;

/** What is known to be worse outranks what cannot be judged. */
export function exitCodeOf(results: LimitResult['result'][]): number | undefined {
  if (results.includes('broken')) return EXIT_CODES.failed;
  return results.includes('unknown') ? EXIT_CODES.undecided : undefined;
}

/** The limits that decide the exit code lead the output, and those that were kept follow it. */
export function withLimitLines(limits: LimitResult[], lines: Line[]): Line[] {
  const leading = (['broken', 'unknown'] as const).flatMap((wanted) =>
    limits.flatMap(({ result, text }) => (result === wanted ? { text, style: STYLES[wanted] } : [])),
  );
  const kept = limits.flatMap(({ result, text }) => (result === 'kept' ? `  ${text}` : []));
  return [...leading, ...(leading.length > 0 ? [''] : []), ...lines, ...section('Limits kept', kept)];
}

export const limitWarnings = (limits: LimitResult[]): string[] =>
  limits.flatMap(({ result, text }) => (result === 'kept' ? [] : text));
