// The entry point of the proxy's worker thread. It must not import the forwarding thread's modules, which would be
// loaded a second time.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import type { TrackerSettings } from '@tokenwait/core';
import type { PipelineOptions, ReplicaOptions } from '@tokenwait/pipeline';
import type { Log } from '@tokenwait/proxy';
import { type OtlpTarget, openOtlp, serveWorker } from '@tokenwait/proxy/worker';
import manifest from '../../../package.json' with { type: 'json' };
import { openRecordFile } from './record-file.ts';
import { readHistory } from './record-history.ts';

/** Copied to the worker, so it holds no function and no `URL`. */
export interface WorkerSettings {
  upstreams: ReplicaOptions[];
  injectUsage: boolean;
  telemetry: TrackerSettings & Pick<PipelineOptions, 'fingerprints' | 'fleetKey' | 'sampleRate' | 'phaseSpans'>;
  otlp: { traces?: OtlpTarget; metrics?: OtlpTarget };
  record?: { path: string; maxBytes: number; maxFiles: number };
  warnings: string[];
  /** The finished requests that the forwarding thread wants. */
  rows: 'all' | 'slow' | 'none';
}

const port = parentPort as MessagePort;
const { upstreams, injectUsage, telemetry, otlp, record, warnings, rows, startedMs } = workerData as WorkerSettings & {
  startedMs: number;
};
const exporters: PipelineOptions['exporters'] = {};
const log: Log = (line, level) => port.postMessage({ type: 'log', line, level });

const { spans, metrics: metricExporter } = await openOtlp(otlp, manifest.version, log);
if (spans) exporters.otlp = spans;
// Nothing here waits for the disk, which may hang.
const history = record ? readHistory(record.path) : Promise.resolve([]);
const recordFile = record && openRecordFile(record.path, { ...record, log, after: history });
if (recordFile) exporters.record = recordFile;
serveWorker(port, {
  upstreams,
  injectUsage,
  version: manifest.version,
  telemetry: { ...telemetry, exporters },
  metricExporter,
  otlp,
  record: recordFile?.opened,
  warnings,
  history,
  startedMs,
  sendsRow: (row) => rows === 'all' || (rows === 'slow' && row.slow === true),
});
