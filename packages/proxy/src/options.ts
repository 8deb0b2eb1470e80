import type { ProcessorOptions, ReplicaOptions } from '@tokenwait/otel';

export interface ProxyOptions {
  upstreams: ReplicaOptions[];
  host: string;
  port: number;
  adminHost: string;
  adminPort: number;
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
  /** In lower case. */
  tenantHeader?: string;
  /** Served at `/` of the admin port. */
  pageHtml?: string;
  version: string;
  telemetry: ProcessorOptions;
  log(line: string): void;
}
