import { randomBytes } from 'node:crypto';
import { ExportResultCode } from '@opentelemetry/core';
import {
  JsonTraceSerializer,
  ProtobufTraceSerializer,
  TraceExporterMetricsHelper,
} from '@opentelemetry/otlp-transformer';
import type { ReadableSpan, SpanExporter } from '@opentelemetry/sdk-trace-base';
import { type ExportError, failureOf, Unexportable } from '@tokenwait/pipeline';
import { TRACE_SERVICE_PATH } from '../../link/protocol.ts';
import { readableSpans } from '../otlp-spans.ts';
import { ownResource } from '../server-spans.ts';
import { type OtlpTarget, openSender, type Signal } from './sender.ts';

const TRACES: Signal<ReadableSpan[]> = {
  name: 'TRACES',
  json: JsonTraceSerializer,
  protobuf: ProtobufTraceSerializer,
  counter: TraceExporterMetricsHelper,
  grpcPath: TRACE_SERVICE_PATH,
};

/** An exporter that makes one attempt at each batch, and tells the export queue all that the receiver said. */
export async function openSpanExporter(target: OtlpTarget): Promise<SpanExporter> {
  const sender = await openSender(target, TRACES);
  const send = async (spans: ReadableSpan[]): Promise<void> => {
    const { rejectedSpans: count, errorMessage: details } = (await sender.send(spans)).partialSuccess ?? {};
    const rejectedSpans = Math.max(0, Math.min(Math.ceil(Number(count)) || 0, spans.length));
    if (rejectedSpans === 0 && !details) return;
    const message = rejectedSpans > 0 ? 'the receiver rejected some spans' : 'the receiver took all, with a warning';
    throw Object.assign(new Error(message), { rejectedSpans, details });
  };
  return {
    export: (spans, done) =>
      void send(spans).then(
        () => done({ code: ExportResultCode.SUCCESS }),
        (error: ExportError) => {
          // Every error of the network has a code or is a plain Error. These are what a serializer throws.
          const cannotEncode = error instanceof TypeError || error instanceof RangeError;
          done({ code: ExportResultCode.FAILED, error: cannotEncode ? new Unexportable(error.message) : error });
        },
      ),
    shutdown: sender.close,
  };
}

/** Sends one span named `tokenwait test`, once, and says what came of it. It never rejects. */
export async function sendTestSpan(
  target: OtlpTarget,
  version: string,
): Promise<{ ok: boolean; message: string; traceId: string }> {
  const [traceId, spanId] = [randomBytes(16).toString('hex'), randomBytes(8).toString('hex')];
  const now = `${Date.now()}000000`;
  const span = { traceId, spanId, name: 'tokenwait test', startTimeUnixNano: now, endTimeUnixNano: now };
  const resource = ownResource(version);
  const spans = readableSpans({ resourceSpans: [{ scopeSpans: [{ scope: { name: 'tokenwait' }, spans: [span] }] }] });
  try {
    const exporter = await openSpanExporter(target);
    const error = await new Promise<Error | undefined>((resolve) =>
      exporter.export(
        spans.map((each) => ({ ...each, resource })),
        (result) => resolve(result.error),
      ),
    );
    await exporter.shutdown();
    if (error) throw error;
    return { ok: true, message: 'the receiver took the test span', traceId };
  } catch (error) {
    const { rejectedSpans, message } = failureOf(error as Error);
    return { ok: rejectedSpans === 0, message, traceId };
  }
}
