import { type Attributes, createTraceState, SpanKind, SpanStatusCode } from '@opentelemetry/api';
import { getNumberFromEnv } from '@opentelemetry/core';
import {
  defaultResource,
  detectResources,
  envDetector,
  type Resource,
  resourceFromAttributes,
} from '@opentelemetry/resources';
import { after, type SpanSource } from '@tokenwait/pipeline';
import { sampledFlags } from '@tokenwait/wire';

export function ownResource(version: string): Resource {
  return defaultResource()
    .merge(resourceFromAttributes({ 'service.name': 'tokenwait', 'service.version': version }))
    .merge(detectResources({ detectors: [envDetector] }));
}

/**
 * Makes the proxy's request spans from events alone. The SDK's tracer cannot: a span's ids are chosen on the forwarding
 * thread, which must send them upstream at once.
 */
export function serverSpans(version: string): SpanSource {
  const resource = ownResource(version);
  const instrumentationScope = { name: 'tokenwait', version };
  const maxLength =
    getNumberFromEnv('OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT') ?? getNumberFromEnv('OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT');

  return ({ epochMs, parent }, { record: { traceId, spanId }, description }, use) => {
    const startTime = after([0, 0], epochMs / 1000);
    const traceState = parent?.traceState === undefined ? undefined : createTraceState(parent.traceState);
    // Sampled whatever the caller says, whose sampling would hide the very requests that slow others down.
    const context = { traceId, spanId, traceFlags: sampledFlags(parent?.traceFlags), traceState };
    const http = {
      'http.request.method': 'POST',
      'url.path': description.attributes['http.route'],
      'url.scheme': 'http',
    };
    use({
      startTime,
      span: {
        name: description.name,
        kind: SpanKind.SERVER,
        spanContext: () => context,
        parentSpanContext: parent && { ...parent, traceId, traceState, isRemote: true },
        // As in the SDK, a limit that is not positive is none.
        attributes: maxLength && maxLength > 0 ? truncated({ ...http, ...description.attributes }, maxLength) : http,
        // The span sink sets the end and the status, from the report.
        startTime,
        endTime: startTime,
        duration: [0, 0],
        ended: true,
        status: { code: SpanStatusCode.UNSET },
        links: [],
        events: [],
        resource,
        instrumentationScope,
        droppedAttributesCount: 0,
        droppedEventsCount: 0,
        droppedLinksCount: 0,
      },
    });
  };
}

/** Only what describes the request and its reply is cut. The span sink adds the verdict whole, for `explain` to read back. */
function truncated(attributes: Attributes, maxLength: number): Attributes {
  const cut = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(cut) : typeof value === 'string' ? value.slice(0, maxLength) : value;
  return Object.fromEntries(Object.entries(attributes).map(([name, value]) => [name, cut(value)])) as Attributes;
}
