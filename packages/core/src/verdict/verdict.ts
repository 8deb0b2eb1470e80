// Turns where a request's time went into a verdict: each cause takes its seconds, and the largest is named.
import type { Blocker, CacheMiss, Explanation } from '../causes/cause.ts';
import { type Cause, DECODE_CAUSES, type DecodeCause, WAIT_CAUSES } from '../causes/index.ts';
import type { Evidence, Interval, Neighbour } from '../engine/evidence.ts';
import { type PrefillSample, prefillSizesOf, promptTokens } from '../engine/prefill-cost.ts';
import { formatCount, formatSeconds, largest } from '../numbers.ts';
import { secondsPerToken } from '../phases.ts';
import { type EngineTiming, isOneLeg, type RequestRecord } from '../record.ts';
import { confidenceOf } from './confidence.ts';
import { decodeTimeOf, onTargetTime } from './decode-time.ts';
import { estimateTiming } from './estimate.ts';
import type { Holder } from './holder.ts';
import { withoutDoubtfulMiss } from './inferred-miss.ts';
import { prefillSampleOf, timelineOf } from './timeline.ts';
import { type QueuedTime, waitTimeOf } from './wait-time.ts';

export interface Targets {
  ttftSeconds: number;
  tokensPerSecond: number;
  /** Name no blocker or holder of another tenant. */
  isolateTenants: boolean;
}

export interface Verdict<Name> {
  cause: Name | 'none';
  /** The name of the cause's rule that decided. */
  rule?: string;
  evidence?: string;
  remedy?: string;
  /** As it may be shown. */
  blocker?: Blocker;
}

export interface WaitVerdict extends Verdict<Cause> {
  /** They add up to the TTFT, or to its lower bound. */
  seconds: Record<Cause | 'baseline', number>;
  confidence?: number;
  /** Whom to charge with the harm, even where it may not be shown. */
  culprit?: Blocker;
  /** As it may be shown. */
  holder?: Holder;
  miss?: CacheMiss;
  /** For one of two legs: the TTFT target, which is for their sum. */
  sharedTarget?: number;
  /** Where the engine gave no timings. */
  estimate?: EngineTiming;
  /** What this request shows of the engine's prefill cost. */
  prefillSample?: PrefillSample;
}

/** Removing a cause or a blocker that took less of the time than this would make no difference that anyone notices. */
export const MIN_SHARE = 0.1;
/** Where others' prefills are the cause, the largest is worth naming unless it is one of a crowd of twenty or more. */
const MIN_SHARE_OF_PREFILLS = 0.05;

/** Why a request waited for its first token. `queued` is the start of a long wait, which `evidence` then leaves out. */
export function waitVerdict(
  record: RequestRecord,
  waitEnd: number,
  evidence: Evidence,
  queued: readonly QueuedTime[],
  targets: Targets,
): WaitVerdict {
  const wait = waitEnd - record.startedAt;
  const timeline = evidence.severalEngines ? undefined : timelineOf(evidence);
  const { facts, others, overrunSeconds } = waitTimeOf(record, waitEnd, evidence, timeline, queued);
  const shares = shareAmong(WAIT_CAUSES, facts);
  const seconds = { baseline: facts.baselineSeconds } as WaitVerdict['seconds'];
  for (const share of shares) seconds[share.cause.name] = share.seconds;
  // Such time is no cost of the prompt's tokens, and must not be learned as that.
  const { segments, adapterLoads } = facts;
  const interrupted = segments.ownLag + segments.stall + adapterLoads.own + adapterLoads.others > 0;
  const verdict: WaitVerdict = {
    cause: 'none',
    seconds,
    miss: facts.miss,
    sharedTarget: isOneLeg(record) ? targets.ttftSeconds : undefined,
    estimate: timeline && !record.timing ? estimateTiming(record, waitEnd, timeline, evidence) : undefined,
    prefillSample: interrupted ? undefined : prefillSampleOf(record, timeline, evidence),
  };
  // Two legs that are each within the target can miss it together. The longer one's evidence is then what explains that.
  const slow = wait > targets.ttftSeconds;
  if (!slow && wait <= (verdict.sharedTarget ?? Infinity) / 2) return verdict;

  const { cause, rule, taken, runnerUpSeconds } = leaderOf(shares, wait);
  // A step that was mostly an adapter's load does not show how long the prefills in it took.
  if (adapterLoads.own + adapterLoads.others > segments.otherPrefills) others.clear();
  // Where a limit is the cause, it may have stood through the last prefills too: a step that ran out of KV blocks with
  // nine tenths of its token budget spent looks like a full one.
  if (taken?.notAdmitted) others.clear();
  // A prefill that took far longer than its cost may be the first sign of a slowdown that has not lasted yet. The
  // others' prefills are then overstated as well, so a minor one may be no blocker at all.
  const overran = overrunSeconds >= MIN_SHARE * wait;
  if (overran && !taken?.otherPrefills) others.clear();
  const culprit = blockerAmong(others, wait * (taken?.otherPrefills ? MIN_SHARE_OF_PREFILLS : MIN_SHARE), evidence);
  facts.blocker = shown(culprit, record, targets);
  facts.isolateTenants = targets.isolateTenants;
  const confidence = confidenceOf({
    lead: (seconds[cause.name] - runnerUpSeconds) / wait,
    ttftEstimated: Boolean(record.firstTokenEstimated),
    prefillCostKnown: Boolean(evidence.learned.prefillCost) && !overran,
    partialView: Boolean(evidence.unseenTraffic || evidence.severalEngines || evidence.scheduler[0]?.fromSpans),
  });
  return Object.assign(verdict, {
    cause: slow ? cause.name : 'none',
    rule,
    confidence: cause.name === 'unexplained' ? 0 : confidence,
    evidence: cause.evidence(facts, `${formatSeconds(seconds[cause.name])} of its ${formatSeconds(wait)} wait`, rule),
    remedy: forEngineOf(record, cause.remedyFor?.(facts) ?? cause.remedy),
    blocker: facts.blocker,
    culprit: slow ? culprit : undefined,
  });
}

function forEngineOf({ otherEngine }: RequestRecord, remedy: string): string {
  return otherEngine && /--|vLLM/.test(remedy)
    ? `This server is ${otherEngine}, so look for its own match to what helps on vLLM: ${remedy}`
    : remedy;
}

/** Why decoding took its time. Only a decode that missed its target asks for the evidence. */
export function decodeVerdict(
  record: RequestRecord,
  absences: readonly Interval[],
  evidenceOf: (decode: Interval) => Evidence,
  targets: Targets,
): Verdict<DecodeCause> | undefined {
  const perToken = secondsPerToken(record);
  if (perToken === undefined || record.firstTokenAt === undefined) return undefined;
  const decode = { from: record.firstTokenAt, to: record.lastTokenAt ?? record.endedAt };
  const duration = decode.to - decode.from;
  const evidence = 1 / perToken < targets.tokensPerSecond ? evidenceOf(decode) : undefined;
  const { facts, others } = evidence
    ? decodeTimeOf(record, decode, duration / perToken, absences, evidence)
    : onTargetTime(record, duration);
  const { cause, rule, seconds, taken } = leaderOf(shareAmong(DECODE_CAUSES, facts), duration);
  if (!evidence && cause.name === 'unexplained') return { cause: 'none' };
  // Many prefills can share the blame for a long answer, so the blocker's share is of the stalls and not of the whole.
  if (evidence && taken?.otherPrefills)
    facts.blocker = shown(blockerAmong(others, seconds * MIN_SHARE_OF_PREFILLS, evidence), record, targets);
  const speed = `${formatCount(record.outputTokens ?? 0)} tokens came at ${(1 / perToken).toFixed(1)} a second`;
  return {
    cause: cause.name,
    rule,
    evidence: speed + cause.evidence(facts, `${formatSeconds(seconds)} of ${formatSeconds(duration)}`, rule),
    remedy: forEngineOf(record, cause.remedyFor?.(facts) ?? cause.remedy),
    blocker: facts.blocker,
  };
}

interface Share<Definition> {
  cause: Definition;
  seconds: number;
  rule: string;
  taken?: Partial<Record<string, number>>;
}

/** No cause can get more of a segment than is left, so the parts add up whatever a cause asks for. */
function shareAmong<Facts extends { segments: object }, Definition extends Explanation<Facts>>(
  causes: readonly Definition[],
  facts: Facts,
): Share<Definition>[] {
  const left = { ...facts.segments } as Record<string, number>;
  return causes.map((cause) => {
    const finding = cause.detect(facts);
    const taken = finding?.takes as Share<Definition>['taken'];
    let seconds = 0;
    for (const segment in taken) {
      const granted = Math.max(0, Math.min(taken[segment] || 0, left[segment] as number));
      (left[segment] as number) -= granted;
      seconds += granted;
    }
    return { cause, seconds, rule: finding?.rule ?? '', taken };
  });
}

/** The largest share, or else that of `unexplained`, which is last. */
function leaderOf<Definition>(
  shares: Share<Definition>[],
  total: number,
): Share<Definition> & { runnerUpSeconds: number } {
  const [first, second] = shares.toSorted((a, b) => b.seconds - a.seconds);
  const leader = first && first.seconds >= MIN_SHARE * total ? first : (shares.at(-1) as Share<Definition>);
  return { runnerUpSeconds: second?.seconds ?? 0, ...leader };
}

function blockerAmong(others: Map<Neighbour, number>, leastSeconds: number, evidence: Evidence): Blocker | undefined {
  const { tokensPerByte, prefillCost } = evidence.learned;
  for (const [other, seconds] of others) others.set(other, withoutDoubtfulMiss(seconds, other, evidence));
  const [[request, seconds = 0] = []] = largest(others);
  if (!request || seconds < leastSeconds) return undefined;
  // Only the cost of its tokens keeps a request from being charged with an unseen prefill that ran beside its own.
  if (evidence.unseenTraffic && !(prefillCost && prefillSizesOf(request, tokensPerByte))) return undefined;
  const { traceId, spanId, tenant } = request;
  return { traceId, spanId, tenant, seconds, tokens: promptTokens(request, tokensPerByte) };
}

function shown(blocker: Blocker | undefined, victim: RequestRecord, targets: Targets): Blocker | undefined {
  return targets.isolateTenants && blocker?.tenant !== victim.tenant ? undefined : blocker;
}
