import { idOf, type Json, listOf, type SpanListener } from './span.ts';

/** Finds the spans of OTLP JSON, a reply of Jaeger or Tempo, or a download from either. False if it is none of them. */
export function readSpans(document: Json, listener: SpanListener): boolean {
  const root = document?.result ?? document?.trace ?? document;
  const batches = root?.resourceSpans ?? root?.batches;
  if (Array.isArray(batches)) {
    for (const batch of batches) readBatch(batch, listener);
    return true;
  }
  const traces = listOf(root?.data ?? [root]).filter((trace) => trace?.traceID && Array.isArray(trace.spans));
  for (const trace of traces) readJaegerTrace(trace, listener);
  return traces.length > 0 || root?.data?.length === 0 || root?.data?.[0] === null;
}

function readBatch(batch: Json, listener: SpanListener): void {
  let attributes: Record<string, unknown> | undefined;
  const resource = () => (attributes ??= attributesOf(batch.resource?.attributes, otlpValue));
  for (const scope of listOf(batch?.scopeSpans ?? batch?.instrumentationLibrarySpans)) {
    for (const span of listOf(scope?.spans)) {
      if (!span || !listener.wants(span.name)) continue;
      const [[startSeconds, startNanos], [endSeconds, endNanos]] = [
        timeOf(span.startTimeUnixNano),
        timeOf(span.endTimeUnixNano),
      ];
      listener.onSpan({
        traceId: idOf(span.traceId, 32),
        spanId: idOf(span.spanId, 16),
        parentSpanId: idOf(span.parentSpanId, 16),
        name: span.name,
        startMs: startSeconds * 1000 + startNanos / 1e6,
        duration: endSeconds - startSeconds + (endNanos - startNanos) / 1e9,
        attributes: attributesOf(span.attributes, otlpValue),
        resource,
      });
    }
  }
}

function readJaegerTrace(trace: Json, listener: SpanListener): void {
  for (const span of listOf(trace.spans)) {
    if (!span || !listener.wants(span.operationName)) continue;
    const process =
      span.process ?? (typeof span.processID === 'string' ? trace.processes?.[span.processID] : undefined);
    const parent = listOf(span.references).find((reference) => reference?.refType === 'CHILD_OF');
    listener.onSpan({
      traceId: idOf(span.traceID ?? trace.traceID, 32),
      spanId: idOf(span.spanID, 16),
      parentSpanId: idOf(parent?.spanID, 16),
      name: span.operationName,
      startMs: numberOf(span.startTime) / 1000,
      duration: numberOf(span.duration) / 1e6,
      attributes: attributesOf(span.tags, (value) => value),
      resource: () => ({ ...attributesOf(process?.tags, (value) => value), 'service.name': process?.serviceName }),
    });
  }
}

function attributesOf(list: unknown, read: (value: Json) => unknown): Record<string, unknown> {
  const attributes: Record<string, unknown> = Object.create(null);
  for (const entry of listOf(list)) if (typeof entry?.key === 'string') attributes[entry.key] = read(entry.value);
  return attributes;
}

function otlpValue(value: Json): unknown {
  return (
    value?.doubleValue ??
    value?.stringValue ??
    value?.intValue ??
    value?.boolValue ??
    (value?.arrayValue && listOf(value.arrayValue.values).map((item) => item?.stringValue))
  );
}

/** Seconds and nanoseconds: a double cannot hold them together. */
function timeOf(nanos: unknown): [number, number] {
  const digits = typeof nanos === 'number' && nanos < 1e21 ? nanos.toFixed(0) : nanos;
  return typeof digits === 'string' && digits ? [+digits.slice(0, -9), +digits.slice(-9)] : [Number.NaN, 0];
}

/** Writers differ in whether they quote a number. */
export function numberOf(value: unknown): number {
  return typeof value === 'number' ? value : typeof value === 'string' && value.trim() ? Number(value) : Number.NaN;
}
