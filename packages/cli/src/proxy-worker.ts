// The entry point of the proxy's worker thread. It must not import the forwarding thread's modules, which would be
// loaded a second time.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import type { TrackerSettings } from '@tokenwait/core';
import type { PipelineOptions, ReplicaOptions } from '@tokenwait/pipeline';
import { brokenExporter, type OtlpTarget, openOtlp, serveWorker } from '@tokenwait/proxy/worker';
import manifest from '../../../package.json' with { type: 'json' };
import { fileProblem } from './file-problem.ts';
import { openRecordFile } from './record-file.ts';

/** Copied to the worker, so it holds no function and no `URL`. */
export interface WorkerSettings {
  upstreams: ReplicaOptions[];
  injectUsage: boolean;
  telemetry: TrackerSettings & Pick<PipelineOptions, 'fingerprints' | 'fleetKey' | 'sampleRate' | 'phaseSpans'>;
  otlp: { traces?: OtlpTarget; metrics?: OtlpTarget };
  record?: { path: string; maxBytes: number; maxFiles: number };
  /** The finished requests that the forwarding thread wants. */
  rows: 'all' | 'slow' | 'none';
}

const port = parentPort as MessagePort;
const { upstreams, injectUsage, telemetry, otlp, record, rows } = workerData as WorkerSettings;
const exporters: PipelineOptions['exporters'] = {};
const log = (line: string): void => port.postMessage({ type: 'log', line });

const { spans, metrics: metricExporter } = await openOtlp(otlp, manifest.version, log);
if (spans) exporters.otlp = spans;
if (record) {
  exporters.record = await openRecordFile(record.path, { ...record, log }).catch((error: unknown) => {
    log(`WARNING: --record: ${fileProblem(record.path, error)} Nothing is recorded.`);
    return brokenExporter('the file could not be opened');
  });
}
serveWorker(port, {
  upstreams,
  injectUsage,
  version: manifest.version,
  telemetry: { ...telemetry, exporters },
  metricExporter,
  sendsRow: (row) => rows === 'all' || (rows === 'slow' && row.slow === true),
});
