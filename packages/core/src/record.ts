export type Outcome = 'ok' | 'client_closed' | 'upstream_error' | 'truncated' | 'timeout' | 'rejected';

/** Durations in seconds. The engine's clock is not ours, so it never gives times. */
export interface EngineTiming {
  source: 'response' | 'engine_span' | 'estimated';
  queue: number;
  prefill: number;
  decode?: number;
}

/** How much of a prompt had been served before, in bytes of its text. Each count includes the one above it. */
export interface PromptReuse {
  /** Numbers the prompts that one process has hashed. */
  serial?: number;
  /** The longest prefix that this replica served. */
  prefixHere: number;
  /** When that prefix was last served. */
  servedAt?: number;
  /** The longest prefix that any replica served. */
  prefixAnywhere: number;
  /** vLLM's count of its tokens, where it was the whole of the last prompt that had it, as in a growing history. */
  tokensAnywhere?: number;
  /** The `serial` of the last prompt that had that prefix. */
  follows?: number;
  /** With data parallelism: the longest prefix that this request's own rank served, where that is known. */
  prefixOnRank?: number;
  /**
   * A still longer prefix, which an earlier prompt had taken to this replica without getting a token for it yet. vLLM caches
   * blocks as it schedules them (`KVCacheManager.allocate_slots`), so the later prompt mostly finds them all the same.
   */
  pending?: { bytes: number; follows: number };
  /** Served at any position. */
  seen: number;
  /** Where the prompt parts from those before it. Message -1 is what precedes the messages: tools, instructions. */
  partsAt?: { message: number; offset: number };
}

export interface Prompt {
  /** Of text alone: no JSON keys, no media. */
  bytes: number;
  /** Set where the token count cannot be told from the text: media, token ids, several prompts. */
  opaque?: boolean;
  /** The server cuts the prompt to this many tokens. */
  maxTokens?: number;
  reuse?: PromptReuse;
}

export interface RequestId {
  traceId: string;
  spanId: string;
}

/** What is known of a request when it goes upstream. Times are seconds on one monotonic clock. */
export interface RequestStart extends RequestId {
  startedAt: number;
  sentAt?: number;
  replica?: string;
  /** Such as `SGLang`, where the server says that it is an engine other than vLLM. */
  otherEngine?: string;
  /** The data-parallel rank within the replica, where it is known. With `replica`, it identifies the engine. */
  rank?: number;
  /**
   * Under disaggregated prefill, which of the request's two legs this is. Before the router it is both, and the steps that
   * we see are the decode engine's. Absent where one engine does it all.
   */
  leg?: 'prefill' | 'decode' | 'both';
  /** False on routes whose replies we do not read, such as embeddings. */
  generates: boolean;
  streamed: boolean;
  model?: string;
  tenant?: string;
  /** The id that the client gave it. */
  requestId?: string;
  /** Choices times prompts: how many sequences the engine runs for it. */
  sequences?: number;
  /** The LoRA adapter that its model names. */
  adapter?: string;
  /** A hash of the schema or grammar that constrains its output. */
  grammar?: string;
  /** With --scheduling-policy priority, the lowest goes first. Absent means 0. */
  priority?: number;
  prompt?: Prompt;
}

/** Everything measured about one request. Unknown is absent. */
export interface RequestRecord extends RequestStart {
  headersAt?: number;
  firstEventAt?: number;
  firstTokenAt?: number;
  /** The reply was not streamed and vLLM gave no timings, so `firstTokenAt` comes from the engine's other traffic. */
  firstTokenEstimated?: boolean;
  firstOutputAt?: number;
  firstAnswerAt?: number;
  lastTokenAt?: number;
  endedAt: number;
  outcome: Outcome;
  /** The reply could not be read, so a first token may have passed unseen. */
  unobserved?: boolean;
  /** How long it was queued and in prefill, as vLLM reported or as we estimated. */
  timing?: EngineTiming;
  inputTokens?: number;
  cachedTokens?: number;
  outputTokens?: number;
  /** Under speculative decoding: its tokens for each step after the first. */
  acceptanceLength?: number;
  /** Gaps between chunks. A chunk can hold several tokens. */
  gaps?: { p50: number; p99: number; max: number };
  /** Seconds in which we stopped reading the upstream because the client was not reading us. */
  clientStall?: number;
  /** When our own event loop stood still, so that what the engine sent was read late. */
  lags?: { from: number; to: number }[];
}

/** Every record has every key, known or not, so that V8 gives them all one quick shape. */
export function recordOf(
  known: RequestStart & Partial<RequestRecord>,
  end: Pick<RequestRecord, 'model' | 'endedAt' | 'outcome' | 'lags'>,
): RequestRecord {
  return {
    traceId: known.traceId,
    spanId: known.spanId,
    startedAt: known.startedAt,
    sentAt: known.sentAt,
    replica: known.replica,
    otherEngine: known.otherEngine,
    rank: known.rank,
    leg: known.leg,
    generates: known.generates,
    streamed: known.streamed,
    model: end.model,
    tenant: known.tenant,
    requestId: known.requestId,
    sequences: known.sequences,
    adapter: known.adapter,
    grammar: known.grammar,
    priority: known.priority,
    prompt: known.prompt,
    headersAt: known.headersAt,
    firstEventAt: known.firstEventAt,
    firstTokenAt: known.firstTokenAt,
    firstTokenEstimated: known.firstTokenEstimated,
    firstOutputAt: known.firstOutputAt,
    firstAnswerAt: known.firstAnswerAt,
    lastTokenAt: known.lastTokenAt,
    endedAt: end.endedAt,
    outcome: end.outcome,
    unobserved: known.unobserved,
    timing: known.timing,
    inputTokens: known.inputTokens,
    cachedTokens: known.cachedTokens,
    outputTokens: known.outputTokens,
    acceptanceLength: known.acceptanceLength,
    gaps: known.gaps,
    clientStall: known.clientStall,
    lags: end.lags,
  } satisfies Record<keyof RequestRecord, unknown>;
}

export function keyOf({ traceId, spanId }: RequestId): string {
  return `${traceId}-${spanId}`;
}

/** Whether this is only one engine's part of a disaggregated request. */
export const isOneLeg = ({ leg }: { leg?: string }): boolean => leg === 'prefill' || leg === 'decode';
