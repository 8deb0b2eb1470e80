/** Of every histogram, in seconds. The GenAI conventions advise buckets that miss a first token later than 10 s. */
export const BUCKETS = [
  0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.35, 0.5, 0.75, 1, 1.5, 2.5, 5, 7.5, 10, 20,
  30, 60, 120,
];

export const LABELS = {
  replica: "The upstream's name. Empty for a request that reached none.",
  gen_ai_operation_name: '`chat`, `text_completion`, `embeddings`, or the kind of another route.',
  gen_ai_provider_name: 'Always `vllm`.',
  gen_ai_request_model: 'Empty unless the server is known to serve that model.',
  error_type: "The span's `error.type`, or `client_closed`. Empty on success.",
  first_token: '`true` where a token came, `false` where the value is a lower bound.',
  phase: '`ingress`, `tokenize`, `handoff`, `queue_wait`, `prefill` or `decode`.',
  source:
    '`measured`; `estimated` where vLLM gave no timings; `unsplit` on a `handoff` that contains queue wait and prefill.',
  statistic: "`p50`, `p99` or `max` of one stream's gaps.",
  cause: 'A [cause](verdicts.md). Seconds of wait also have `baseline`.',
  slow: "`true` where the request's TTFT, or its lower bound, was over the target.",
  outcome: '`ok`, `client_closed`, `upstream_error`, `truncated`, `timeout` or `rejected`.',
  tenant:
    'The value of `--tenant-header`, or empty. Each metric keeps the first 128, and counts later ones as `_OTHER`.',
  holder: 'The tenant that [holds](verdicts.md#the-holder) what they wait for, or empty. It is bounded as `tenant` is.',
  result: '`met` where a request met all of its targets, or else the first of `failed`, `slow_ttft` and `slow_decode`.',
  exporter: '`otlp`, or `record` for the file.',
};
export type Label = keyof typeof LABELS;

export type Declaration = readonly [type: 'counter' | 'gauge' | 'histogram', labels: readonly Label[], help: string];

const GEN_AI = ['replica', 'gen_ai_operation_name', 'gen_ai_provider_name', 'gen_ai_request_model'] as const;
const BY_MODEL = ['replica', 'gen_ai_request_model'] as const;

/** Every metric that we serve. Those that alerts use have no label that waits on a request, so they start at zero. */
export const METRICS = {
  gen_ai_server_request_duration_seconds: ['histogram', [...GEN_AI, 'error_type'], 'First request byte to the end.'],
  gen_ai_server_time_to_first_token_seconds: [
    'histogram',
    GEN_AI,
    'TTFT of the requests that got a token, from that moment.',
  ],
  gen_ai_server_time_per_output_token_seconds: [
    'histogram',
    GEN_AI,
    'Mean time for each token after the first, of successful requests only.',
  ],
  tokenwait_ttft_seconds: [
    'histogram',
    ['replica', 'first_token'],
    "TTFT whatever the outcome, from the moment of a stream's first token; or the whole wait of a slow stream that got none.",
  ],
  tokenwait_phase_seconds: ['histogram', ['replica', 'phase', 'source'], 'Time in each phase, cut short or not.'],
  tokenwait_itl_seconds: [
    'histogram',
    ['replica', 'statistic'],
    'Gaps between chunks. Each stream counts once for each statistic.',
  ],
  tokenwait_wait_seconds_total: ['counter', ['replica', 'cause', 'slow'], 'Seconds of TTFT put down to each cause.'],
  tokenwait_slow_requests_total: [
    'counter',
    ['replica', 'cause'],
    'Requests over the TTFT target, by verdict. One that still waits counts under its provisional verdict.',
  ],
  tokenwait_slow_requests_waiting: [
    'gauge',
    ['replica', 'cause', 'holder'],
    'Requests that are waiting past their TTFT target now, by provisional verdict.',
  ],
  tokenwait_target_requests_total: [
    'counter',
    ['replica', 'tenant', 'result'],
    'Requests by whether they met their targets. The share that did is the goodput.',
  ],
  tokenwait_requests_sent_total: [
    'counter',
    ['replica'],
    'Requests for generated tokens that have been sent upstream.',
  ],
  tokenwait_requests_total: ['counter', ['replica', 'outcome'], 'Inference requests that have ended.'],
  tokenwait_input_tokens_total: ['counter', BY_MODEL, 'Prompt tokens, cached ones included.'],
  tokenwait_cached_tokens_total: ['counter', BY_MODEL, 'Prompt tokens from the prefix cache, where vLLM reports them.'],
  tokenwait_output_tokens_total: [
    'counter',
    BY_MODEL,
    'Generated tokens, reasoning included. Those of a stream that was cut are estimated from its events.',
  ],
  tokenwait_requests_in_flight: ['gauge', [], 'Requests open now, on any route.'],
  tokenwait_oldest_waiting_seconds: [
    'gauge',
    ['replica'],
    'Age of the oldest request that is known to have no token yet, or 0.',
  ],
  tokenwait_engine_stuck_seconds: ['gauge', ['replica'], 'How long the engine has been stuck, or 0.'],
  tokenwait_export_queued_spans: ['gauge', ['exporter'], 'Spans waiting to be exported.'],
  tokenwait_export_failures_total: ['counter', ['exporter'], 'Failed attempts to export a batch. Most are retried.'],
  tokenwait_export_dropped_requests_total: ['counter', ['exporter'], 'Requests whose spans were lost.'],
  tokenwait_export_dropped_other_spans_total: ['counter', ['exporter'], "Other spans that were lost, such as vLLM's."],
  tokenwait_export_rejected_spans_total: [
    'counter',
    ['exporter'],
    'Spans that a receiver rejected in a partial success. They count as dropped too.',
  ],
  tokenwait_scrape_failures_total: ['counter', [], 'Failed readings of scheduler or GPU state.'],
  tokenwait_internal_errors_total: ['counter', [], 'Exceptions in tokenwait that cost telemetry, but no traffic.'],
  tokenwait_unobserved_requests_total: [
    'counter',
    [],
    'Requests that were forwarded with no span, because the worker thread was behind or died.',
  ],
  tokenwait_worker_restarts_total: ['counter', [], 'Times that the worker thread died or hung, and was replaced.'],
  tokenwait_worker_queued_bytes: ['gauge', [], 'Bytes of traffic that the worker thread has yet to read.'],
  tokenwait_verdict_lag_seconds: [
    'gauge',
    [],
    'How long ago the oldest request ended that has no verdict yet. Up to 30 s is a wait for evidence; more is overload.',
  ],
  tokenwait_dropped_log_lines_total: ['counter', [], 'Lines that a terminal, pipe or file did not take.'],
} as const satisfies Record<string, Declaration>;

export type MetricName = keyof typeof METRICS;
export type LabelsOf<Name extends MetricName> = Record<(typeof METRICS)[Name][1][number], string>;

/** Takes one value of a metric. An unknown value is left out. */
export type Put = <Name extends MetricName>(name: Name, labels: LabelsOf<Name>, value: number | undefined) => void;
