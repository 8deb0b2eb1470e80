// Makes one row of a request's two legs: the client's TTFT, the seconds of both engines by cause, and one verdict.
import { CAUSES, type Cause, PART_NAMES, remedyFor } from '../causes/index.ts';
import { formatSeconds, highest, largest, lowest, sum } from '../numbers.ts';
import { type RequestRow, waitOf } from '../row.ts';
import { confidenceOf } from '../verdict/confidence.ts';
import { MIN_SHARE } from '../verdict/verdict.ts';

type Parts<Name extends string> = Partial<Record<Name, number>>;

/** The row has the prefill leg's ids, since those are what its victims name. */
export function joinedRow(prefill: RequestRow, decode: RequestRow): RequestRow {
  const offset = decodeOffsetOf(prefill, decode);
  const gap = Math.max(0, offset - prefill.duration);
  const later = (seconds: number | undefined): number | undefined =>
    seconds === undefined ? undefined : offset + seconds;
  const waited = later(waitOf(decode));
  const { decode: decoding, ...waitPhases } = decode.phases;
  const { decode: _, ...prefillPhases } = prefill.phases;
  const row: RequestRow = {
    ...decode,
    traceId: prefill.traceId,
    spanId: prefill.spanId,
    startMs: prefill.startMs,
    duration: offset + decode.duration,
    leg: undefined,
    prefillId: undefined,
    legs: [prefill, decode],
    // Sampling chooses both legs or neither, and keeps a slow one in any case.
    weight: lowest([prefill.weight, decode.weight]),
    tenant: decode.tenant ?? prefill.tenant,
    ttft: later(decode.ttft),
    ttftLowerBound: later(decode.ttftLowerBound),
    phases: waited === undefined ? {} : added([prefillPhases, waitPhases, { handoff: gap }], waited, 'queue_wait'),
    phaseSource:
      prefill.phaseSource &&
      decode.phaseSource &&
      (prefill.phaseSource === 'estimated' ? 'estimated' : decode.phaseSource),
    wait: waited === undefined ? {} : added([prefill.wait, decode.wait, { unexplained: gap }], waited, 'kv_transfer'),
    blocked: prefill.blocked,
    missReason: prefill.missReason,
    recomputed: prefill.recomputed,
    // The row names the decode engine, whose prefix cache is not the one that decides what is computed.
    fingerprints: undefined,
    inputTokens: decode.inputTokens ?? prefill.inputTokens,
    cachedTokens: prefill.cachedTokens,
    waiting: highest([prefill.waiting, decode.waiting]),
    kvCacheUsage: highest([prefill.kvCacheUsage, decode.kvCacheUsage]),
  };
  if (decoding !== undefined) row.phases.decode = decoding;
  return waited === undefined ? row : Object.assign(row, verdictOf(row, waited, gap, [prefill, decode]));
}

/**
 * Seconds from the prefill leg's start to the decode leg's. The two are timed on different hosts, whose clocks differ. But
 * a decode leg that quotes the prefill leg's reply began after that reply.
 */
export function decodeOffsetOf(prefill: RequestRow, decode: RequestRow): number {
  return Math.max((decode.startMs - prefill.startMs) / 1000, decode.prefillId === undefined ? 0 : prefill.duration);
}

/**
 * Where a router sends both legs at once, they add up to more than the wait. The decode engine spends that time waiting
 * for blocks that do not exist yet, in the part called `overlapping`, which is no fault of the transfer's.
 */
function added<Name extends string>(lists: Parts<Name>[], total: number, overlapping: NoInfer<Name>): Parts<Name> {
  const parts = new Map<Name, number>();
  for (const [name, seconds] of lists.flatMap((list) => Object.entries(list) as [Name, number][]))
    parts.set(name, (parts.get(name) ?? 0) + seconds);
  const excess = Math.max(0, sum(parts.values()) - total);
  parts.set(overlapping, Math.max(0, (parts.get(overlapping) ?? 0) - excess));
  const scale = Math.min(1, total / sum(parts.values()));
  return Object.fromEntries(
    [...parts].flatMap(([name, seconds]) => (seconds > 0 ? [[name, seconds * scale]] : [])),
  ) as Parts<Name>;
}

type JoinedVerdict = Pick<RequestRow, 'slow' | 'cause' | 'confidence' | 'evidence' | 'remedy' | 'blocker' | 'holder'>;

function verdictOf({ wait }: RequestRow, waited: number, gap: number, legs: [RequestRow, RequestRow]): JoinedVerdict {
  const slow = legs.some((leg) => leg.slow) || waited > (lowest(legs.map((leg) => leg.ttftTarget)) ?? Infinity);
  if (!slow)
    return {
      slow,
      cause: 'none',
      confidence: undefined,
      evidence: undefined,
      remedy: undefined,
      blocker: undefined,
      holder: undefined,
    };
  const [first, second] = ranked(wait);
  const [cause, seconds] =
    first && first[1] >= MIN_SHARE * waited ? first : (['unexplained', wait.unexplained ?? 0] as const);
  const [blocker] = legs.flatMap((leg) => leg.blocker ?? []).sort((a, b) => (b.seconds ?? 0) - (a.seconds ?? 0));
  const leg = (legs[0].wait[cause] ?? 0) >= (legs[1].wait[cause] ?? 0) ? legs[0] : legs[1];
  // A leg's sentence, remedy and confidence are about its own largest cause.
  const own =
    leg.evidence !== undefined && (leg.slow ? leg.cause : ranked(leg.wait)[0]?.[0]) === cause ? leg : undefined;
  const inRouter = cause === 'unexplained' && gap > seconds / 2;
  const lead = (seconds - (second?.[1] ?? 0)) / waited;
  const byLead = confidenceOf({ lead, ttftEstimated: false, prefillCostKnown: true, partialView: !own });
  return {
    slow,
    cause,
    confidence: cause === 'unexplained' ? 0 : lowest([byLead, own?.confidence]),
    evidence: inRouter
      ? `${formatSeconds(gap)} passed between its two legs: the router took that long, or the two hosts' clocks differ.`
      : `On the ${leg.leg} engine: ${own?.evidence?.replace(/^./, (letter) => letter.toLowerCase()) ?? `${formatSeconds(leg.wait[cause] ?? 0)} of ${PART_NAMES[cause]}.`}`,
    remedy: inRouter
      ? "Check the router's CPU and its queue, and that both hosts keep time with NTP."
      : (own?.remedy ?? remedyFor(cause)),
    holder: own?.holder,
    blocker: cause === 'blocked_by_prefill' || (blocker?.seconds ?? 0) >= MIN_SHARE * waited ? blocker : undefined,
  };
}

function ranked(wait: RequestRow['wait']): [Cause, number][] {
  return largest(CAUSES.map((cause) => [cause, wait[cause] ?? 0]));
}
