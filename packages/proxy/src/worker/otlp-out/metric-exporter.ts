import { hostname } from 'node:os';
import { type HrTime, ValueType } from '@opentelemetry/api';
import { millisToHrTime } from '@opentelemetry/core';
import {
  JsonMetricsSerializer,
  MetricsExporterMetricsHelper,
  ProtobufMetricsSerializer,
} from '@opentelemetry/otlp-transformer';
import { resourceFromAttributes } from '@opentelemetry/resources';
import {
  AggregationTemporality,
  DataPointType,
  type MetricData,
  type ResourceMetrics,
} from '@opentelemetry/sdk-metrics';
import { failureOf } from '@tokenwait/pipeline';
import type { SourceStatus } from '@tokenwait/signals';
import type { FamilyValues } from '../metrics/families.ts';
import { BUCKETS } from '../metrics/table.ts';
import { ownResource } from '../server-spans.ts';
import { type OtlpTarget, openSender, type Signal } from './sender.ts';

export interface MetricExporter {
  /** Resolves to what came of it, or to nothing if it was not the time to send. `adminPort` tells a host's proxies apart. */
  export(families: FamilyValues[], adminPort: string): Promise<SourceStatus | undefined>;
}

const METRICS: Signal<ResourceMetrics> = {
  name: 'METRICS',
  json: JsonMetricsSerializer,
  protobuf: ProtobufMetricsSerializer,
  counter: MetricsExporterMetricsHelper,
  grpcPath: '/opentelemetry.proto.collector.metrics.v1.MetricsService/Export',
};

/** Sends what `/metrics` shows. The values are cumulative, so the next export makes up for one that fails. */
export async function openMetricExporter(target: OtlpTarget, version: string): Promise<MetricExporter> {
  const sender = await openSender(target, METRICS);
  const [own, startTime] = [ownResource(version), millisToHrTime(Date.now())];
  let notBeforeMs = 0;
  return {
    async export(families, adminPort) {
      if (performance.now() < notBeforeMs) return undefined;
      const resource = resourceFromAttributes({ 'service.instance.id': `${hostname()}:${adminPort}` }).merge(own);
      const times = { startTime, endTime: millisToHrTime(Date.now()) };
      const metrics = families.filter(({ values }) => values.length > 0).map((family) => metricOf(family, times));
      try {
        const sent = await sender.send({
          resource,
          scopeMetrics: [{ scope: { name: 'tokenwait', version }, metrics }],
        });
        const { rejectedDataPoints, errorMessage: details } = sent.partialSuccess ?? {};
        if (!Number(rejectedDataPoints) && !details) return { ok: true, message: 'exporting metrics' };
        throw Object.assign(new Error('the receiver took only a part'), { details });
      } catch (error) {
        const { retryAfterMs = 0, message } = failureOf(error as Error);
        notBeforeMs = performance.now() + retryAfterMs;
        return { ok: false, message: `cannot export: ${message}` };
      }
    },
  };
}

/** The names are those of the conventions, and Prometheus's translation of OTLP turns them back into ours. */
function metricOf(
  { name, help, type, values }: FamilyValues,
  times: { startTime: HrTime; endTime: HrTime },
): MetricData {
  const [, stem = name, unit] = /^(.*?)(?:_(seconds|bytes))?(?:_total)?$/.exec(name) ?? [];
  const descriptor = {
    name: stem
      .replace(/^(tokenwait)_/, '$1.')
      .replace(/^gen_ai_server_/, 'gen_ai.server.')
      .replace('.request_duration', '.request.duration'),
    description: help,
    unit: { seconds: 's', bytes: 'By' }[unit ?? ''] ?? '',
    valueType: ValueType.DOUBLE,
  };
  const common = { descriptor, aggregationTemporality: AggregationTemporality.CUMULATIVE };
  const pointOf = <Value>(labels: object, value: Value) => ({ ...times, attributes: attributesOf(labels), value });
  if (type !== 'histogram') {
    const dataPoints = values.map(({ labels, value }) => pointOf(labels, value));
    return type === 'counter'
      ? { ...common, dataPointType: DataPointType.SUM, isMonotonic: true, dataPoints }
      : { ...common, dataPointType: DataPointType.GAUGE, dataPoints };
  }
  // prom-client lists each series as its cumulative buckets, the last of them +Inf, and then its sum and its count.
  const dataPoints = values.flatMap(({ metricName, labels, value: sum }, index) => {
    if (metricName !== `${name}_sum`) return [];
    const cumulative = values.slice(index - BUCKETS.length - 1, index).map(({ value }) => value);
    const counts = cumulative.map((count, bucket) => count - (cumulative[bucket - 1] ?? 0));
    return pointOf(labels, { buckets: { boundaries: BUCKETS, counts }, sum, count: cumulative.at(-1) ?? 0 });
  });
  return { ...common, dataPointType: DataPointType.HISTOGRAM, dataPoints };
}

/** In Prometheus an empty label is an absent one. */
function attributesOf(labels: object): Record<string, string> {
  const dotted = (name: string): string =>
    name.replace(/^(gen_ai_[a-z]+|error)_/, '$1.').replace(/^gen_ai_/, 'gen_ai.');
  return Object.fromEntries(Object.entries(labels).flatMap(([name, value]) => (value ? [[dotted(name), value]] : [])));
}
