import { formatCount, holderWords, overdueWords, type Summary, sum } from '@tokenwait/core';
import { table } from './output.ts';
import { requests, seconds } from './shared-lines.ts';

/** Those after them run the fewest requests. */
const MAX_SHOWN_TENANTS = 8;

export function holderLines(holders: Summary['holders']): string[] {
  return holders.flatMap((holder) => [
    `  ${holderWords(holder, holder.cause)}, and held up ${requests(holder.requests)} by ${seconds(holder.seconds)} in all.`,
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
