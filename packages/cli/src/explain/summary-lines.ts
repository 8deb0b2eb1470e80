import {
  type Breakdown,
  blockingTenantWords,
  countWords,
  formatCount,
  formatItl,
  formatPercent,
  formatTime,
  GROUP_COLUMNS,
  type Group,
  type Grouping,
  goodputWords,
  isEstimated,
  leadingCauseWords,
  MIN_SHOWN_SECONDS,
  PART_NAMES,
  PHASES,
  percentileWords,
  precisePercent,
  type Summary,
  tenantHarmWords,
} from '@tokenwait/core';
import { holderLines, openLines } from './holder-lines.ts';
import { bold, type Line, table } from './output.ts';
import { blockerLines, exampleLines, requests, seconds, section } from './shared-lines.ts';

const PERCENTILES = ['p50', 'p90', 'p99', 'max'] as const;
/** About one screen. */
const MAX_SHOWN_GROUPS = 30;
const BAR_COLUMNS = 24;

export function summaryLines(summary: Summary): Line[] {
  const { ttft, fromMs = 0, toMs = 0, rate, goodput, remedy } = summary;
  const figures = PERCENTILES.map((name) => `${name.replace(/^p/, 'P')} ${percentileWords(ttft, name)}`).join('   ');
  const [cause, tenants] = [leadingCauseWords(summary), blockingTenantWords(summary)];
  return [
    `${requests(summary.requests)} from ${formatTime(fromMs)} to ${formatTime(toMs)}${rate ? `, ${+rate.toPrecision(3)} a second` : ''}`,
    '',
    bold(ttft.p50 === undefined ? 'TTFT is unknown' : `TTFT   ${figures}`),
    ...countWords(summary, formatTime).map((words) => `  ${words}`),
    ...(goodput === undefined ? [] : section(`Goodput   ${precisePercent(goodput)}`, [`  ${goodputWords(summary)}`])),
    ...section('Open now', openLines(summary.open)),
    ...waitLines(summary),
    ...(cause ? section(`Cause: ${cause}`, [`  ${remedy}`]) : []),
    ...section('Holders', holderLines(summary.holders)),
    ...section('Top blockers', [...blockerLines(summary.blockers), ...(tenants ? [`  ${tenants}`] : [])]),
    ...section('Traces to open', exampleLines(summary.examples)),
    ...section('The whole request', wholeLines(summary)),
  ];
}

function waitLines({ tail, median }: Summary): Line[] {
  if (!tail || !median) return [];
  const rowsOf = (kind: 'phases' | 'causes', names: string[]): string[][] =>
    names.flatMap((name) => {
      const of = (breakdown: Breakdown): number => (breakdown[kind] as Record<string, number>)[name] ?? 0;
      if (Math.max(of(tail), of(median)) < MIN_SHOWN_SECONDS) return [];
      const label = kind === 'causes' ? PART_NAMES[name as keyof typeof PART_NAMES] : name;
      const bar = '█'.repeat(Math.round(BAR_COLUMNS * Math.max(0, Math.min(1, of(tail) / tail.ttft))));
      const mark = ({ estimatedShare }: Breakdown): string =>
        kind === 'phases' && estimatedShare > 0 && isEstimated(name, { phaseSource: 'estimated' }) ? '≈ ' : '';
      return [[`  ${label}`, ...[median, tail].map((each) => mark(each) + seconds(of(each))), bar]];
    });
  const causes = Object.entries(tail.causes).sort((a, b) => b[1] - a[1]);
  const rows = [
    ['', 'median', `slowest ${formatPercent(tail.share)}`, ''],
    ['Mean TTFT', seconds(median.ttft), seconds(tail.ttft), ''],
    ['By phase'],
    ...rowsOf('phases', [...PHASES, 'unknown']),
    ['By cause'],
    ...rowsOf('causes', [...new Set([...causes.map(([name]) => name), ...Object.keys(median.causes)])]),
  ];
  const estimated = `  ≈ Estimated, not measured, for ${formatPercent(median.estimatedShare)} of the median and ${formatPercent(tail.estimatedShare)} of the slowest: vLLM gave no timings.`;
  return section('Where the wait went', [
    ...table(rows, [0, 3]),
    ...(median.estimatedShare + tail.estimatedShare > 0 ? [estimated] : []),
  ]);
}

function wholeLines(summary: Summary): string[] {
  const { tokensPerSecond, cacheHitRatio } = summary;
  const row = (name: string, { p50, p99 }: Summary['itl'], show: (value: number) => string): string[] =>
    p50 === undefined || p99 === undefined ? [name, 'unknown'] : [name, `P50 ${show(p50)}`, `P99 ${show(p99)}`];
  const decodes = Object.entries(summary.decodeCauses)
    .filter(([cause]) => cause !== 'none')
    .map(([cause, count]) => `${formatCount(count)} ${cause.replaceAll('_', ' ')}`);
  const rows = [
    row('End to end', summary.endToEnd, seconds),
    row('Prompt tokens', summary.inputTokens, formatCount),
    row('Answer tokens', summary.outputTokens, formatCount),
    row('ITL', summary.itl, formatItl),
    ['Tokens a second', tokensPerSecond === undefined ? 'unknown' : `P50 ${tokensPerSecond.toFixed(1)}`],
    ['Cache hit rate', cacheHitRatio === undefined ? 'unknown' : formatPercent(cacheHitRatio)],
  ];
  const lines = table([['', '', ''], ...rows], [0, 1, 2]).slice(1);
  return decodes.length > 0 ? [...lines, `  Slow or long decodes: ${decodes.join(', ')}`] : lines;
}

export function groupLines(by: Grouping[], groups: Group[], whole: Summary): Line[] {
  const shown = groups.slice(0, MAX_SHOWN_GROUPS);
  const heads = [...by.map(() => ''), ...Object.keys(GROUP_COLUMNS), "the tail's cause", ''];
  const rows = shown.map((group) => {
    const harm = by.join() === 'tenant' ? tenantHarmWords(group.name, whole) : '';
    return [
      ...by.map((key) => shortened(group.keys[key] ?? '(none)')),
      ...Object.values(GROUP_COLUMNS).map((cell) => cell(group)),
      leadingCauseWords(group),
      harm && `← ${harm}`,
    ];
  });
  const more = groups.length - shown.length;
  return [
    ...section(`By ${by.join(' and ')}`, [
      ...table([heads, ...rows], [...by.keys(), heads.length - 2, heads.length - 1]),
      ...(more > 0 ? [`  and ${formatCount(more)} more with a lower P99, which --json lists`] : []),
    ]),
    ...section(
      'Speed at similar prompt sizes',
      by.join() === 'replica' && groups.length > 1 ? shown.flatMap(slowdownLine) : [],
    ),
  ];
}

const shortened = (name: string): string => (name.length > 40 ? `${name.slice(0, 20)}…${name.slice(-19)}` : name);

function slowdownLine({ name, likeWork: slowdown }: Group): string[] {
  if (name === undefined) return [];
  if (!slowdown) return [`  ${name}: too few of its requests are similar to another replica's`];
  const times = (['prefill', 'decode'] as const).flatMap((phase) =>
    slowdown[phase] === undefined ? [] : `${phase} ${slowdown[phase].toFixed(2)}`,
  );
  return [`  ${name}: ${times.join(' and ')} times as long as on ${slowdown.against}`];
}
