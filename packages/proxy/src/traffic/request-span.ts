import { randomFillSync } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { Observation, Route, Wire } from '@tokenwait/wire';
import type { ProxyOptions } from '../options.ts';
import { W3C } from './propagators.ts';
import { callerOf, headersOf } from './trace-context.ts';

export interface Traced {
  traceId: string;
  observation: Observation;
  /** What changes in the headers that go upstream. */
  headers: Record<string, string | undefined>;
}

/** Chooses the ids of a request's span, which go upstream now. The worker makes the span itself. */
export function traceRequest(wire: Wire, request: IncomingMessage, route: Route, options: ProxyOptions): Traced {
  const { tenantHeader, propagators = [W3C] } = options;
  const caller = callerOf(request.headers, propagators);
  const traceId = caller?.traceId ?? randomId(16);
  const spanId = randomId(8);
  const parent = caller && {
    spanId: caller.spanId,
    traceFlags: caller.traceFlags,
    traceState: caller.traceState?.serialize(),
  };
  const tenant = tenantHeader === undefined ? undefined : request.headers[tenantHeader]?.toString();
  const headers = headersOf({ traceId, spanId }, caller, propagators);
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
