import type { IncomingMessage } from 'node:http';
import { defaultTextMapGetter, ROOT_CONTEXT, type Span, SpanKind, type Tracer, trace } from '@opentelemetry/api';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import { ATTR_HTTP_REQUEST_METHOD, ATTR_URL_PATH, ATTR_URL_SCHEME } from '@opentelemetry/semantic-conventions';
import type { Observation, Route, TokenwaitSpanProcessor } from '@tokenwait/otel';

export interface Tracing {
  tracer: Tracer;
  processor: TokenwaitSpanProcessor;
  tenantHeader: string | undefined;
}

export interface Traced {
  span: Span;
  observation: Observation;
  /** What changes in the headers that go upstream. */
  headers: Record<string, string | undefined>;
}

const propagator = new W3CTraceContextPropagator();

export function traceRequest(
  { tracer, processor, tenantHeader }: Tracing,
  request: IncomingMessage,
  route: Route,
): Traced {
  const parent = propagator.extract(ROOT_CONTEXT, request.headers, defaultTextMapGetter);
  const attributes = {
    [ATTR_HTTP_REQUEST_METHOD]: request.method,
    [ATTR_URL_PATH]: route.path,
    [ATTR_URL_SCHEME]: 'http',
  };
  const span = tracer.startSpan(route.operation, { kind: SpanKind.SERVER, attributes }, parent);
  const { traceId, spanId } = span.spanContext();
  const tenant = tenantHeader === undefined ? undefined : request.headers[tenantHeader]?.toString();
  return {
    span,
    observation: processor.observe(span, { path: route.path, tenant, ownsSpan: true }),
    headers: {
      // Always sampled: with `00`, vLLM would keep its own span, and its timings, to itself.
      traceparent: `00-${traceId}-${spanId}-01`,
      ...(trace.getSpanContext(parent) ? {} : { tracestate: undefined }),
      ...(route.dialect ? { 'accept-encoding': 'identity' } : {}),
    },
  };
}
