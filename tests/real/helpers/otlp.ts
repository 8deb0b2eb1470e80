export interface Span {
  name: string;
  kind: string | undefined;
  service: unknown;
  spanId: string;
  parentSpanId: string | undefined;
  startNs: bigint;
  endNs: bigint;
  seconds: number;
  attributes: Record<string, unknown>;
}

interface Value {
  stringValue?: string;
  boolValue?: boolean;
  intValue?: string | number;
  doubleValue?: number;
  arrayValue?: { values?: Value[] };
}

interface Attributed {
  attributes?: { key: string; value: Value }[];
}

interface OtlpSpan extends Attributed, Pick<Span, 'name' | 'spanId' | 'parentSpanId'> {
  kind: number;
  startTimeUnixNano: string;
  endTimeUnixNano: string;
}

interface Traces {
  resourceSpans: { resource: Attributed; scopeSpans: { spans?: OtlpSpan[] }[] }[];
}

const KINDS = ['unspecified', 'internal', 'server', 'client', 'producer', 'consumer'];

/** Flattens OTLP JSON, and sorts it by time. */
export function spansOf({ resourceSpans }: Traces): Span[] {
  return resourceSpans
    .flatMap(({ resource, scopeSpans }) =>
      scopeSpans.flatMap(({ spans = [] }) => spans.map((span) => spanOf(span, resource))),
    )
    .sort((a, b) => Number(a.startNs - b.startNs) || Number(a.endNs - b.endNs));
}

function spanOf(span: OtlpSpan, resource: Attributed): Span {
  const [startNs, endNs] = [BigInt(span.startTimeUnixNano), BigInt(span.endTimeUnixNano)];
  return {
    name: span.name,
    kind: KINDS[span.kind],
    service: attributesOf(resource)['service.name'],
    spanId: span.spanId,
    parentSpanId: span.parentSpanId,
    startNs,
    endNs,
    seconds: Number(endNs - startNs) / 1e9,
    attributes: attributesOf(span),
  };
}

function attributesOf({ attributes = [] }: Attributed): Span['attributes'] {
  return Object.fromEntries(attributes.map(({ key, value }) => [key, plain(value)]));
}

function plain(value: Value): unknown {
  if (value.arrayValue) return (value.arrayValue.values ?? []).map(plain);
  if (value.intValue !== undefined) return Number(value.intValue);
  return value.stringValue ?? value.boolValue ?? value.doubleValue;
}
