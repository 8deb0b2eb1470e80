import { known, type SpanAttributes } from './attributes.ts';
import { WAIT_ATTRIBUTES } from './causes/index.ts';
import { formatEngineModel } from './engine/saved-model.ts';
import { dominantPhase } from './expand.ts';
import { secondsPerToken, waitEndOf } from './phases.ts';
import type { Report } from './report.ts';
import type { State } from './state.ts';
import { DEFAULTS } from './tracker.ts';

/** The attributes that a report adds to its request span. */
export function describeRequest(report: Report, into: SpanAttributes = {}): SpanAttributes {
  const { record, state, phases } = report;
  const since = (at: number | undefined): number | undefined => (at === undefined ? undefined : at - record.startedAt);
  const { inputTokens, cachedTokens, firstOutputAt, sentAt } = record;
  const perToken = secondsPerToken(record);
  const unsplit = !record.timing && phases.some(({ name }) => name === 'handoff');
  const attributes: SpanAttributes = {
    'tokenwait.outcome': record.outcome,
    'tokenwait.ended_in':
      record.outcome === 'ok' ? undefined : (phases.at(-1)?.name ?? (sentAt === undefined ? 'ingress' : 'upstream')),
    'tokenwait.replica': record.replica,
    'tokenwait.engine': record.rank,
    'tokenwait.leg': record.leg,
    'tokenwait.tenant': record.tenant,
    'tokenwait.engine_model': report.engineModel && formatEngineModel(report.engineModel),
    'tokenwait.ttft': since(record.firstTokenAt),
    'tokenwait.ttft_estimated': record.firstTokenEstimated,
    'tokenwait.ttft_lower_bound': record.firstTokenAt === undefined ? since(waitEndOf(record)) : undefined,
    'tokenwait.time_to_headers': since(record.headersAt),
    'tokenwait.time_to_first_event': since(record.firstEventAt),
    'tokenwait.time_to_first_output': since(firstOutputAt),
    'tokenwait.time_to_first_answer': since(record.firstAnswerAt),
    'tokenwait.phase.ingress': since(sentAt),
    'tokenwait.phase.source': record.timing?.source,
    'tokenwait.phase.unsplit': unsplit || undefined,
    'tokenwait.dominant_phase': unsplit ? undefined : dominantPhase(phases),
    'tokenwait.itl.mean': perToken,
    'tokenwait.itl.p50': record.gaps?.p50,
    'tokenwait.itl.p99': record.gaps?.p99,
    'tokenwait.itl.max': record.gaps?.max,
    'tokenwait.tokens_per_second': perToken ? 1 / perToken : undefined,
    'tokenwait.speculation.acceptance_length': record.acceptanceLength,
    'tokenwait.client_stall': record.clientStall,
    'tokenwait.prefix_cache.hit_ratio':
      inputTokens && cachedTokens !== undefined ? Math.min(1, cachedTokens / inputTokens) : undefined,
    'gen_ai.response.time_to_first_chunk':
      firstOutputAt === undefined || sentAt === undefined ? undefined : firstOutputAt - sentAt,
    'gen_ai.usage.input_tokens': inputTokens,
    'gen_ai.usage.output_tokens': record.outputTokens,
    'gen_ai.usage.cache_read.input_tokens': cachedTokens,
  };
  for (const part of [attributes, describeState(state), describeVerdict(report)]) known(part, into);
  for (const { name, from, to } of phases) into[`tokenwait.phase.${name}`] = to - from;
  for (const [cause, name] of WAIT_ATTRIBUTES) {
    const seconds = report.verdict?.seconds[cause] ?? 0;
    if (seconds > 1e-9) into[name] = seconds;
  }
  return into;
}

export function describePhase({ record }: Report, { name, state }: Report['phases'][number]): SpanAttributes {
  const own = known({
    'tokenwait.replica': record.replica,
    'tokenwait.phase.source': name === 'queue_wait' || name === 'prefill' ? record.timing?.source : undefined,
    'tokenwait.phase.unsplit': (name === 'handoff' && !record.timing) || undefined,
  });
  return known(describeState(state), own);
}

function describeVerdict({ slow, targets, verdict, decode, blocked, preempted }: Report): SpanAttributes {
  return {
    'tokenwait.slow': slow,
    'tokenwait.target.ttft': unless(DEFAULTS.ttftTarget, targets?.ttftSeconds),
    'tokenwait.target.tokens_per_second': unless(DEFAULTS.decodeTarget, targets?.tokensPerSecond),
    'tokenwait.leg.ttft_target': verdict?.sharedTarget,
    'tokenwait.cause': verdict?.cause,
    'tokenwait.cause_confidence': verdict?.confidence,
    'tokenwait.cause_rule': verdict?.rule,
    'tokenwait.evidence': verdict?.evidence,
    'tokenwait.remedy': verdict?.remedy,
    'tokenwait.blocker.trace_id': verdict?.blocker?.traceId,
    'tokenwait.blocker.span_id': verdict?.blocker?.spanId,
    'tokenwait.blocker.tenant': verdict?.blocker?.tenant,
    'tokenwait.blocker.seconds': verdict?.blocker?.seconds,
    'tokenwait.holder.tenant': verdict?.holder?.tenant,
    'tokenwait.holder.share': verdict?.holder?.share,
    'tokenwait.holder.description': verdict?.holder?.description,
    'tokenwait.holder.trace_ids': verdict?.holder?.traceIds,
    'tokenwait.blocked.requests': blocked?.requests,
    'tokenwait.blocked.seconds': blocked?.seconds,
    'tokenwait.prefix_cache.missed_tokens': verdict?.miss?.tokens,
    'tokenwait.prefix_cache.miss_reason': verdict?.miss?.reason,
    'tokenwait.prefix_cache.changed_message': verdict?.miss?.at?.message,
    'tokenwait.prefix_cache.changed_offset': verdict?.miss?.at?.offset,
    'tokenwait.preempted.tokens': preempted?.tokens,
    'tokenwait.preempted.seconds': preempted?.seconds,
    'tokenwait.decode.cause': decode?.cause,
    'tokenwait.decode.cause_rule': decode?.rule,
    'tokenwait.decode.evidence': decode?.evidence,
    'tokenwait.decode.remedy': decode?.remedy,
    'tokenwait.decode.blocker.trace_id': decode?.blocker?.traceId,
    'tokenwait.decode.blocker.span_id': decode?.blocker?.spanId,
    'tokenwait.decode.blocker.tenant': decode?.blocker?.tenant,
  };
}

const unless = (usual: number, value?: number): number | undefined => (value === usual ? undefined : value);

function describeState({ scheduler, gpu }: State): SpanAttributes {
  return {
    'tokenwait.scheduler.running': scheduler?.running,
    'tokenwait.scheduler.waiting': scheduler?.waiting,
    'tokenwait.scheduler.kv_cache_usage': scheduler?.kvCacheUsage,
    'tokenwait.scheduler.preemptions': scheduler?.preemptions,
    'tokenwait.scheduler.sample_age': scheduler?.age,
    'tokenwait.gpu.utilization': gpu?.utilization,
    'tokenwait.gpu.memory_bandwidth_utilization': gpu?.memoryBandwidthUtilization,
    'tokenwait.gpu.tensor_utilization': gpu?.tensorUtilization,
    'tokenwait.gpu.sm_occupancy': gpu?.smOccupancy,
    'tokenwait.gpu.sm_clock_mhz': gpu?.smClockMhz,
    'tokenwait.gpu.memory_clock_mhz': gpu?.memoryClockMhz,
    'tokenwait.gpu.throttle_reasons': gpu?.throttleReasons,
    'tokenwait.gpu.sample_age': gpu?.age,
  };
}
