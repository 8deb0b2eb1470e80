import {
  type Breakdown,
  causeWords,
  formatCount,
  formatItl,
  formatPercent,
  formatTime,
  type Group,
  type Grouping,
  isEstimated,
  MIN_SHOWN_SECONDS,
  PART_NAMES,
  PHASES,
  precisePercent,
  type Summary,
  sum,
} from '@tokenwait/core';
import { holderLines, openLines } from './holder-lines.ts';
import { bold, type Line, table } from './output.ts';
import { blockerLines, exampleLines, percentile, requests, seconds, section } from './shared-lines.ts';

const PERCENTILES = ['p50', 'p90', 'p99', 'max'] as const;
/** About one screen. */
const MAX_SHOWN_GROUPS = 30;
const BAR_COLUMNS = 24;
const UNANSWERED = {
  open: 'still open with no token seen: counted with the wait so far, where that is over the target',
  abandoned: 'abandoned before a token: counted with the time waited, which is a lower bound',
  rejected: 'rejected: not in the percentiles',
  failed: 'failed before a token: in the percentiles only where they outlasted P99',
  unmeasured:
    "with no TTFT, because they had neither a stream nor vLLM's --enable-per-request-metrics: not in the percentiles",
};
const MISSES = { slow_ttft: 'missed the TTFT target', slow_decode: 'decoded too slowly', failed: 'failed' };

export function summaryLines(summary: Summary): Line[] {
  const { ttft, counts, fromMs = 0, toMs = 0, slowFromMs, slowToMs = 0, rate, cause, remedy } = summary;
  const share = (count: number): string => `${formatCount(count)} (${formatPercent(count / summary.requests)})`;
  const figures = PERCENTILES.map((name) => `${name.replace(/^p/, 'P')} ${percentile(ttft, name)}`).join('   ');
  const tenants = summary.blockingTenants.map((each) => `${each.tenant} ${seconds(each.seconds)}`).join(', ');
  const slowRange = slowFromMs === undefined ? '' : `, from ${formatTime(slowFromMs)} to ${formatTime(slowToMs)}`;
  return [
    `${requests(summary.requests)} from ${formatTime(fromMs)} to ${formatTime(toMs)}${rate ? `, ${+rate.toPrecision(3)} a second` : ''}`,
    '',
    bold(ttft.p50 === undefined ? 'TTFT is unknown' : `TTFT   ${figures}`),
    ...(ttft.p50 === undefined ? [] : [`  ${share(counts.slow)} over the target${slowRange}`]),
    ...(ttft.estimated
      ? [`  ${share(ttft.estimated)} with an estimated TTFT, since they were not streamed and vLLM gave no timings`]
      : []),
    ...Object.entries(UNANSWERED).flatMap(([fate, words]) => {
      const count = counts[fate as keyof typeof UNANSWERED];
      return count > 0 ? `  ${share(count)} ${words}` : [];
    }),
    ...goodputLines(summary),
    ...section('Open now', openLines(summary.open)),
    ...waitLines(summary),
    ...(cause && cause !== 'none' ? section(`Cause: ${causeText(summary)}`, [`  ${remedy}`]) : []),
    ...section('Holders', holderLines(summary.holders)),
    ...section('Top blockers', [...blockerLines(summary.blockers), ...(tenants ? [`  By tenant: ${tenants}`] : [])]),
    ...section('Traces to open', exampleLines(summary.examples)),
    ...section('The whole request', wholeLines(summary)),
  ];
}

function goodputLines({ goodput, targetResults }: Summary): Line[] {
  if (goodput === undefined) return [];
  const judged = requests(sum(Object.values(targetResults)));
  const misses = Object.entries(MISSES).flatMap(([result, words]) => {
    const count = targetResults[result as keyof typeof MISSES];
    return count > 0 ? `, ${formatCount(count)} ${words}` : [];
  });
  const met = `  ${formatCount(targetResults.met)} of ${judged} met all their targets`;
  return section(`Goodput   ${precisePercent(goodput)}`, [met + misses.join('')]);
}

function causeText({ cause, confidence, tail }: Pick<Summary, 'cause' | 'confidence' | 'tail'>): string {
  return cause && cause !== 'none' ? causeWords(cause, confidence, tail?.causes ?? {}) : '';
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

export function groupLines(by: Grouping[], groups: Group[], holders: Summary['holders']): Line[] {
  // A tenant that floods the engine gets its slots first, so its own figures are often the best in the table.
  const harmBy = ({ tenant }: Group['keys']): string => {
    const holder = by.join() === 'tenant' && holders.find((each) => each.tenant === tenant);
    return holder ? `← held up ${requests(holder.requests)}` : '';
  };
  const shown = groups.slice(0, MAX_SHOWN_GROUPS);
  const rows = shown.map(({ keys, goodput, requests, counts, ttft, cause, confidence, tail, itl, cacheHitRatio }) => [
    ...by.map((key) => shortened(keys[key] ?? '(none)')),
    formatCount(requests),
    formatCount(counts.slow),
    percentile(ttft, 'p50'),
    percentile(ttft, 'p99'),
    seconds(itl.p50),
    cacheHitRatio === undefined ? '-' : formatPercent(cacheHitRatio),
    goodput === undefined ? '-' : precisePercent(goodput),
    causeText({ cause, confidence, tail }),
    harmBy(keys),
  ]);
  const more = groups.length - shown.length;
  return [
    ...section(`By ${by.join(' and ')}`, [
      ...table(
        [
          [
            ...by.map(() => ''),
            'requests',
            'slow',
            'P50 TTFT',
            'P99 TTFT',
            'ITL',
            'cached',
            'goodput',
            "the tail's cause",
            '',
          ],
          ...rows,
        ],
        [...by.keys(), by.length + 7, by.length + 8],
      ),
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
