// Measures where the time after a request's first token went, in the segments that decode causes take from.
import type { DecodeFacts, DecodeSegments } from '../causes/cause.ts';
import { type Acceptance, MIN_ACCEPTANCE_FALL_RATIO } from '../engine/acceptance.ts';
import { type Evidence, type Interval, type Neighbour, overlap } from '../engine/evidence.ts';
import { sum } from '../numbers.ts';
import type { RequestRecord } from '../record.ts';
import { adapterLoadsIn } from './adapter-loads.ts';
import { mostlyIn, usualShareOf } from './slices.ts';
import { outrunSeconds, secondsWithPrefill } from './span-decode.ts';
import { placementOf, prefillSecondsBy, timelineOf } from './timeline.ts';

interface DecodeTime {
  facts: DecodeFacts;
  /** The seconds lost to each other request's prefill. */
  others: Map<Neighbour, number>;
}

function noTime(): DecodeSegments {
  return {
    onTarget: 0,
    clientStall: 0,
    slowdown: 0,
    stall: 0,
    absent: 0,
    otherPrefills: 0,
    unclaimed: 0,
    remainder: 0,
    extraSteps: 0,
  };
}

export function onTargetTime(record: RequestRecord, onTarget: number): DecodeTime {
  return { facts: { record, segments: Object.assign(noTime(), { onTarget }), preemptions: false }, others: new Map() };
}

export function decodeTimeOf(
  record: RequestRecord,
  decode: Interval,
  tokens: number,
  absences: readonly Interval[],
  evidence: Evidence,
): DecodeTime {
  const duration = decode.to - decode.from;
  const segments = Object.assign(noTime(), { clientStall: record.clientStall ?? 0 });
  const preemptions =
    (evidence.scheduler.at(-1)?.preemptionsTotal ?? 0) > (evidence.scheduler[0]?.preemptionsTotal ?? Infinity);
  const facts: DecodeFacts = { record, evidence, segments, preemptions };
  // The engine runs on while a client does not read, so its steps say nothing about that stream's speed.
  if (evidence.severalEngines || segments.clientStall > duration / 2) return { facts, others: new Map() };

  const timeline = timelineOf(evidence);
  let meanStepSeconds = 0;
  const weights = timeline.slices.map((slice, index) => {
    const spent = overlap(slice, decode);
    if (spent === 0) return 0;
    // Where nobody had tokens, as behind prefills that run in steps of their own, this stream was not the one left out.
    const absent = slice.isStep && mostlyIn(slice, absences);
    const idle = mostlyIn(slice, evidence.stalls) ? 'stall' : absent ? 'absent' : undefined;
    const againstSibling = spent / (evidence.sibling?.slowdown ?? 1);
    const atUsualSpeed = idle ? spent : againstSibling * usualShareOf(slice);
    segments.slowdown += spent - atUsualSpeed;
    meanStepSeconds += (againstSibling * slice.decodeStepSeconds) / slice.decodeSlowdown / duration;
    const weight = idle ? 0 : againstSibling / slice.slowdown / (slice.to - slice.from);
    if (idle) segments[idle] += spent;
    facts.slowPart = slice.slowPart ?? facts.slowPart;
    if (slice.isStep) segments.unclaimed += (timeline.unclaimed[index] ?? 0) * weight;
    return weight;
  });

  const others = prefillSecondsBy(timeline, weights);
  const own = placementOf(timeline, record);
  if (own) others.delete(own.request);
  const outrun = outrunSeconds(decode, tokens, evidence);
  facts.outrun = outrun > 0;
  segments.absent += outrun;
  // Requests that have not ended claim prefill time wherever they can have had it, and none counts while it sat out.
  const share = Math.min(1, secondsWithPrefill(decode, evidence) / sum(others.values())) * (1 - outrun / duration);
  if (share < 1) for (const [request, seconds] of others) others.set(request, seconds * share);
  segments.otherPrefills = sum(others.values());
  facts.adapterLoads = adapterLoadsIn(decode, timeline, evidence, own?.request);
  const stepCount = evidence.learned.acceptance
    ? countSteps(facts, evidence.learned.acceptance, tokens, duration, meanStepSeconds)
    : tokens;
  // Only a stream beside others that show each step shows its own absences.
  if (
    !record.streamed ||
    sum(timeline.slices.map((slice) => (slice.isStep ? overlap(slice, decode) : 0))) < duration / 2
  )
    segments.remainder = Math.max(0, duration - stepCount * meanStepSeconds - sum(Object.values(segments)));
  return { facts, others };
}

/** Under speculative decoding. Returns how many steps it needed, and puts any beyond those in `extraSteps`. */
function countSteps(
  facts: DecodeFacts,
  { usual = 0, leastUseful }: Acceptance,
  tokens: number,
  duration: number,
  stepSeconds: number,
): number {
  const { record, segments, preemptions } = facts;
  const decodingSeconds = duration - sum(Object.values(segments));
  // An unstreamed request took as many steps as fit into its time, unless it can have sat some out.
  const fitted = preemptions || !(stepSeconds > 0) ? usual || 1 : (tokens * stepSeconds) / decodingSeconds;
  const [length, expected] = [record.acceptanceLength ?? Math.max(1, fitted), Math.max(usual, leastUseful)];
  if (length * MIN_ACCEPTANCE_FALL_RATIO >= expected || (length === fitted && preemptions)) return tokens / length;
  facts.acceptance = { length, expected, usual: expected === usual };
  segments.extraSteps = Math.min(decodingSeconds, (tokens / length) * stepSeconds) * (1 - length / expected);
  return tokens / expected;
}
