import type { ProcessorOptions, ReplicaOptions } from '@tokenwait/otel';

export interface ProxyOptions {
  upstreams: ReplicaOptions[];
  host: string;
  port: number;
  adminHost: string;
  adminPort: number;
  connectTimeoutMs: number;
  headersTimeoutMs: number;
  idleTimeoutMs: number;
  drainTimeoutMs: number;
  maxBodyBytes: number;
  maxHeldBodyBytes: number;
  injectUsage: boolean;
  /** In lower case. */
  tenantHeader?: string;
  /** Of a trace in the user's backend, with `{traceId}` in it. */
  traceUrl?: string;
  version: string;
  telemetry: ProcessorOptions;
  log(line: string): void;
}
