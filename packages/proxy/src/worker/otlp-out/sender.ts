import type { IExporterMetricsHelper, ISerializer } from '@opentelemetry/otlp-transformer';

export interface OtlpTarget {
  /** Over HTTP, with the signal's path. */
  url: string;
  protocol: 'grpc' | 'http/protobuf' | 'http/json';
}

/** The body of a successful reply. In JSON, its counts may be strings. */
export interface OtlpResponse {
  partialSuccess?: { rejectedSpans?: number | string; rejectedDataPoints?: number | string; errorMessage?: string };
}

/** What differs between sending spans and sending metrics. */
export interface Signal<Data> {
  /** As in `OTEL_EXPORTER_OTLP_TRACES_HEADERS`. */
  name: 'TRACES' | 'METRICS';
  json: ISerializer<Data, OtlpResponse>;
  protobuf: ISerializer<Data, OtlpResponse>;
  counter: IExporterMetricsHelper<Data>;
  grpcPath: string;
}

export interface Sender<Data> {
  /** Makes one attempt, and rejects with an `ExportError`. Whether to try again is the caller's choice. */
  send(data: Data): Promise<OtlpResponse>;
  close(): Promise<void>;
}

/** Loads only the transport that is asked for. Both take their headers, certificates and so on from `OTEL_` variables. */
export async function openSender<Data>(target: OtlpTarget, signal: Signal<Data>): Promise<Sender<Data>> {
  try {
    if (target.protocol === 'grpc') return (await import('./grpc-sender.ts')).grpcSender(target, signal);
    return await (await import('./http-sender.ts')).httpSender(target, signal);
  } catch {
    // The error may quote a header's value.
    throw new Error('a header in OTEL_EXPORTER_OTLP_HEADERS, or a certificate or key, cannot be used');
  }
}
