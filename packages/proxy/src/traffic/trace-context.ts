import type { IncomingHttpHeaders } from 'node:http';
import {
  defaultTextMapGetter,
  defaultTextMapSetter,
  isSpanContextValid,
  ROOT_CONTEXT,
  type SpanContext,
  type TextMapPropagator,
  trace,
} from '@opentelemetry/api';
import { sampledFlags } from '@tokenwait/wire';
import { W3C } from './propagators.ts';

/**
 * The caller's span. As in the SDK's composite propagator, the last format that the request has wins. But `traceparent`
 * stands where it names the same span, as behind a mesh that writes every format, since only it has a state and flags.
 */
export function callerOf(headers: IncomingHttpHeaders, propagators: TextMapPropagator[]): SpanContext | undefined {
  const found = propagators.map((propagator) => extract(propagator, headers));
  const [last, w3c] = [found.findLast(Boolean), found[propagators.indexOf(W3C)]];
  return w3c?.traceId === last?.traceId && w3c?.spanId === last?.spanId ? w3c : last;
}

function extract(propagator: TextMapPropagator, headers: IncomingHttpHeaders): SpanContext | undefined {
  try {
    const found = trace.getSpanContext(propagator.extract(ROOT_CONTEXT, headers, defaultTextMapGetter));
    if (!found || !isSpanContextValid(found)) return undefined;
    return { ...found, traceId: found.traceId.toLowerCase(), spanId: found.spanId.toLowerCase() };
  } catch {
    // Jaeger's throws on a header that is not percent-encoded correctly.
    return undefined;
  }
}

/** The changes to a request's headers that make our span its parent upstream. `undefined` removes a header. */
export function headersOf(
  { traceId, spanId }: { traceId: string; spanId: string },
  caller: SpanContext | undefined,
  propagators: TextMapPropagator[],
): Record<string, string | undefined> {
  // Always sampled: with `00`, vLLM would keep its own span, and its timings, to itself.
  const traceFlags = sampledFlags(caller?.traceFlags);
  // Whatever the propagators are, since vLLM reads no other format.
  const headers: Record<string, string | undefined> = { traceparent: `00-${traceId}-${spanId}-0${traceFlags}` };
  // Without a valid parent it means nothing: https://www.w3.org/TR/trace-context/#no-traceparent-received
  if (!caller?.traceState) headers.tracestate = undefined;
  for (const propagator of propagators) {
    if (propagator === W3C) continue;
    // The caller's own parent is not ours.
    if (propagator.fields().includes('x-b3-parentspanid')) headers['x-b3-parentspanid'] = undefined;
    propagator.inject(
      trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: 1 }),
      headers,
      defaultTextMapSetter,
    );
  }
  return headers;
}
