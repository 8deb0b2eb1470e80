// What an exporter's error means for its batch. The rules are those of "Failures", "Partial Success" and "Throttling"
// in https://opentelemetry.io/docs/specs/otlp/
import { protobufField } from './protobuf-fields.ts';

/** The fields that the SDK's exporters set, and two that only the proxy's can. */
export interface ExportError extends Error {
  /** An HTTP status, a gRPC status, or a system error such as `ECONNREFUSED`. */
  code?: unknown;
  /** The receiver's own words. */
  details?: unknown;
  /** gRPC's trailers. */
  metadata?: { get?(key: string): unknown[] };
  retryAfterMs?: number;
  /** The receiver took the batch, but for this many spans. It does not say which. */
  rejectedSpans?: number;
}

export interface Failure {
  /** Absent where the batch must not be sent again. Otherwise the least wait, which may be 0. */
  retryAfterMs?: number;
  rejectedSpans?: number;
  message: string;
}

/** Sending the batch again would not help, as when the exporter throws on a span that it cannot encode. */
export class Unexportable extends Error {}

/** By their codes. All are below 100, where HTTP's begin. */
const GRPC_STATUSES = `OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
  PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE
  DATA_LOSS UNAUTHENTICATED`.split(/\s+/);
const RETRYABLE =
  /^(HTTP (429|50[234])|gRPC (CANCELLED|DEADLINE_EXCEEDED|ABORTED|OUT_OF_RANGE|UNAVAILABLE|DATA_LOSS))$/;
const ABOUT_CREDENTIALS = /^(HTTP 40[137]|gRPC (UNAUTHENTICATED|PERMISSION_DENIED))$/;
const HINTS: [status: RegExp, hint: string][] = [
  [ABOUT_CREDENTIALS, 'Check the credentials in OTEL_EXPORTER_OTLP_HEADERS.'],
  [/^HTTP 3/, 'Redirects are not followed. Give the endpoint that it redirects to.'],
  [
    /^(HTTP 40[45]|gRPC UNIMPLEMENTED)$/,
    "Check the endpoint's port and path, and that the receiver takes this signal.",
  ],
  [/^HTTP 415$/, 'Check that the receiver takes this OTEL_EXPORTER_OTLP_PROTOCOL and OTEL_EXPORTER_OTLP_COMPRESSION.'],
  [/^HTTP 413$/, "Raise the receiver's limit on the size of a request to 4 MiB."],
];
/** A receiver that asks for more, as with a wrong clock, would otherwise stop the export until the next restart. */
const MAX_RETRY_AFTER_MS = 600_000;
const MAX_DETAILS_CHARACTERS = 200;

export function failureOf(error: ExportError): Failure {
  const { code, rejectedSpans } = error;
  if (rejectedSpans !== undefined) return { rejectedSpans, message: `${error.message}${quoted(error.details)}` };
  if (error instanceof Unexportable) return { message: error.message };
  // No answer came, so the receiver may be back soon.
  if (typeof code !== 'number') return { retryAfterMs: 0, message: typeof code === 'string' ? code : error.message };

  const status = code < 100 ? `gRPC ${GRPC_STATUSES[code] ?? code}` : `HTTP ${code}`;
  const askedMs = error.retryAfterMs ?? retryInfoMs(error);
  // RESOURCE_EXHAUSTED is also the answer to a message that is too large. Only RetryInfo says that waiting helps.
  const retries = RETRYABLE.test(status) || (status === 'gRPC RESOURCE_EXHAUSTED' && askedMs !== undefined);
  // A receiver that refuses a credential may quote it.
  const details = ABOUT_CREDENTIALS.test(status) ? '' : quoted(error.details);
  const hint = HINTS.find(([statuses]) => statuses.test(status))?.[1];
  return {
    retryAfterMs: retries ? Math.min(askedMs || 0, MAX_RETRY_AFTER_MS) : undefined,
    message: `${status}${details}${hint ? `. ${hint}` : ''}`,
  };
}

function quoted(details: unknown): string {
  if (typeof details !== 'string' || details.trim() === '') return '';
  // grpc-js adds the time of its last attempt, which would make a new log line of each retry.
  const text = details.replace(/ \(\d{4}-[\d-]+T[\d:.]+Z\)/, '');
  return `: "${text.trim().slice(0, MAX_DETAILS_CHARACTERS).replace(/\p{C}/gu, ' ')}"`;
}

/** `google.rpc.Status` has `details` (3), each with a `type_url` (1) and a `value` (2). RetryInfo has a Duration (1). */
function retryInfoMs({ metadata }: ExportError): number | undefined {
  const [status] = metadata?.get?.('grpc-status-details-bin') ?? [];
  const detail = protobufField(status, 3).find((each) => String(protobufField(each, 1)).endsWith('.rpc.RetryInfo'));
  if (detail === undefined) return undefined;
  const [duration] = protobufField(protobufField(detail, 2)[0], 1);
  const [[seconds = 0], [nanos = 0]] = [protobufField(duration, 1), protobufField(duration, 2)];
  return Number(seconds) * 1e3 + Number(nanos) / 1e6;
}
