import type { SpanAttributes } from './attributes.ts';
import { type Cause, type DecodeCause, WAIT_ATTRIBUTES } from './causes/index.ts';
import type { Stage } from './engine/occupancy.ts';
import { PHASES, type PhaseName } from './phases.ts';
import type { EngineTiming, Outcome, RequestId, RequestStart } from './record.ts';

export const MISS_REASONS = ['changed', 'evicted', 'other_replica', 'restarted', 'unknown'] as const;
export type MissReason = (typeof MISS_REASONS)[number];

/** One request, as summaries and the page use it. Plain JSON; durations are seconds; unknown is absent. */
export interface RequestRow extends RequestId {
  /** Milliseconds since the epoch. */
  startMs: number;
  duration: number;
  /** `open` comes only from a live proxy. Its verdict is then provisional, and `stage` says where it is, if that is known. */
  outcome: Outcome | 'open';
  stage?: Stage;
  /** How many requests it stands for, under sampling. Absent means 1. */
  weight?: number;
  /** The id that the client gave it. */
  requestId?: string;
  /** vLLM's request id. */
  responseId?: string;
  model?: string;
  replica?: string;
  /** The data-parallel rank within the replica, where it is known. */
  engine?: number;
  /** What vLLM says of its settings, as `name=value` pairs. */
  replicaConfig?: string;
  /** On a few rows: what the proxy had learned of the engine. */
  engineModel?: string;
  tenant?: string;
  /** Under disaggregated prefill. The row of one leg has this and the next two, and that of both has `legs`. */
  leg?: RequestStart['leg'];
  prefillId?: string;
  ttftTarget?: number;
  legs?: [prefill: Omit<RequestRow, 'legs'>, decode: Omit<RequestRow, 'legs'>];
  ttft?: number;
  /** `ttft`, the phases and `itl` are estimates, and no measurements. */
  ttftEstimated?: boolean;
  ttftLowerBound?: number;
  phases: Partial<Record<PhaseName, number>>;
  phaseSource?: EngineTiming['source'];
  slow?: boolean;
  /** Its targets, where they are not the defaults. */
  targetSeconds?: number;
  targetTokensPerSecond?: number;
  cause?: Cause | 'none';
  confidence?: number;
  evidence?: string;
  remedy?: string;
  /** They add up to the TTFT or its lower bound, on fast requests too. */
  wait: Partial<Record<Cause | 'baseline', number>>;
  blocker?: RequestId & { tenant?: string; seconds?: number };
  holder?: { tenant?: string; share: number; description?: string; traceIds?: string[] };
  blocked?: { requests: number; seconds: number };
  missReason?: string;
  /** Prompt tokens that had been served before and were computed again, by the reason. */
  recomputed?: Partial<Record<MissReason, number>>;
  /** What was computed again after preemption. */
  preempted?: { tokens: number; seconds: number };
  /** `parseFingerprints` reads them. */
  fingerprints?: string;
  decode?: { cause: DecodeCause; evidence?: string; remedy?: string; blocker?: RequestId };
  inputTokens?: number;
  cachedTokens?: number;
  outputTokens?: number;
  /** An estimate in place of `outputTokens`, for a stream that was cut. */
  cutTokens?: number;
  itl?: number;
  /** The longest gap between two chunks, where nearly every chunk was one token. */
  longestStep?: number;
  acceptanceLength?: number;
  running?: number;
  waiting?: number;
  kvCacheUsage?: number;
  preemptions?: number;
  gpuUtilization?: number;
  throttleReasons?: string[];
}

/** A token that ends inside a character has no chunk of its own. A stream interval puts two or more in every chunk. */
const MAX_TOKENS_IN_STEP_CHUNK = 1.25;

/** The row of a request span. The live page and the file readers both come through here, so they agree. */
export function rowOf(
  span: RequestId & Pick<RequestRow, 'startMs' | 'duration'>,
  attributes: SpanAttributes,
): RequestRow {
  const idOf = (traceId?: string, spanId?: string): RequestId | undefined =>
    traceId && spanId ? { traceId, spanId } : undefined;
  const blocker = idOf(attributes['tokenwait.blocker.trace_id'], attributes['tokenwait.blocker.span_id']);
  const [victims, harm] = [attributes['tokenwait.blocked.requests'], attributes['tokenwait.blocked.seconds']];
  const heldShare = attributes['tokenwait.holder.share'];
  const decodeCause = attributes['tokenwait.decode.cause'] as DecodeCause | undefined;
  const missReason = attributes['tokenwait.prefix_cache.miss_reason'];
  const missed = attributes['tokenwait.prefix_cache.missed_tokens'];
  const repeated = attributes['tokenwait.preempted.tokens'];
  const tokensInChunk =
    Number(attributes['gen_ai.usage.output_tokens']) / Number(attributes['tokenwait.output_events']);
  const row: RequestRow = {
    traceId: span.traceId,
    spanId: span.spanId,
    startMs: span.startMs,
    duration: span.duration,
    outcome: attributes['tokenwait.outcome'] as Outcome,
    weight: attributes['tokenwait.sample_weight'],
    requestId: attributes['tokenwait.request_id'],
    responseId: attributes['gen_ai.response.id'],
    model: attributes['gen_ai.response.model'] ?? attributes['gen_ai.request.model'],
    replica: attributes['tokenwait.replica'],
    engine: attributes['tokenwait.engine'],
    replicaConfig: attributes['tokenwait.replica_config'],
    engineModel: attributes['tokenwait.engine_model'],
    tenant: attributes['tokenwait.tenant'],
    leg: attributes['tokenwait.leg'] as RequestRow['leg'],
    prefillId: attributes['tokenwait.leg.prefill_id'],
    ttftTarget: attributes['tokenwait.leg.ttft_target'],
    ttft: attributes['tokenwait.ttft'],
    ttftEstimated: attributes['tokenwait.ttft_estimated'],
    ttftLowerBound: attributes['tokenwait.ttft_lower_bound'],
    phases: {},
    phaseSource: attributes['tokenwait.phase.source'] as RequestRow['phaseSource'],
    slow: attributes['tokenwait.slow'],
    targetSeconds: attributes['tokenwait.target.ttft'],
    targetTokensPerSecond: attributes['tokenwait.target.tokens_per_second'],
    cause: attributes['tokenwait.cause'] as RequestRow['cause'],
    confidence: attributes['tokenwait.cause_confidence'],
    evidence: attributes['tokenwait.evidence'],
    remedy: attributes['tokenwait.remedy'],
    wait: {},
    blocker: blocker && {
      traceId: blocker.traceId,
      spanId: blocker.spanId,
      tenant: attributes['tokenwait.blocker.tenant'],
      seconds: attributes['tokenwait.blocker.seconds'],
    },
    holder:
      heldShare === undefined
        ? undefined
        : {
            tenant: attributes['tokenwait.holder.tenant'],
            share: heldShare,
            description: attributes['tokenwait.holder.description'],
            traceIds: attributes['tokenwait.holder.trace_ids'],
          },
    blocked: victims === undefined || harm === undefined ? undefined : { requests: victims, seconds: harm },
    missReason,
    recomputed: missed ? { [MISS_REASONS.find((reason) => reason === missReason) ?? 'unknown']: missed } : undefined,
    preempted: repeated ? { tokens: repeated, seconds: attributes['tokenwait.preempted.seconds'] ?? 0 } : undefined,
    fingerprints: attributes['tokenwait.prompt.fingerprints'],
    decode: decodeCause && {
      cause: decodeCause,
      evidence: attributes['tokenwait.decode.evidence'],
      remedy: attributes['tokenwait.decode.remedy'],
      blocker: idOf(attributes['tokenwait.decode.blocker.trace_id'], attributes['tokenwait.decode.blocker.span_id']),
    },
    inputTokens: attributes['gen_ai.usage.input_tokens'],
    cachedTokens: attributes['gen_ai.usage.cache_read.input_tokens'],
    outputTokens: attributes['gen_ai.usage.output_tokens'],
    cutTokens: attributes['tokenwait.cut_tokens'],
    itl: attributes['tokenwait.itl.mean'],
    longestStep: tokensInChunk < MAX_TOKENS_IN_STEP_CHUNK ? attributes['tokenwait.itl.max'] : undefined,
    acceptanceLength: attributes['tokenwait.speculation.acceptance_length'],
    running: attributes['tokenwait.scheduler.running'],
    waiting: attributes['tokenwait.scheduler.waiting'],
    kvCacheUsage: attributes['tokenwait.scheduler.kv_cache_usage'],
    preemptions: attributes['tokenwait.scheduler.preemptions'],
    gpuUtilization: attributes['tokenwait.gpu.utilization'],
    throttleReasons: attributes['tokenwait.gpu.throttle_reasons'],
  };
  for (const [phase, name] of PHASE_NAMES) if (attributes[name] !== undefined) row.phases[phase] = attributes[name];
  for (const [cause, name] of WAIT_ATTRIBUTES) if (attributes[name] !== undefined) row.wait[cause] = attributes[name];
  return row;
}

/** Milliseconds since the epoch. */
export const endMsOf = (row: RequestRow): number => row.startMs + 1000 * row.duration;

/** Its TTFT, or else how long it is known to have waited. */
export const waitOf = (row: RequestRow): number | undefined => row.ttft ?? row.ttftLowerBound;

const PHASE_NAMES = PHASES.map((phase) => [phase, `tokenwait.phase.${phase}`] as const);
