import { on } from 'node:events';
import { setTimeout as delay, setImmediate as nextTurn } from 'node:timers/promises';
import type { MessagePort } from 'node:worker_threads';
import { type RequestRow, targetRulesOf } from '@tokenwait/core';
import { Pipeline, type PipelineOptions, type ReplicaOptions } from '@tokenwait/pipeline';
import { readBatch } from '../link/batch.ts';
import type { FromWorker, Questions, ToWorker, WorkerStatus } from '../link/protocol.ts';
import type { Log } from '../log.ts';
import { AT_START } from './advice.ts';
import { Findings, type FindingsOptions } from './findings.ts';
import { Metrics, type Waiting } from './metrics/metrics.ts';
import type { MetricExporter } from './otlp-out/metric-exporter.ts';
import { receiveOtlp } from './otlp-receiver.ts';
import { RowRing } from './row-ring.ts';
import { serverSpans } from './server-spans.ts';

export interface WorkerOptions extends Pick<FindingsOptions, 'injectUsage' | 'otlp' | 'record' | 'warnings'> {
  upstreams: ReplicaOptions[];
  version: string;
  telemetry: PipelineOptions;
  metricExporter?: MetricExporter;
  /** Requests from before this worker, which began at `startedMs` since the epoch. It never rejects. */
  history?: Promise<RequestRow[]>;
  startedMs?: number;
  /** Which finished requests the forwarding thread wants, to print them. */
  sendsRow?(row: RequestRow): boolean;
}

/** The wire's batches wait meanwhile, so this is about a tenth of a second of verdicts on a deep queue. */
const REPORTS_PER_TICK = 32;
/** Of each engine's waiting requests, and again of its others. More are sampled, so that an answer's cost has a bound. */
const MAX_PROVISIONAL_ROWS = 500;
/** An export takes a few turns of the event loop, so this leaves time for several a second. */
const MAX_TURN_MS = 10;
/** The first readers of the rows wait for the history, but not for a disk that hangs. */
const HISTORY_WAIT_MS = 5000;
/** Between tries of an upstream or an OTLP receiver that does not answer. */
const PROBE_INTERVAL_MS = 5000;

/** The proxy's worker thread: it runs the pipeline on the wire's batches, and answers for the admin port. */
export function serveWorker(port: MessagePort, options: WorkerOptions): void {
  const { telemetry } = options;
  const post = (message: FromWorker): void => port.postMessage(message);
  const log: Log = (line, level) => post({ type: 'log', line, level });
  const findings = new Findings({ ...options, log, targets: targetRulesOf(telemetry) });
  const rows = new RowRing({ startedMs: options.startedMs });
  const restored = Promise.race([
    options.history?.then((earlier) => {
      for (const row of earlier.splice(0)) rows.add(row);
    }),
    delay(HISTORY_WAIT_MS, undefined, { ref: false }),
  ]);
  const metrics = new Metrics(telemetry);
  let probing: NodeJS.Timeout | undefined;
  let clockOffsetSeconds = 0;
  let adminPort = '';
  // Node documents `process.hrtime` as one clock for the process, which it does not say of `performance.now`.
  const clock = (): number => Number(process.hrtime.bigint()) / 1e9 - clockOffsetSeconds;

  const pipeline = new Pipeline(
    {
      receivesEngineSpans: true,
      ...telemetry,
      onStatus: (subject, status) => findings.onStatus(subject, status),
      onNotice: (notice) => findings.onNotice(notice),
      onRequest(finished) {
        findings.onReport(finished.report);
        rows.add(finished.row);
        metrics.onReport(finished);
        telemetry.onRequest?.(finished);
        if (options.sendsRow?.(finished.row)) post({ type: 'row', row: finished.row });
      },
    },
    {
      now: clock,
      countsRepeats: true,
      reportsPerTick: REPORTS_PER_TICK,
      afterSending: (work) => work(),
      spanOf: serverSpans(options.version),
      onEvent: (event) => metrics.onEvent(event),
      onSlow: (key, replica, cause) => metrics.onSlow(key, replica, cause),
    },
  );
  const status = (): WorkerStatus => ({
    counts: pipeline.counts,
    stuck: pipeline.stuck,
    keptRequests: pipeline.keptRequests,
    ranks: new Map(pipeline.replicas.all.map(({ name, ranks }) => [name, ranks])),
  });
  const waitingAt = (now: number): Waiting => ({
    verdictLagSeconds: clock() - Math.min(now, metrics.oldestUnreportedEndAt),
    oldest: pipeline.waiting(now, 1),
    rows: pipeline.provisionalRows({ now, epochMs: Date.now(), limit: MAX_PROVISIONAL_ROWS, onlyWaiting: true }),
  });

  const questions: Questions = {
    begin(adminUrl, offsetSeconds) {
      clockOffsetSeconds = offsetSeconds;
      adminPort = new URL(adminUrl).port;
      findings.adminUrl = adminUrl;
      log(AT_START);
      for (const upstream of options.upstreams) {
        const replica = pipeline.replicas.add(upstream);
        metrics.addReplica(replica.name);
        findings.addReplica(replica, upstream.gpu !== undefined);
      }
      void findings.probe();
      probing = setInterval(() => findings.probe(), PROBE_INTERVAL_MS).unref();
    },
    findings: () => findings.list(),
    metrics: (at, accept, proxyStatus) => metrics.render(accept, proxyStatus, waitingAt(at)),
    requests: (after) => restored.then(() => rows.page(after)),
    now(now, epochMs) {
      const requests = pipeline.provisionalRows({ now, epochMs, limit: MAX_PROVISIONAL_ROWS });
      return JSON.stringify({
        waiting: pipeline.waiting(now),
        stuck: pipeline.stuck,
        requests,
        findings: findings.list(),
      });
    },
    spans: (body, isJson, compressed) =>
      receiveOtlp(body, isJson, compressed, (span) => pipeline.receiveEngineSpan(span)),
    async exportMetrics(at, proxyStatus) {
      const outcome = await options.metricExporter?.export(await metrics.values(proxyStatus, waitingAt(at)), adminPort);
      if (outcome) pipeline.status('otlp metrics', outcome);
    },
    async shutdown(at, proxyStatus) {
      clearInterval(probing);
      findings.stop();
      // The pipeline reaches its last verdicts at once, so the metrics have them.
      await Promise.all([pipeline.shutdown(), questions.exportMetrics(at, proxyStatus)]);
    },
  };

  const answer = async ({ id, name, args }: Extract<ToWorker, { type: 'question' }>): Promise<void> => {
    const ask = async (): Promise<unknown> => (questions[name] as (...args: unknown[]) => unknown)(...args);
    const value = await ask().catch((error: unknown) => pipeline.guard.caught(error));
    post({ type: 'answer', id, value, status: status() });
  };
  // Node delivers a thousand messages or more in one turn of the event loop (`MessagePort::OnMessage` in
  // src/node_messaging.cc). A worker that is behind would then neither export nor scrape for many seconds, and take
  // both for timeouts. So it lets the event loop turn between batches.
  const serve = async (): Promise<void> => {
    let turnedAtMs = 0;
    for await (const [message] of on(port, 'message') as AsyncIterable<[ToWorker]>) {
      if (message.type === 'question') void answer(message);
      else {
        readBatch(message.batch, (each) => pipeline.read(each));
        post({ type: 'read', bytes: message.batch.byteLength, status: status() });
        if (performance.now() - turnedAtMs > MAX_TURN_MS) turnedAtMs = await nextTurn().then(() => performance.now());
      }
    }
  };
  void serve();
  post({ type: 'ready' });
}
