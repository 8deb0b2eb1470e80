import {
  CAUSES,
  isEstimated,
  type Outcome,
  PARTS,
  PHASES,
  type PhaseName,
  type RequestRecord,
  type RequestRow,
  type SpanAttributes,
  secondsPerToken,
  TARGET_RESULTS,
  targetResultOf,
  type WaitingRequest,
} from '@tokenwait/core';
import type { Finished, PipelineEvent } from '@tokenwait/pipeline';
import type { Status } from '../../link/protocol.ts';
import type { LabelsOf, Put } from './table.ts';

// Every request counts once here, whatever its sampling weight, because sampling comes after the metrics.

type GenAiLabels = LabelsOf<'gen_ai_server_time_to_first_token_seconds'>;

/** Which metrics a request has moved before its verdict. */
export type Counted = Partial<Record<'firstToken' | 'tokenTimes' | 'slow', true>>;

const OUTCOMES: Outcome[] = ['ok', 'client_closed', 'upstream_error', 'truncated', 'timeout', 'rejected'];

/** What is known at a stream's first token. */
export function measureFirstToken(event: Extract<PipelineEvent, { type: 'first_token' }>, put: Put): void {
  const { replica = '', ingress, ttft, operation } = event;
  putTtft(genAi(event, { 'gen_ai.operation.name': operation }), ttft, put);
  put('tokenwait_phase_seconds', { replica, phase: 'ingress', source: 'measured' }, ingress);
}

/** The GenAI conventions count successes only. We take a first token for one, since the end can be minutes away. */
function putTtft(labels: GenAiLabels, ttft: number, put: Put): void {
  put('tokenwait_ttft_seconds', { replica: labels.replica, first_token: 'true' }, ttft);
  put('gen_ai_server_time_to_first_token_seconds', labels, ttft);
}

/** What is known as soon as a request has ended. */
export function measureEnd(record: RequestRecord, attributes: SpanAttributes, put: Put): void {
  const { replica = '', model = '', outcome } = record;
  const labels = {
    error_type: outcome === 'ok' ? '' : (attributes['error.type'] ?? outcome),
    ...genAi(record, attributes),
  };
  put('gen_ai_server_request_duration_seconds', labels, record.endedAt - record.startedAt);
  put('tokenwait_requests_total', { replica, outcome }, 1);
  for (const statistic of ['p50', 'p99', 'max'] as const)
    put('tokenwait_itl_seconds', { replica, statistic }, record.gaps?.[statistic]);
  const byModel = { replica, gen_ai_request_model: model };
  put('tokenwait_input_tokens_total', byModel, record.inputTokens);
  put('tokenwait_cached_tokens_total', byModel, record.cachedTokens);
  put('tokenwait_output_tokens_total', byModel, attributes['tokenwait.cut_tokens'] ?? record.outputTokens);
}

/** What needs both the end and the time of the first token. A stream's TTFT was counted when that token came. */
export function measureTokenTimes(
  record: RequestRecord,
  attributes: SpanAttributes,
  withTtft: boolean,
  put: Put,
): void {
  const { firstTokenAt, startedAt } = record;
  // A histogram cannot mark an estimate, and would show it as a measurement.
  if (firstTokenAt === undefined || record.firstTokenEstimated) return;
  if (withTtft) putTtft(genAi(record, attributes), firstTokenAt - startedAt, put);
  // The GenAI conventions define this for successful requests only.
  if (record.outcome !== 'ok') return;
  put('gen_ai_server_time_per_output_token_seconds', genAi(record, attributes), secondsPerToken(record));
}

function genAi(record: Pick<RequestRecord, 'replica' | 'model'>, attributes: SpanAttributes): GenAiLabels {
  return {
    gen_ai_operation_name: attributes['gen_ai.operation.name'] ?? '',
    gen_ai_provider_name: 'vllm',
    replica: record.replica ?? '',
    // Unlike the span's model, this one is known to be served.
    gen_ai_request_model: record.model ?? '',
  };
}

/** What needs the verdict. The phases do, since it may estimate some of them. */
export function measureVerdict({ row, attributes }: Finished, counted: Counted, put: Put): void {
  const { replica = '' } = row;
  // A quick refusal or cancellation says nothing about TTFT, and would pass for a fast request.
  if (row.slow) put('tokenwait_ttft_seconds', { replica, first_token: 'false' }, row.ttftLowerBound);
  for (const phase of PHASES) {
    if (phase === 'ingress' && counted.firstToken) continue;
    put('tokenwait_phase_seconds', { replica, phase, source: sourceOf(phase, row, attributes) }, row.phases[phase]);
  }
  const slow = row.slow ? 'true' : 'false';
  for (const cause of PARTS) put('tokenwait_wait_seconds_total', { replica, cause, slow }, row.wait[cause]);
  if (row.slow && row.cause && !counted.slow) put('tokenwait_slow_requests_total', { replica, cause: row.cause }, 1);
  // A tenant's first request starts all of its series, so that `rate` sees its first miss.
  const own = targetResultOf(row);
  for (const result of own ? TARGET_RESULTS : [])
    put('tokenwait_target_requests_total', { replica, tenant: row.tenant ?? '', result }, Number(result === own));
}

function sourceOf(phase: PhaseName, row: Finished['row'], attributes: Finished['attributes']): string {
  if (phase === 'handoff' && attributes['tokenwait.phase.unsplit']) return 'unsplit';
  return isEstimated(phase, row) ? 'estimated' : 'measured';
}

/** `rate` cannot see the rise with which a series first appears, so these exist before any request. */
export function startAtZero(replica: string, put: Put): void {
  put('tokenwait_requests_sent_total', { replica }, 0);
  for (const outcome of OUTCOMES) put('tokenwait_requests_total', { replica, outcome }, 0);
  for (const cause of CAUSES) put('tokenwait_slow_requests_total', { replica, cause }, 0);
  for (const result of TARGET_RESULTS) put('tokenwait_target_requests_total', { replica, tenant: '', result }, 0);
  for (const flag of ['true', 'false']) {
    put('tokenwait_ttft_seconds', { replica, first_token: flag }, 0);
    for (const cause of PARTS) put('tokenwait_wait_seconds_total', { replica, cause, slow: flag }, 0);
  }
}

/** `waiting` are provisional rows. */
export function measureWaiting(replicas: string[], waiting: RequestRow[], put: Put): void {
  for (const replica of replicas)
    for (const cause of CAUSES) put('tokenwait_slow_requests_waiting', { replica, cause, holder: '' }, 0);
  for (const { replica = '', slow, cause, holder, weight = 1 } of waiting)
    if (slow && cause) put('tokenwait_slow_requests_waiting', { replica, cause, holder: holder?.tenant ?? '' }, weight);
}

/** The values that are read at each scrape. `waiting` has the longest waits first. */
export function measureNow(replicas: string[], status: Status, waiting: WaitingRequest[], put: Put): void {
  const stuck = new Map(Object.entries(status.stuck));
  put('tokenwait_requests_in_flight', {}, status.inFlight);
  for (const replica of replicas) {
    put(
      'tokenwait_oldest_waiting_seconds',
      { replica },
      waiting.find((each) => each.replica === replica)?.seconds ?? 0,
    );
    put('tokenwait_engine_stuck_seconds', { replica }, stuck.get(replica) ?? 0);
  }
  for (const [exporter, counts] of Object.entries(status.exporters)) {
    put('tokenwait_export_queued_spans', { exporter }, counts.queuedSpans);
    put('tokenwait_export_failures_total', { exporter }, counts.failedExports);
    put('tokenwait_export_dropped_requests_total', { exporter }, counts.droppedRequests);
    put('tokenwait_export_dropped_other_spans_total', { exporter }, counts.droppedOtherSpans);
    put('tokenwait_export_rejected_spans_total', { exporter }, counts.rejectedSpans);
  }
  put('tokenwait_scrape_failures_total', {}, status.scrapeFailures);
  put('tokenwait_internal_errors_total', {}, status.internalErrors);
  put('tokenwait_unobserved_requests_total', {}, status.unobservedRequests);
  put('tokenwait_worker_restarts_total', {}, status.workerRestarts);
  put('tokenwait_worker_queued_bytes', {}, status.workerQueuedBytes);
  put('tokenwait_dropped_log_lines_total', {}, status.droppedLogLines);
}
