import type { Worker } from 'node:worker_threads';
import type { TextMapPropagator } from '@opentelemetry/api';
import type { RequestRow } from '@tokenwait/core';
import type { Transport } from '@tokenwait/signals';
import type { Log } from './log.ts';

export interface UpstreamOptions extends Transport {
  name: string;
  url: URL;
}

export interface ProxyOptions {
  upstreams: UpstreamOptions[];
  host: string;
  port: number;
  adminHost: string;
  adminPort: number;
  /** Where the admin port cannot be had, forward all the same, and take it once it can. */
  waitsForAdminPort?: boolean;
  /** Names that the admin port answers to, besides its own. */
  adminAllowedHosts?: string[];
  adminToken?: string;
  /** Path prefixes, with no slash at the end. Without any, every path is forwarded. */
  allowedRoutes?: string[];
  uploadTimeoutMs: number;
  connectTimeoutMs: number;
  headersTimeoutMs: number;
  idleTimeoutMs: number;
  drainTimeoutMs: number;
  maxBodyBytes: number;
  maxHeldBodyBytes: number;
  injectUsage: boolean;
  /** Name a data-parallel rank for each inference request that names none. */
  pickRank?: boolean;
  /** In lower case. */
  tenantHeader?: string;
  /** The response header, in lower case, that tells a client its request's trace id. */
  traceIdHeader?: string;
  /** The formats in which a caller's trace context is read and passed on. By default only W3C's. */
  propagators?: TextMapPropagator[];
  /** How often the worker is asked to send the metrics over OTLP. */
  metricsIntervalMs?: number;
  /** Served at `/` of the admin port. */
  pageHtml?: string;
  /** Lets whole chunks skip undici's parser, if a check at start-up shows that this works. */
  fastPath: boolean;
  /** Starts a thread that runs `serveWorker`. It is called again whenever that thread dies or hangs. */
  startWorker(): Worker;
  /** The bound of the queue to the worker. */
  maxQueuedBytes?: number;
  /** For each finished request that the worker's `sendsRow` picks. */
  onRow?(row: RequestRow): void;
  log: Log;
  /** How many lines of output could not be written. */
  droppedLogLines?(): number;
}
