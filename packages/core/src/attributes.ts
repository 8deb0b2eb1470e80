import { type Cause, DECODE_CAUSES, WAIT_CAUSES } from './causes/index.ts';

interface Types {
  string: string;
  strings: string[];
  boolean: boolean;
  count: number;
  number: number;
  seconds: number;
  share: number;
}

type Table = Record<string, readonly [type: keyof Types, meaning: string]>;

// The GenAI names are pinned here because the conventions package has them only as incubating.
const STANDARD = {
  'gen_ai.operation.name': ['string', '`chat`, `text_completion`, `embeddings`, or the kind of another route.'],
  'gen_ai.provider.name': ['string', 'Always `vllm`.'],
  'gen_ai.request.model': ['string', 'As the client sent it, cut to 256 characters.'],
  'gen_ai.request.stream': ['boolean', 'Only on streams.'],
  'gen_ai.request.choice.count': ['count', '`n`, when it is not 1.'],
  'gen_ai.request.max_tokens': ['count', 'From the request.'],
  'gen_ai.request.temperature': ['number', 'From the request.'],
  'gen_ai.request.top_p': ['number', 'From the request.'],
  'gen_ai.request.frequency_penalty': ['number', 'From the request.'],
  'gen_ai.request.presence_penalty': ['number', 'From the request.'],
  'gen_ai.request.seed': ['count', 'From the request, up to 2^53.'],
  'gen_ai.response.id': ['string', "vLLM's request id."],
  'gen_ai.response.model': ['string', 'From the reply.'],
  'gen_ai.response.finish_reasons': ['strings', 'One for each choice, up to 128.'],
  'gen_ai.response.time_to_first_chunk': ['seconds', 'From sending upstream to the first output. Streams only.'],
  'gen_ai.usage.input_tokens': ['count', 'As vLLM counts them, cached ones included.'],
  'gen_ai.usage.output_tokens': ['count', 'As vLLM counts them, reasoning included.'],
  'gen_ai.usage.cache_read.input_tokens': ['count', 'Needs `--enable-prompt-tokens-details` on vLLM.'],
  'gen_ai.usage.reasoning.output_tokens': ['count', 'Where the reply has it.'],
  'http.request.method': ['string', 'From the request.'],
  'http.route': ['string', 'Such as `/v1/chat/completions`.'],
  'http.request.body.size': ['count', 'Bytes, where the body was read whole before it was sent on.'],
  'http.request.resend_count': ['count', 'Times it was sent again: to the next replica, or on a new connection.'],
  'http.response.status_code': ['count', 'As sent to the client.'],
  'url.path': ['string', 'The route. The query is never recorded.'],
  'url.scheme': ['string', 'Between the client and the proxy.'],
  'server.address': ['string', "The upstream's host."],
  'server.port': ['count', "The upstream's port."],
  'error.type': ['string', "An HTTP status, vLLM's error type, or one of the proxy's error codes. Never a message."],
} as const satisfies Table;

const REQUEST = {
  'tokenwait.outcome': [
    'string',
    '`ok`, `client_closed`, `upstream_error`, `truncated`, `timeout` or `rejected`. Only the request span has it.',
  ],
  'tokenwait.ended_in': [
    'string',
    'On any other outcome than `ok`: the phase that was cut short, or `upstream` where the phases are unknown.',
  ],
  'tokenwait.replica': ['string', "The upstream's name."],
  'tokenwait.replica_config': [
    'string',
    "What vLLM says of its settings, as `name=value` pairs: `system_fingerprint`, the KV cache's, and `max_loras`.",
  ],
  'tokenwait.engine': ['count', 'The data-parallel rank within the replica, where it is named or could be inferred.'],
  'tokenwait.leg': [
    'string',
    'Under disaggregated prefill: `prefill` or `decode` before an engine, and `both` before the router.',
  ],
  'tokenwait.leg.prefill_id': [
    'string',
    "On a decode leg: its prefill leg's `gen_ai.response.id`, if the router gave it.",
  ],
  'tokenwait.leg.ttft_target': [
    'seconds',
    'On a leg: the target of the whole request. A leg that took over half of it has evidence and a blocker, even if it was not slow.',
  ],
  'tokenwait.tenant': ['string', 'The value of `--tenant-header`, cut to 256 characters.'],
  'tokenwait.request_id': [
    'string',
    "The client's `X-Request-Id`, or else the body's `request_id`, cut to 256 characters, whatever the outcome.",
  ],
  'tokenwait.engine_model': [
    'string',
    'On a span every few seconds: what has been learned of the engine, as `name=value` pairs. `whatif` starts from it.',
  ],
  'tokenwait.sample_weight': [
    'number',
    'Under sampling: how many requests this one stands for. 1 where it had to be kept.',
  ],
  'tokenwait.ttft': ['seconds', 'First request byte to first token.'],
  'tokenwait.ttft_estimated': [
    'boolean',
    'The reply was not streamed and vLLM gave no timings, so the TTFT, the phases and the decode speed are estimates.',
  ],
  'tokenwait.ttft_lower_bound': ['seconds', 'First request byte to the end, on a stream that got no token.'],
  'tokenwait.time_to_headers': ['seconds', 'First request byte to response headers.'],
  'tokenwait.time_to_first_event': [
    'seconds',
    'First request byte to the first event of generation, even an empty one.',
  ],
  'tokenwait.time_to_first_output': ['seconds', 'First request byte to the first text, reasoning or tool call.'],
  'tokenwait.time_to_first_answer': ['seconds', 'First request byte to the first text that is not reasoning.'],
  'tokenwait.first_output': ['string', '`text`, `reasoning` or `tool_call`.'],
  'tokenwait.phase.ingress': ['seconds', 'First request byte, to the request sent upstream.'],
  'tokenwait.phase.tokenize': ['seconds', 'Sent, to response headers. Streams only.'],
  'tokenwait.phase.handoff': ['seconds', 'What the other phases leave of the wait.'],
  'tokenwait.phase.queue_wait': ['seconds', "In the scheduler's waiting queue."],
  'tokenwait.phase.prefill': ['seconds', 'First scheduled, to first token.'],
  'tokenwait.phase.decode': ['seconds', 'First token, to the end of the reply.'],
  'tokenwait.phase.source': ['string', 'Of queue wait and prefill: `response`, `engine_span` or `estimated`.'],
  'tokenwait.phase.unsplit': ['boolean', 'Queue wait and prefill are unknown, so `handoff` contains them.'],
  'tokenwait.dominant_phase': ['string', 'The longest phase before the first token. Absent where they are unsplit.'],
  'tokenwait.itl.mean': ['seconds', 'Decode time for each token after the first. Needs a token count.'],
  'tokenwait.itl.p50': ['seconds', 'Median gap between chunks, within 2%. A chunk can hold several tokens.'],
  'tokenwait.itl.p99': ['seconds', 'Likewise.'],
  'tokenwait.itl.max': ['seconds', 'The longest gap between chunks.'],
  'tokenwait.tokens_per_second': ['number', 'Of decode, for one sequence. Needs a token count.'],
  'tokenwait.speculation.acceptance_length': [
    'number',
    'Under speculative decoding: tokens for each step, as vLLM reported or as the chunks of a stream show.',
  ],
  'tokenwait.output_events': ['count', 'Events that held output. Not a token count.'],
  'tokenwait.cut_tokens': ['count', 'About how many tokens a stream had got when it was cut. vLLM counts none for it.'],
  'tokenwait.prompt.fingerprints': [
    'string',
    'Keyed hashes of prefixes of the prompt. They show that two prompts of one tenant, model and `cache_salt` begin alike.',
  ],
  'tokenwait.client_stall': ['seconds', 'Time in which the client did not read, so the stream was paused.'],
  'tokenwait.prefix_cache.hit_ratio': ['share', "This request's cached share of its prompt."],
  'tokenwait.observed': [
    'string',
    '`partly` where an event was too large or malformed, `no` where none could be read.',
  ],
} as const satisfies Table;

const WAITS = Object.fromEntries(
  WAIT_CAUSES.map(({ name, meaning }) => [`tokenwait.wait.${name}`, ['seconds', meaning] as const]),
) as Record<`tokenwait.wait.${Cause}`, readonly ['seconds', string]>;

const VERDICT = {
  'tokenwait.slow': ['boolean', 'TTFT, or its lower bound, is over the target. Absent where both are unknown.'],
  'tokenwait.target.ttft': ['seconds', 'Its TTFT target, where that is not the default.'],
  'tokenwait.target.tokens_per_second': ['number', 'Its decode target, likewise.'],
  'tokenwait.cause': ['string', 'The largest part of a slow wait, or `none`.'],
  'tokenwait.cause_confidence': ['share', 'The probability that the cause is right, as calibrated on simulated GPUs.'],
  'tokenwait.cause_rule': [
    'string',
    "Which of the cause's rules decided, for tracing a wrong verdict. The names may change.",
  ],
  'tokenwait.evidence': ['string', "One sentence for the cause, from this request's own numbers."],
  'tokenwait.remedy': ['string', 'What to change.'],
  ...WAITS,
  'tokenwait.wait.baseline': ['seconds', 'What its steps take with no prefill. With it, the parts add up to the wait.'],
  'tokenwait.blocker.trace_id': [
    'string',
    'The request whose prefill cost it most, if a tenth of a slow wait. Also a link.',
  ],
  'tokenwait.blocker.span_id': ['string', "That request's span."],
  'tokenwait.blocker.tenant': ['string', "That request's tenant."],
  'tokenwait.blocker.seconds': ['seconds', 'What that request cost it.'],
  'tokenwait.holder.tenant': [
    'string',
    'The tenant that held most of the slots, KV blocks or adapter slots that it waited for.',
  ],
  'tokenwait.holder.share': [
    'share',
    'How much of them, on average over its wait. With no tenant, the share of the requests that have none.',
  ],
  'tokenwait.holder.description': ['string', 'The requests that held them, as in "32 requests with long answers".'],
  'tokenwait.holder.trace_ids': ['strings', 'Up to three of those that held the most.'],
  'tokenwait.blocked.requests': ['count', 'On a blocker: the slow requests that it is the blocker of.'],
  'tokenwait.blocked.seconds': ['seconds', 'What it cost them in all.'],
  'tokenwait.prefix_cache.missed_tokens': [
    'count',
    'About how many tokens had been served before and were computed again.',
  ],
  'tokenwait.prefix_cache.miss_reason': ['string', '`changed`, `evicted`, `other_replica` or `restarted`.'],
  'tokenwait.prefix_cache.changed_message': [
    'count',
    'The message that changed, from 0. -1 is the tools and instructions.',
  ],
  'tokenwait.prefix_cache.changed_offset': [
    'count',
    "Bytes into that message's text. The change is within a few hundred after.",
  ],
  'tokenwait.preempted.tokens': ['count', 'On a preempted stream: about how many tokens vLLM computed again.'],
  'tokenwait.preempted.seconds': ['seconds', "The engine's time for those."],
  'tokenwait.decode.cause': [
    'string',
    ['`none` where it met the target.', ...DECODE_CAUSES.map(({ name, meaning }) => `\`${name}\`: ${meaning}`)].join(
      ' ',
    ),
  ],
  'tokenwait.decode.cause_rule': ['string', "Which of the decode cause's rules decided."],
  'tokenwait.decode.evidence': ['string', 'One sentence for the decode cause.'],
  'tokenwait.decode.remedy': ['string', 'What to change.'],
  'tokenwait.decode.blocker.trace_id': ['string', 'The request whose prefill stalled it most. Also a link.'],
  'tokenwait.decode.blocker.span_id': ['string', "That request's span."],
  'tokenwait.decode.blocker.tenant': ['string', "That request's tenant."],
} as const satisfies Table;

const STATE = {
  'tokenwait.scheduler.running': [
    'count',
    'The most requests running: on its engine, or summed over all where that is unknown.',
  ],
  'tokenwait.scheduler.waiting': ['count', 'The most requests waiting, likewise.'],
  'tokenwait.scheduler.kv_cache_usage': [
    'share',
    'The highest KV cache usage: of its engine, or of any where that is unknown.',
  ],
  'tokenwait.scheduler.preemptions': ['count', 'Of any request, during this span.'],
  'tokenwait.scheduler.sample_age': ['seconds', "From the newest sample used to the span's end."],
  'tokenwait.gpu.utilization': ['share', 'The highest, of any of the GPUs.'],
  'tokenwait.gpu.memory_bandwidth_utilization': ['share', 'How busy the memory interface was, not how full.'],
  'tokenwait.gpu.tensor_utilization': ['share', 'The highest tensor or matrix core activity.'],
  'tokenwait.gpu.sm_occupancy': ['share', 'The highest occupancy.'],
  'tokenwait.gpu.sm_clock_mhz': ['number', 'The lowest core clock.'],
  'tokenwait.gpu.memory_clock_mhz': ['number', 'The lowest memory clock.'],
  'tokenwait.gpu.throttle_reasons': ['strings', 'Every reason seen that slows a busy GPU. Empty means none.'],
  'tokenwait.gpu.sample_age': ['seconds', "From the readings' last change to the span's end."],
} as const satisfies Table;

const LINK = {
  'tokenwait.link': ['string', '`blocker` or `decode_blocker`.'],
} as const satisfies Table;

const ENGINE_SPAN = {
  'tokenwait.expanded': ['boolean', "Its parent is tokenwait's request span, which has the phases."],
} as const satisfies Table;

/** Every attribute that we write, by the heading of its reference section. */
export const ATTRIBUTES: Record<string, Table> = {
  'On the request span': REQUEST,
  'The verdict, on the request span': VERDICT,
  "On the request span and each phase, for that span's own interval": STATE,
  'Standard attributes on the request span': STANDARD,
  'On a link to a blocker': LINK,
  "On vLLM's own `llm_request` span": ENGINE_SPAN,
};

type All = typeof STANDARD & typeof REQUEST & typeof VERDICT & typeof STATE & typeof LINK & typeof ENGINE_SPAN;
export type SpanAttributes = { -readonly [Name in keyof All]?: Types[All[Name][0]] };

/** Unknown is absent: an exporter would write `undefined` as an empty value, and NaN as null. */
export function known(attributes: SpanAttributes, into: SpanAttributes = {}): SpanAttributes {
  const kept: Record<string, unknown> = into;
  for (const name in attributes) {
    const value = attributes[name as keyof All];
    if (typeof value === 'number' ? Number.isFinite(value) : value !== undefined) kept[name] = value;
  }
  return kept;
}
