// Estimates the first token of an unstreamed request for which vLLM reported no timings. Two independent things point to
// it. Counting back from the reply's end, one step for each output token, finds it to within a few steps, but one of
// those can be a prefill of a second. Following the queue forward from its arrival narrows that to a step or
// two, but only if the queue was served in order. Where the two disagree for no reason that we can see, there is no
// estimate.
import type { EngineModel } from '../engine/engine-model.ts';
import type { Interval, Neighbour } from '../engine/evidence.ts';
import { leastPrefillSeconds } from '../engine/prefill-cost.ts';
import type { TrackedRequest } from '../engine/requests.ts';
import { clamp } from '../numbers.ts';
import type { RequestRecord } from '../record.ts';
import { followQueue } from './follow-queue.ts';
import { boundaryNear } from './slices.ts';
import { timelineOf } from './timeline.ts';

/** A time found by counting back, and how far off it can be. Without the gauges, a backlog blurs the count. */
type Count = Interval & { at: number; gauged: boolean };

/** A count of steps misses those whose chunks came together, and the gauges miss what changed between two samples. */
const MAX_COUNT_ERROR_SHARE = 0.1;
/** The reply's end can be read a step early or late, and the gauges lag by another. */
const COUNT_ERROR_STEPS = 3;
/** This bounds the evidence. Of the requests ahead, few can be in prefill for longer. */
const MAX_LOOK_BACK_SECONDS = 5;
/** The evidence must hold some steps, even where the streams on both sides had their first tokens together. */
const MIN_LOOK_BACK_SECONDS = 0.25;
/** An API server that has kept a request for this long is backed up, since even a long prompt takes it less. */
const MIN_BACKLOG_SECONDS = 0.5;
/** The gauges are read four times a second, but a busy API server can take this long to answer. */
const MAX_SCRAPE_SECONDS = 3;

/** Counting back by the gauges starts from the samples on both sides of the reply's end. */
export function awaitsGauges(record: RequestRecord, engine: EngineModel): boolean {
  const sampledAt = engine.gauges.samples.last?.at ?? Number.NEGATIVE_INFINITY;
  return sampledAt <= record.endedAt && engine.now < sampledAt + MAX_SCRAPE_SECONDS && needsEstimate(record, engine);
}

export function withEstimatedFirstToken(
  record: RequestRecord,
  request: TrackedRequest,
  engine: EngineModel,
): RequestRecord {
  if (!needsEstimate(record, engine)) return record;
  const counted = countBack(record.endedAt, (record.outputTokens ?? 1) / request.sequences - 1, engine);
  const { sentAt, arrivedAt = sentAt, streamAhead } = request;
  const passed = arrivedAt === record.endedAt || counted.to < (streamAhead?.firstTokenAt ?? Number.NEGATIVE_INFINITY);
  const jumped = passed && arrivedAt - sentAt >= MIN_BACKLOG_SECONDS;
  const firstTokenAt = jumped ? outOfTurn(request, counted, engine) : inTurn(record, request, counted, engine);
  return firstTokenAt === undefined ? record : { ...record, firstTokenAt, firstTokenEstimated: true };
}

/** Until a stream has shown some steps, nothing tells the time of a prefill from that of decoding. */
function needsEstimate(record: RequestRecord, engine: EngineModel): boolean {
  const { streamed, outcome, outputTokens, firstTokenAt, sentAt } = record;
  if (streamed || outcome !== 'ok' || firstTokenAt !== undefined || !outputTokens || sentAt === undefined) return false;
  return engine.steps.last !== undefined && engine.remembers(sentAt) && !engine.gauges.severalEngines(sentAt);
}

function inTurn(record: RequestRecord, request: TrackedRequest, count: Count, engine: EngineModel): number | undefined {
  const { endedAt, outputTokens = 1 } = record;
  const { sentAt, sequences, streamAhead, streamBehind } = request;
  const { samples } = engine.gauges;
  // A preempted request sat out some steps, and the longest of several sequences ran more steps than their mean.
  const preemptions = (samples.last?.preemptionsTotal ?? 0) > (samples.latest(sentAt)?.preemptionsTotal ?? Infinity);
  const counted = preemptions || sequences > 1 ? { ...count, from: Number.NEGATIVE_INFINITY } : count;

  // The stream behind has passed it if this prefill cannot have been done by then.
  const soonest = sentAt + leastPrefillSeconds(request, engine.profile.learned);
  const behind = streamBehind?.firstTokenAt ?? endedAt;
  const behindAt = behind < soonest ? endedAt : Math.min(behind, endedAt);
  const to = clamp(counted.to, sentAt, behindAt);
  const from = Math.max(streamAhead?.firstTokenAt ?? -Infinity, Math.max(sentAt, counted.from) - MAX_LOOK_BACK_SECONDS);
  const evidence = engine.evidenceAround({ from: Math.min(from, to - MIN_LOOK_BACK_SECONDS), to }, request);
  const timeline = timelineOf(evidence);
  const earliest = Math.min(followQueue(request, timeline, evidence, 'least'), behindAt);
  const unheld = clamp(followQueue(request, timeline, evidence, 'most'), earliest, behindAt);
  // A request that came just as a step was planned can have missed it, and the next step then holds a prefill.
  const next = timeline.slices[boundaryNear(timeline.slices, unheld)];
  const ifMissed = next?.from === unheld && next.excess > 0 ? Math.min(next.to, behindAt) : unheld;
  // A queue that still stood by then may have been held by a limit, and the prefills so far may have been others'.
  const latest = evidence.unseenTraffic || samples.next(unheld)?.waiting ? behindAt : ifMissed;
  const leftNoTimeToDecode = earliest >= endedAt && outputTokens > sequences;
  if (earliest > counted.to || latest < counted.from || leftNoTimeToDecode) return undefined;

  // Of the steps that held a prefill, it is the one nearest to the count.
  const wanted = clamp(counted.at, earliest, latest);
  let at = earliest;
  for (const slice of timeline.slices) {
    const end = slice.isStep ? slice.to : clamp(wanted, slice.from, slice.to);
    if (slice.excess > 0 && end <= latest && Math.abs(end - wanted) < Math.abs(at - wanted)) at = end;
  }
  return Math.max(sentAt, at);
}

/**
 * While new connections wait for a busy API server to accept them, a request on a kept-alive one passes them all. It then
 * reached the engine with the stream whose first token is nearest to the count.
 */
function outOfTurn(request: TrackedRequest, counted: Count, engine: EngineModel): number | undefined {
  const { sentAt } = request;
  if (!counted.gauged) return undefined;
  const distance = ({ firstTokenAt = Infinity }: Neighbour): number => Math.abs(firstTokenAt - counted.at);
  const [beside] = engine.requests.waits
    .during(counted)
    .filter(({ streamed, firstTokenAt = Infinity }) => streamed && firstTokenAt > sentAt && firstTokenAt <= counted.to)
    .filter((stream) => (stream.arrivedAt ?? sentAt) > sentAt)
    .sort((a, b) => distance(a) - distance(b));
  if (beside) engine.requests.arrivedWith(request, beside);
  return beside?.firstTokenAt;
}

/** When a sequence that ended at `end` had `tokens` still to come. */
function countBack(end: number, tokens: number, engine: EngineModel): Count {
  const bySteps = (count: number): Interval => {
    const at = engine.steps.latest(end, Math.round(count))?.at ?? Number.NEGATIVE_INFINITY;
    return { from: at, to: at };
  };
  const byGauges = (count: number): Interval => engine.gauges.progress.timeBefore(end, count) ?? bySteps(count);
  const error = MAX_COUNT_ERROR_SHARE * tokens + COUNT_ERROR_STEPS;
  const [{ from }, { to }] = [byGauges(tokens + error), byGauges(Math.max(0, tokens - error))];
  // The steps are the finer clock, but they stop while no stream is open.
  const [{ to: stepAt }, gauged] = [bySteps(tokens), byGauges(tokens)];
  const stepsFit = Number.isFinite(stepAt) && stepAt >= from && stepAt <= to;
  const at = stepsFit ? stepAt : (gauged.from + gauged.to) / 2;
  return {
    from,
    to,
    at,
    gauged: Number.isFinite(from) && engine.gauges.progress.timeBefore(end, tokens) !== undefined,
  };
}
