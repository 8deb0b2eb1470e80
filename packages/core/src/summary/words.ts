// The sentences and cells of a summary. The terminal and the page only lay them out, so that they say the same.
import { formatCount, formatSeconds, sum } from '../numbers.ts';
import type { TopBlocker } from './blockers.ts';
import { orDash, percent, plural, precisePercent } from './format.ts';
import type { Group } from './groups.ts';
import { holderWords, type TopHolder } from './holders.ts';
import type { Outage } from './outages.ts';
import type { Summary } from './summarize.ts';
import { causeWords, percentileSign } from './verdict-words.ts';

/** The terminal gives times in UTC, and the page in the reader's zone. */
type TimeFormat = (epochMs: number) => string;

const UNANSWERED = {
  open: 'still open with no token seen: counted with the wait so far, where that is over the target',
  abandoned: 'abandoned before a token: counted with the time waited, which is a lower bound',
  rejected: 'rejected: not in the percentiles',
  failed: 'failed before a token: in the percentiles only where they outlasted P99',
  unmeasured:
    "with no TTFT, because they had neither a stream nor vLLM's --enable-per-request-metrics: not in the percentiles",
};
const MISSES = { slow_ttft: 'missed the TTFT target', slow_decode: 'decoded too slowly', failed: 'failed' };

export function percentileWords(ttft: Summary['ttft'], name: Summary['ttft']['atLeast'][number]): string {
  return percentileSign(ttft, name) + orDash(ttft[name], formatSeconds);
}

/** How many were slow, and how those without a measured TTFT were counted. */
export function countWords({ requests, counts, ttft, slowFromMs, slowToMs = 0 }: Summary, time: TimeFormat): string[] {
  const share = (count: number): string => `${formatCount(count)} (${percent(count / requests)})`;
  const slowRange = slowFromMs === undefined ? '' : `, from ${time(slowFromMs)} to ${time(slowToMs)}`;
  return [
    ...(ttft.p50 === undefined ? [] : [`${share(counts.slow)} over the target${slowRange}`]),
    ...(ttft.estimated
      ? [`${share(ttft.estimated)} with an estimated TTFT, since they were not streamed and vLLM gave no timings`]
      : []),
    ...Object.entries(UNANSWERED).flatMap(([fate, words]) => {
      const count = counts[fate as keyof typeof UNANSWERED];
      return count > 0 ? `${share(count)} ${words}` : [];
    }),
  ];
}

export function goodputWords({ targetResults }: Summary): string {
  const judged = plural(sum(Object.values(targetResults)), 'request');
  const misses = Object.entries(MISSES).flatMap(([result, words]) => {
    const count = targetResults[result as keyof typeof MISSES];
    return count > 0 ? `, ${formatCount(count)} ${words}` : [];
  });
  return `${formatCount(targetResults.met)} of ${judged} met all their targets${misses.join('')}`;
}

/** Empty where no request was slow. */
export function leadingCauseWords({ cause, confidence, tail }: Summary): string {
  return cause && cause !== 'none' ? causeWords(cause, confidence, tail?.causes ?? {}) : '';
}

export function harmWords({ requests, seconds }: Pick<TopBlocker, 'requests' | 'seconds'>): string {
  return `held up ${plural(requests, 'request')} by ${formatSeconds(seconds)} in all`;
}

export const topHolderWords = (holder: TopHolder): string =>
  `${holderWords(holder, holder.cause)}, and ${harmWords(holder)}.`;

export function blockerWords({ inputTokens, tenant }: TopBlocker): string {
  return [inputTokens && plural(inputTokens, 'token'), tenant && `from ${tenant}`].filter(Boolean).join(' ');
}

/** Empty where no blocker has a tenant. */
export function blockingTenantWords({ blockingTenants }: Summary): string {
  const tenants = blockingTenants.map(({ tenant, seconds }) => `${tenant} ${formatSeconds(seconds)}`);
  return tenants.length > 0 ? `By tenant: ${tenants.join(', ')}` : '';
}

export function outageWords({ replica, requests, fromMs, toMs }: Outage, time: TimeFormat): [string, string] {
  return [
    `The engine${replica ? ` on ${replica}` : ''} is down, or fails every request.`,
    `${plural(requests, 'request')} failed from ${time(fromMs)} to ${time(toMs)}, with no answer since.`,
  ];
}

export const GROUP_COLUMNS = {
  requests: ({ requests }: Group) => formatCount(requests),
  slow: ({ counts }: Group) => formatCount(counts.slow),
  failed: ({ targetResults }: Group) => formatCount(targetResults.failed),
  'P50 TTFT': ({ ttft }: Group) => percentileWords(ttft, 'p50'),
  'P99 TTFT': ({ ttft }: Group) => percentileWords(ttft, 'p99'),
  ITL: ({ itl }: Group) => orDash(itl.p50, formatSeconds),
  cached: ({ cacheHitRatio }: Group) => orDash(cacheHitRatio, percent),
  goodput: ({ goodput }: Group) => orDash(goodput, precisePercent),
};

/** A tenant that floods the engine gets its slots first, so its own figures are often the best in the table. */
export function tenantHarmWords(tenant: string | undefined, { holders, blockingTenants }: Summary): string {
  const holder = holders.find((each) => each.tenant === tenant);
  const blocker = blockingTenants.find((each) => each.tenant === tenant);
  return [
    holder && `held up ${plural(holder.requests, 'request')}`,
    blocker && `blocked ${plural(blocker.requests, 'request')}`,
  ]
    .filter(Boolean)
    .join(', ');
}
