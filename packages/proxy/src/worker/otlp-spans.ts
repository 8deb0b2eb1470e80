import { type Attributes, type HrTime, type SpanContext, TraceFlags } from '@opentelemetry/api';
import { hrTimeDuration, TraceState } from '@opentelemetry/core';
import { resourceFromAttributes } from '@opentelemetry/resources';
import type { ReadableSpan } from '@opentelemetry/sdk-trace-base';

type Id = string | Uint8Array;
type Nanos = string | number;
type KeyValue = { key: string; value?: AnyValue };
type Attributed = { attributes?: KeyValue[] };
type Linked = { traceId?: Id; spanId?: Id; traceState?: string };

interface AnyValue {
  stringValue?: string;
  boolValue?: boolean;
  intValue?: string | number;
  /** JSON may have it as a string, and must for NaN and the infinities. */
  doubleValue?: number | string;
  bytesValue?: Id;
  arrayValue?: { values?: AnyValue[] };
  kvlistValue?: { values?: KeyValue[] };
}

interface Span extends Attributed, Linked {
  parentSpanId?: Id;
  name?: string;
  kind?: number;
  startTimeUnixNano?: Nanos;
  endTimeUnixNano?: Nanos;
  events?: (Attributed & { name?: string; timeUnixNano?: Nanos })[];
  links?: (Attributed & Linked)[];
  status?: { code?: number; message?: string };
  droppedAttributesCount?: number;
  droppedEventsCount?: number;
  droppedLinksCount?: number;
}

interface Request {
  resourceSpans?: {
    resource?: Attributed;
    schemaUrl?: string;
    scopeSpans?: { scope?: { name?: string; version?: string }; schemaUrl?: string; spans?: Span[] }[];
  }[];
}

/** An OTLP export request as spans that an exporter takes. A malformed span is left out. Any other wrong shape throws. */
export function readableSpans(request: unknown, onMalformed?: () => void): ReadableSpan[] {
  return ((request as Request).resourceSpans ?? []).flatMap((group) => {
    const resource = resourceFromAttributes(attributesOf(group.resource?.attributes), {
      schemaUrl: textOf(group.schemaUrl),
    });
    return (group.scopeSpans ?? []).flatMap(({ scope, schemaUrl, spans = [] }) => {
      const instrumentationScope = {
        name: textOf(scope?.name) ?? '',
        version: textOf(scope?.version),
        schemaUrl: textOf(schemaUrl),
      };
      return readEach(spans, (span) => ({ resource, instrumentationScope, ...readSpan(span) }), onMalformed);
    });
  });
}

/** One item that cannot be read must not take the others with it. */
function readEach<Item, Read>(items: Item[], read: (item: Item) => Read, onMalformed?: () => void): Read[] {
  return items.flatMap((item) => {
    try {
      return [read(item)];
    } catch {
      onMalformed?.();
      return [];
    }
  });
}

function readSpan(span: Span): Omit<ReadableSpan, 'resource' | 'instrumentationScope'> {
  const context = contextOf(span);
  const [startTime, endTime] = [timeOf(span.startTimeUnixNano), timeOf(span.endTimeUnixNano)];
  const events = readEach(span.events ?? [], (event) => ({
    name: textOf(event.name) ?? '',
    time: timeOf(event.timeUnixNano),
    attributes: attributesOf(event.attributes),
  }));
  const links = readEach(span.links ?? [], (link) => ({
    context: contextOf(link),
    attributes: attributesOf(link.attributes),
  }));
  return {
    name: textOf(span.name) ?? '',
    // OTLP counts kinds from 1, the API from 0.
    kind: Math.max(0, countOf(span.kind) - 1),
    spanContext: () => context,
    parentSpanContext: span.parentSpanId?.length
      ? contextOf({ traceId: span.traceId, spanId: span.parentSpanId })
      : undefined,
    startTime,
    endTime,
    duration: hrTimeDuration(startTime, endTime),
    ended: true,
    status: { code: countOf(span.status?.code), message: textOf(span.status?.message) },
    attributes: attributesOf(span.attributes),
    events,
    links,
    droppedAttributesCount: countOf(span.droppedAttributesCount),
    droppedEventsCount: countOf(span.droppedEventsCount) + (span.events?.length ?? 0) - events.length,
    droppedLinksCount: countOf(span.droppedLinksCount) + (span.links?.length ?? 0) - links.length,
  };
}

function contextOf({ traceId, spanId, traceState }: Linked): SpanContext {
  return {
    traceId: hexOf(traceId, 32),
    spanId: hexOf(spanId, 16),
    traceFlags: TraceFlags.SAMPLED,
    traceState: traceState ? new TraceState(traceState) : undefined,
  };
}

function hexOf(id: Id | undefined, digits: number): string {
  const hex = id instanceof Uint8Array ? Buffer.from(id).toString('hex') : (id ?? '').toLowerCase();
  if (hex.length !== digits || /[^0-9a-f]/.test(hex)) throw new Error('not an id');
  return hex;
}

// These spans share batches with ours, so a value of the wrong type must not reach an exporter.
function textOf(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

function countOf(value: unknown): number {
  const count = Number(value);
  return Number.isInteger(count) && count >= 0 && count < 2 ** 31 ? count : 0;
}

function timeOf(nanos: Nanos = 0): HrTime {
  if (BigInt.asUintN(64, BigInt(nanos)) !== BigInt(nanos)) throw new Error('not a time');
  return [Number(BigInt(nanos) / 1_000_000_000n), Number(BigInt(nanos) % 1_000_000_000n)];
}

function attributesOf(pairs: KeyValue[] = []): Attributes {
  return Object.fromEntries(pairs.map(({ key, value }) => [key, plainValue(value)])) as Attributes;
}

function plainValue(value: AnyValue = {}): unknown {
  if (value.intValue !== undefined) return Number(value.intValue);
  if (value.doubleValue !== undefined) return Number(value.doubleValue);
  if (value.arrayValue) return (value.arrayValue.values ?? []).map(plainValue);
  if (value.kvlistValue) return attributesOf(value.kvlistValue.values);
  return value.stringValue ?? value.boolValue ?? value.bytesValue;
}
