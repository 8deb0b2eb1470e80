import type { RequestId, RequestRecord } from '@tokenwait/core';
import type { JsonBody } from './json-body.ts';
import type { Route } from './routes.ts';

/** How an exchange ended on the wire. `complete` means only that the HTTP reply was whole. */
export type Ending =
  | { kind: 'complete' | 'client_closed' }
  | { kind: 'upstream_error' | 'timeout' | 'rejected' | 'truncated'; errorType: string; status?: number };

/** What is known of a request from its headers. The ids are those of its request span. */
export interface RequestStarted extends RequestId {
  route: Route;
  tenant?: string;
  /** From `X-Request-Id`. */
  requestId?: string;
  /** The caller's span, from `traceparent` and `tracestate`. Only the proxy needs it, since it has no SDK span. */
  parent?: { spanId: string; traceFlags: number; traceState?: string };
}

/**
 * What the wire hands on: bytes as they passed, and times in seconds on the monotonic clock. These hold prompts and
 * completions, so they are never stored. `id` numbers the requests of one wire.
 */
export type WireMessage =
  | { type: 'start'; id: number; at: number; epochMs: number; request: RequestStarted }
  | { type: 'request_data'; id: number; at: number; bytes: Buffer }
  /** In place of `request_data`, where the pipeline is on the wire's own thread. */
  | { type: 'request_body'; id: number; at: number; body: JsonBody }
  /** The request's body is whole. `rank` is from its `X-data-parallel-rank` header, and `priority` from `X-Vllm-Priority`. */
  | { type: 'request_end'; id: number; at: number; rank?: number; priority?: number }
  | { type: 'routed'; id: number; at: number; replica: string; rank?: number }
  | { type: 'sent'; id: number; at: number }
  | { type: 'response_head'; id: number; at: number; status: number; streamed: boolean }
  /** The bytes may have lain unread for `lateBy` seconds, because our event loop stood still. */
  | { type: 'response_data'; id: number; at: number; bytes: Buffer; lateBy?: number }
  /** The reply passes, but its bytes cannot be read, as when they are compressed. */
  | { type: 'unreadable'; id: number; at: number }
  | { type: 'backpressure'; id: number; at: number; stalled: boolean }
  | { type: 'end'; id: number; at: number; ending: Ending; lags: RequestRecord['lags'] }
  /** The queue to the worker was full, so no more is handed on of this request. */
  | { type: 'lost'; id: number; at: number }
  /** Requests are passing that are not handed on at all. */
  | { type: 'gap'; at: number }
  /** Time has passed. All that happened before `at` has been handed on, so silence until then is the engine's. */
  | { type: 'tick'; at: number };
