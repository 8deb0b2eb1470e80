import { describeRequest, type RequestRow, rowOf, Tracker, type TrackerSettings, waitOf } from '@tokenwait/core';
import { type ReplayedRequest, replayOf } from './events.ts';
import type { BenchmarkRun } from './run.ts';

const NO_STEPS = "The file has neither the time of each token nor vLLM's timings, so it does not show why.";
const NO_STEPS_REMEDY =
  'Run the benchmark again through tokenwait proxy, or start vLLM with --enable-per-request-metrics.';

/** Gives a benchmark's requests their verdicts, by the same causes as a proxy's. */
export function rowsOfRun(run: BenchmarkRun, settings: TrackerSettings): RequestRow[] {
  const { requests, events } = replayOf(run);
  const isSample = run.requests.some(({ weight }) => weight !== undefined);
  const rows: RequestRow[] = [];
  const tracker = new Tracker(settings, {
    onNotice: () => {},
    onReport(key, report) {
      const { request, record, overlong } = requests.get(key) as ReplayedRequest;
      const { sentAt, requestId, responseId, model, weight } = request;
      if (request.unmeasured) return;
      const span = { ...record, startMs: sentAt * 1000, duration: record.endedAt - record.startedAt };
      // Left out are the gauges, which are not vLLM's, and a blocker's total, which counts verdicts that may be withdrawn.
      const row = rowOf(span, describeRequest({ ...report, state: {}, blocked: undefined }));
      // Without the steps or vLLM's timings, the engine model can only put every lost second down to some prefill.
      // A sample also lacks the requests that ran beside each one.
      if (isSample || (request.onlyFirstAndLast && !request.timing)) {
        if (isSample || (overlong && row.cause !== 'queue_saturation')) withdrawWaitVerdict(row);
        if (row.decode?.cause !== 'none' && row.decode?.cause !== 'long_output')
          row.decode &&= { cause: 'unexplained', evidence: NO_STEPS, remedy: NO_STEPS_REMEDY };
      }
      rows.push(Object.assign(row, { requestId, responseId, model, weight }));
    },
  });
  for (const [, event] of events) tracker.apply(event);
  tracker.apply({ type: 'flush' });
  return rows;
}

function withdrawWaitVerdict(row: RequestRow): void {
  const waited = waitOf(row);
  if (waited === undefined) return;
  Object.assign(row, { wait: { unexplained: waited }, phases: { decode: row.phases.decode }, phaseSource: undefined });
  if (row.slow)
    Object.assign(row, {
      cause: 'unexplained',
      evidence: NO_STEPS,
      remedy: NO_STEPS_REMEDY,
      confidence: undefined,
      blocker: undefined,
      holder: undefined,
    });
}
