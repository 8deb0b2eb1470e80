import { randomFillSync } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { defaultTextMapGetter, ROOT_CONTEXT, trace } from '@opentelemetry/api';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import type { Observation, Route, Wire } from '@tokenwait/wire';

export interface Traced {
  traceId: string;
  observation: Observation;
  /** What changes in the headers that go upstream. */
  headers: Record<string, string | undefined>;
}

const propagator = new W3CTraceContextPropagator();

/** Chooses the ids of a request's span, which go upstream now. The worker makes the span itself. */
export function traceRequest(wire: Wire, request: IncomingMessage, route: Route, tenantHeader?: string): Traced {
  const caller = trace.getSpanContext(propagator.extract(ROOT_CONTEXT, request.headers, defaultTextMapGetter));
  const traceId = caller?.traceId ?? randomId(16);
  const spanId = randomId(8);
  const parent = caller && {
    spanId: caller.spanId,
    traceFlags: caller.traceFlags,
    traceState: caller.traceState?.serialize(),
  };
  const tenant = tenantHeader === undefined ? undefined : request.headers[tenantHeader]?.toString();
  // Always sampled: with `00`, vLLM would keep its own span, and its timings, to itself.
  const headers: Traced['headers'] = { traceparent: `00-${traceId}-${spanId}-01` };
  // Without a valid parent it means nothing: https://www.w3.org/TR/trace-context/#no-traceparent-received
  if (!caller) headers.tracestate = undefined;
  if (route.dialect) headers['accept-encoding'] = 'identity';
  const requestId = request.headers['x-request-id']?.toString();
  return { traceId, observation: wire.observe({ traceId, spanId, route, tenant, requestId, parent }), headers };
}

/** A call for random bytes costs the same for one id as for hundreds. */
const pool = Buffer.alloc(4096);
let poolBytesLeft = 0;

function randomId(bytes: number): string {
  if (poolBytesLeft < bytes) poolBytesLeft = randomFillSync(pool).length;
  poolBytesLeft -= bytes;
  return pool.toString('hex', poolBytesLeft, poolBytesLeft + bytes);
}
