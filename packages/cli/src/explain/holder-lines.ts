import { formatCount, overdueWords, type Summary, sum, topHolderWords } from '@tokenwait/core';
import { table } from './output.ts';

/** Those after them run the fewest requests. */
const MAX_SHOWN_TENANTS = 8;

export function holderLines(holders: Summary['holders']): string[] {
  return holders.flatMap((holder) => [
    `  ${topHolderWords(holder)}`,
    ...(holder.traceIds?.length ? [`    Its largest requests: ${holder.traceIds.join(', ')}`] : []),
  ]);
}

export function openLines(open: Summary['open']): string[] {
  if (!open) return [];
  const { tenants, overdue } = open;
  const stages = (['running', 'waiting', 'unknown'] as const).filter(
    (stage) => stage !== 'unknown' || tenants.some(({ unknown }) => unknown > 0),
  );
  const cells = (some: typeof tenants): string[] =>
    stages.map((stage) => formatCount(sum(some.map((each) => each[stage]))));
  const shown = tenants.some(({ tenant }) => tenant !== undefined) ? tenants.slice(0, MAX_SHOWN_TENANTS) : [];
  return [
    ...(overdue ? [`  ${overdueWords(overdue)}`] : []),
    ...table([
      ['', ...stages],
      ...shown.map((each) => [each.tenant?.slice(0, 40) ?? '(no tenant)', ...cells([each])]),
      ['In all', ...cells(tenants)],
    ]),
  ];
}
