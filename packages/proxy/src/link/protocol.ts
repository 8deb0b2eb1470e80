import type { Finding, RequestRow } from '@tokenwait/core';
import type { Counts } from '@tokenwait/pipeline';
import type { Level } from '../log.ts';

/** What the worker knows of the proxy's state. */
export interface WorkerStatus {
  counts: Counts;
  /** For how many seconds each stuck replica has been so. */
  stuck: Record<string, number>;
  /** The requests whose spans have been given to the exporters' queues. */
  keptRequests: number;
  /** How many data-parallel ranks each replica has, as of a last scrape that succeeded. */
  ranks?: Map<string, number>;
}

/** The reply to `/status`. Its counts run from the start of the process, through any restart of the worker. */
export interface Status extends Counts, Pick<WorkerStatus, 'stuck'> {
  inFlight: number;
  /** Forwarded, but with no span: the queue to the worker was full, or the worker died before it had reported them. */
  unobservedRequests: number;
  workerRestarts: number;
  /** Handed to the worker, and not yet read by it. */
  workerQueuedBytes: number;
  /** Of the log and of slow requests, because their terminal, pipe or file did not take them. */
  droppedLogLines: number;
  /** Only on the admin port, and not while the worker is down. */
  findings?: Finding[];
}

/** What the forwarding thread can ask of the worker. Arguments and answers are copied between the threads. */
export interface Questions {
  /** The first question. The wire's clock reads `process.hrtime` less `clockOffsetSeconds`. */
  begin(adminUrl: string, clockOffsetSeconds: number): void;
  findings(): Finding[];
  /** `at` is when it was asked, on the wire's clock. A worker that is behind answers as of then. */
  metrics(at: number, accept: string | undefined, status: Status): Promise<{ contentType: string; text: string }>;
  /** One page of the finished requests from number `after` on, as JSON. */
  requests(after: number): Promise<string>;
  /** The reply to `/api/now`, as JSON. `epochMs` is the same moment as `at`. */
  now(at: number, epochMs: number): string;
  /** Takes an OTLP message, which may be compressed with gzip or deflate. */
  spans(body: Uint8Array, isJson: boolean, compressed: boolean): Promise<OtlpAnswer>;
  exportMetrics(at: number, status: Status): Promise<void>;
  shutdown(at: number, status: Status): Promise<void>;
}

/** What the sender of an OTLP message is told, as an HTTP status. With 200, it may still have lost some spans. */
export interface OtlpAnswer {
  status: number;
  message: string;
  rejectedSpans?: number;
}

export type ToWorker =
  { type: 'batch'; batch: ArrayBuffer } | { type: 'question'; id: number; name: keyof Questions; args: unknown[] };

export type FromWorker =
  /** It has loaded, and opened its exporters. */
  | { type: 'ready' }
  /** It has read a batch of this many bytes. */
  | { type: 'read'; bytes: number; status: WorkerStatus }
  | { type: 'answer'; id: number; value: unknown; status: WorkerStatus }
  | { type: 'log'; line: string; level?: Level }
  | { type: 'row'; row: RequestRow };

/** Of an OTLP message, before and after inflating. It is gRPC's default limit, and vLLM's batches are well under it. */
export const MAX_OTLP_BYTES = 4 * 1024 * 1024;
export const TRACE_SERVICE_PATH = '/opentelemetry.proto.collector.trace.v1.TraceService/Export';
