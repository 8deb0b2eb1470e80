import {
  causeWords,
  formatCount,
  formatPercent,
  formatTime,
  holderWords,
  legsOf,
  MIN_SHOWN_SECONDS,
  PART_NAMES,
  placedPhases,
  placeWords,
  type RequestRow,
} from '@tokenwait/core';
import { waterfall } from '../waterfall.ts';
import { bold, type Line, table } from './output.ts';
import { requests, seconds } from './shared-lines.ts';

/** The trace id in a bare id, a `traceparent`, a UUID or a link. Backends drop its leading zeros. */
export function traceIdIn(text: string): string | undefined {
  const id = /^00-([\da-f]{32})-|\/traces?\/([\da-f]+)/i.exec(text)?.slice(1).find(Boolean) ?? text.replaceAll('-', '');
  return /^[\da-f]{8,32}$/i.test(id) ? id.toLowerCase().padStart(32, '0') : undefined;
}

export function findRequests(rows: readonly RequestRow[], id: string): RequestRow[] {
  const traceId = traceIdIn(id);
  // vLLM puts a prefix on the client's X-Request-Id, and in its own span a prompt's index after it.
  const isNamed = (own: string): boolean =>
    [own, own.replace(/^(cmpl-.+)-\d+$/, '$1')].some((each) => each === id || each.replace(/^(chat)?cmpl-/, '') === id);
  return rows
    .filter((row) =>
      legsOf(row).some(
        (leg) => leg.traceId === traceId || leg.requestId === id || (leg.responseId && isNamed(leg.responseId)),
      ),
    )
    .sort((a, b) => a.startMs - b.startMs);
}

export function traceLines(row: RequestRow): Line[] {
  const { ttft, ttftLowerBound, cause, blocker, blocked, decode } = row;
  const listed = (...parts: unknown[]): string => parts.filter(Boolean).join(', ');
  const figure = (value: number | undefined, words: string, show = formatCount): string | undefined =>
    value === undefined ? undefined : `${show(value)} ${words}`;
  const wait =
    ttft === undefined && ttftLowerBound !== undefined
      ? `No token after ${seconds(ttftLowerBound)}`
      : `TTFT ${ttft === undefined ? 'unknown' : seconds(ttft)}${row.ttftEstimated ? ' (estimated)' : ''}`;
  const parts = Object.entries(row.wait)
    .filter(([, value]) => value >= MIN_SHOWN_SECONDS)
    .sort((a, b) => b[1] - a[1])
    .map(([part, value]) => `${seconds(value)} ${PART_NAMES[part as keyof typeof PART_NAMES] ?? part}`);
  const facts = {
    wait: listed(...parts),
    cause:
      cause === 'none'
        ? 'none: it was not slow'
        : cause &&
          listed(
            causeWords(cause, row.confidence, row.wait),
            row.confidence && `confidence ${row.confidence.toFixed(2)}`,
          ),
    evidence: row.evidence,
    blocker: blocker && listed(`trace ${blocker.traceId}`, blocker.tenant && `from ${blocker.tenant}`),
    holder: row.holder && holderWords(row.holder, cause),
    'its largest': row.holder?.traceIds?.join(', '),
    remedy: row.remedy,
    'held up': blocked && `${requests(blocked.requests)}, by ${seconds(blocked.seconds)} in all`,
    decode: decode?.evidence && [decode.evidence, decode.remedy].join(' ').trim(),
    'stalled by': decode?.blocker && `trace ${decode.blocker.traceId}`,
    tokens: listed(
      figure(row.inputTokens, 'in'),
      figure(row.cachedTokens, 'of them cached'),
      figure(row.outputTokens, 'out'),
      figure(row.acceptanceLength, 'a step', (length) => length.toFixed(1)),
    ),
    engine: listed(
      figure(row.running, 'running'),
      figure(row.waiting, 'waiting'),
      figure(row.kvCacheUsage, 'of the KV cache in use', formatPercent),
      figure(row.preemptions || undefined, 'preemptions'),
    ),
    GPU: listed(figure(row.gpuUtilization, 'busy', formatPercent), ...(row.throttleReasons ?? [])),
  };
  const bars = placedPhases(row).map((phase) => ({
    ...phase,
    note: listed(phase.leg && `${phase.leg} engine`, phase.estimated && 'estimated'),
  }));
  const known = Object.entries(facts).filter((fact): fact is [string, string] => Boolean(fact[1]));
  return [
    bold(`${wait}, ${seconds(row.duration)} in all (${row.outcome})`),
    `  ${listed(`trace ${row.traceId}`, row.responseId, row.requestId && `request id ${row.requestId}`, formatTime(row.startMs))}`,
    `  ${listed(row.model, row.tenant && `for ${row.tenant}`, placeWords(row))}`,
    '',
    ...waterfall(bars),
    '',
    ...table(known, [0, 1]),
  ];
}
