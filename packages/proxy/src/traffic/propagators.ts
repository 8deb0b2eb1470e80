import type { TextMapPropagator } from '@opentelemetry/api';
import { W3CTraceContextPropagator } from '@opentelemetry/core';

export const W3C = new W3CTraceContextPropagator();

/** The known values of `OTEL_PROPAGATORS`. Each package is loaded only if it is named. */
export const PROPAGATORS: Record<string, () => Promise<TextMapPropagator | undefined>> = {
  tracecontext: async () => W3C,
  // Baggage passes like any other header.
  baggage: async () => undefined,
  b3: async () => new (await import('@opentelemetry/propagator-b3')).B3Propagator(),
  b3multi: async () => {
    const { B3InjectEncoding, B3Propagator } = await import('@opentelemetry/propagator-b3');
    return new B3Propagator({ injectEncoding: B3InjectEncoding.MULTI_HEADER });
  },
  jaeger: async () => new (await import('@opentelemetry/propagator-jaeger')).JaegerPropagator(),
  xray: async () => new (await import('@opentelemetry/propagator-aws-xray')).AWSXRayPropagator(),
  ottrace: async () => new (await import('@opentelemetry/propagator-ot-trace')).OTTracePropagator(),
  none: async () => undefined,
};

export async function loadPropagators(names: string[]): Promise<TextMapPropagator[]> {
  return (await Promise.all(names.map((name) => PROPAGATORS[name]?.()))).filter((each) => each !== undefined);
}
