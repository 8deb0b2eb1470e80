import { type HrTime, type Link, SpanKind, SpanStatusCode, TraceFlags } from '@opentelemetry/api';
import { addHrTimes, hrTimeDuration, millisToHrTime } from '@opentelemetry/core';
import { RandomIdGenerator, type ReadableSpan } from '@opentelemetry/sdk-trace-base';
import { describePhase, describeRequest, type Report, type SpanAttributes } from '@tokenwait/core';

const ids = new RandomIdGenerator();

/** The request span with what its report adds, and then its phases. */
export function requestSpans(span: ReadableSpan, report: Report): [ReadableSpan, ...ReadableSpan[]] {
  const { record } = report;
  // The span's start is the one reading of the wall clock. All else is an offset, so a clock step bends nothing.
  const timeOf = (at: number): HrTime => addHrTimes(span.startTime, millisToHrTime((at - record.startedAt) * 1000));
  const shared = (from: number, to: number) => {
    const [startTime, endTime] = [timeOf(from), timeOf(to)];
    const { resource, instrumentationScope } = span;
    return {
      startTime,
      endTime,
      duration: hrTimeDuration(startTime, endTime),
      ended: true,
      resource,
      instrumentationScope,
    };
  };
  const context = span.spanContext();

  const request: ReadableSpan = {
    ...shared(record.startedAt, record.endedAt),
    name: span.name,
    kind: span.kind,
    spanContext: () => context,
    parentSpanContext: span.parentSpanContext,
    status: span.status,
    attributes: { ...span.attributes, ...describeRequest(report) },
    links: [...span.links, ...linksOf(report)],
    events: span.events,
    droppedAttributesCount: span.droppedAttributesCount,
    droppedEventsCount: span.droppedEventsCount,
    droppedLinksCount: span.droppedLinksCount,
  };
  const phases = report.phases.map((phase): ReadableSpan => {
    const own = { traceId: context.traceId, spanId: ids.generateSpanId(), traceFlags: TraceFlags.SAMPLED };
    return {
      ...shared(phase.from, phase.to),
      name: phase.name,
      kind: SpanKind.INTERNAL,
      spanContext: () => own,
      parentSpanContext: context,
      status: { code: SpanStatusCode.UNSET },
      attributes: describePhase(report, phase),
      links: [],
      events: [],
      droppedAttributesCount: 0,
      droppedEventsCount: 0,
      droppedLinksCount: 0,
    };
  });
  return [request, ...phases];
}

function linksOf({ verdict, decode }: Report): Link[] {
  const blockers = { blocker: verdict?.blocker, decode_blocker: decode?.blocker };
  return Object.entries(blockers).flatMap(([role, blocker]) => {
    if (!blocker) return [];
    const attributes: SpanAttributes = { 'tokenwait.link': role };
    return {
      context: { traceId: blocker.traceId, spanId: blocker.spanId, traceFlags: TraceFlags.SAMPLED },
      attributes,
    };
  });
}
