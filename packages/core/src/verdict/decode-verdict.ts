import type { Evidence, Interval, Neighbour } from '../evidence/evidence.ts';
import { sum } from '../numbers.ts';
import { secondsPerToken } from '../phases.ts';
import type { RequestRecord } from '../record.ts';
import {
  type Blocker,
  blockerOf,
  type DecodeCause,
  type DecodeLoss,
  LEAST_SHARE,
  largest,
  mayName,
  type Targets,
} from './causes.ts';
import { remedyFor } from './remedies.ts';
import { decodeEvidence } from './sentences.ts';
import { overlap } from './slices.ts';
import { placementOf, timelineOf, workBy } from './timeline.ts';

export interface DecodeVerdict {
  cause: DecodeCause;
  evidence?: string;
  remedy?: string;
  blocker?: Blocker;
}

export interface DecodeEvidence extends Evidence {
  /** In which other streams had tokens and this one had none. */
  absences: Interval[];
}

/** An answer that takes longer than this many seconds is one that users notice. */
const LONG_OUTPUT = 5;

/** Why decoding took its time. Only a slow decode asks for the evidence. */
export function decodeVerdict(
  record: RequestRecord,
  gather: (decode: Interval) => DecodeEvidence,
  targets: Targets,
): DecodeVerdict | undefined {
  const perToken = secondsPerToken(record);
  if (perToken === undefined || record.firstTokenAt === undefined) return undefined;
  const decode = { from: record.firstTokenAt, to: record.lastTokenAt ?? record.endedAt };
  const duration = decode.to - decode.from;
  const facts = { record, duration, rate: 1 / perToken };
  if (facts.rate >= targets.tokensPerSecond) {
    if (duration <= LONG_OUTPUT) return { cause: 'none' };
    return {
      cause: 'long_output',
      evidence: decodeEvidence('long_output', { lost: 0, ...facts }),
      remedy: remedyFor('long_output'),
    };
  }

  const evidence = gather(decode);
  const { losses, others } = lossesOf(record, decode, duration / perToken, evidence);
  const [[leader, lost] = ['unexplained' as const, 0]] = largest(Object.entries(losses) as [DecodeLoss, number][]);
  const cause = lost >= LEAST_SHARE * duration ? leader : 'unexplained';
  // Many prefills can share the blame for a long answer, so the share is of the stalls, not of the whole.
  const culprit = cause === 'stalled_by_prefill' ? blockerOf(others, lost, evidence.learned.tokensPerByte) : undefined;
  const blocker = mayName(culprit, record.tenant, targets);
  return {
    cause,
    blocker,
    evidence: decodeEvidence(cause, { lost, blocker, evidence, ...facts }),
    remedy: remedyFor(cause),
  };
}

function lossesOf(
  record: RequestRecord,
  decode: Interval,
  tokens: number,
  evidence: DecodeEvidence,
): { losses: Record<DecodeLoss, number>; others: Map<Neighbour, number> } {
  const losses = {
    stalled_by_prefill: 0,
    preempted: 0,
    slow_engine: 0,
    slow_client: record.clientStall ?? 0,
    unexplained: 0,
  };
  // The engine runs on while a client does not read, so its steps say nothing about that stream's pace.
  if (evidence.severalEngines || losses.slow_client > (decode.to - decode.from) / 2)
    return { losses, others: new Map() };

  const timeline = timelineOf(evidence);
  const [first, last] = [evidence.scheduler[0], evidence.scheduler.at(-1)];
  const preempting = (last?.preemptionsTotal ?? 0) > (first?.preemptionsTotal ?? Number.POSITIVE_INFINITY);
  const siblingSlowdown = evidence.learned.sibling?.slowdown ?? 1;
  let [usualSteps, unseen] = [0, 0];
  const weights = timeline.slices.map((slice, index) => {
    const [spent, length] = [overlap(slice, decode), slice.to - slice.from];
    const usual = spent / slice.slowdown / siblingSlowdown;
    const mostly = (intervals: Interval[]): boolean => intervals.some((each) => overlap(each, slice) > length / 2);
    losses.slow_engine += spent - usual;
    usualSteps += (usual * slice.usualStep) / (decode.to - decode.from);
    if (mostly(evidence.stalls)) losses.slow_engine += usual;
    else if (mostly(evidence.absences)) losses[preempting ? 'preempted' : 'unexplained'] += usual;
    else {
      if (slice.isStep) unseen += ((timeline.unclaimed[index] ?? 0) * usual) / length;
      return usual / length;
    }
    return 0;
  });

  const others = workBy(timeline, weights);
  const own = placementOf(timeline, record);
  if (own) others.delete(own.request);
  losses.stalled_by_prefill = sum(others.values());
  losses[evidence.unseenTraffic ? 'stalled_by_prefill' : 'unexplained'] += unseen;
  // Without a stream, a preemption shows only as time that nothing else accounts for.
  const rest = decode.to - decode.from - tokens * usualSteps - sum(Object.values(losses));
  if (!record.streamed && preempting && rest > 0) losses.preempted += rest;
  return { losses, others };
}
