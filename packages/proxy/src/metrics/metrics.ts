import { Readable } from 'node:stream';
import type { WaitingRequest } from '@tokenwait/core';
import type { Finished } from '@tokenwait/otel';
import type { FastifyInstance } from 'fastify';
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { formatFor, registryFor, render } from './exposition.ts';
import { type Labels, labelLimit } from './label-limit.ts';
import { measureNow, measureRequest, type Status, startAtZero } from './measures.ts';
import { BUCKETS, type Declaration, METRICS, type MetricName } from './table.ts';

export interface MetricsOptions {
  replicas: string[];
  /** Whether spans go to a trace backend. An exemplar would otherwise lead nowhere. */
  exemplars: boolean;
  status(): Status;
  /** At least the oldest of each replica, the longest waits first. */
  waiting(): WaitingRequest[];
}

interface Family {
  metric: Counter | Gauge | Histogram;
  limit(labels: Labels): Labels;
}

/** The Prometheus metrics of one proxy. */
export class Metrics {
  readonly #options: MetricsOptions;
  readonly #families: Record<MetricName, Family>;

  constructor(options: MetricsOptions) {
    this.#options = options;
    const families = Object.entries(METRICS).map(([name, declaration]) => [name, familyOf(name, declaration)]);
    this.#families = Object.fromEntries(families);
    for (const replica of [...options.replicas, '']) {
      startAtZero(replica, (name, labels) => {
        const { metric } = this.#families[name];
        if (metric instanceof Histogram) metric.zero(labels);
        else metric.inc(labels, 0);
      });
    }
  }

  add(finished: Finished & { exported?: boolean }): void {
    const { traceId, spanId } = finished.row;
    const traced = this.#options.exemplars && finished.exported !== false;
    const exemplarLabels = traced ? { trace_id: traceId, span_id: spanId } : {};
    measureRequest(finished, (name, labels, value) => {
      if (value === undefined) return;
      const { metric, limit } = this.#families[name];
      if (metric instanceof Histogram) metric.observe({ labels: limit(labels), value, exemplarLabels });
      else metric.inc(limit(labels), value);
    });
  }

  routes(app: FastifyInstance): void {
    app.get('/metrics', ({ headers }, reply) => {
      this.#readNow();
      const format = formatFor(headers.accept);
      const metrics = Object.values(this.#families).map(({ metric }) => metric);
      return reply
        .type(format)
        .header('vary', 'accept')
        .send(Readable.from(render(metrics, format)));
    });
  }

  #readNow(): void {
    const { replicas, status, waiting } = this.#options;
    measureNow(replicas, status(), waiting(), (name, labels, value) => {
      const { metric } = this.#families[name];
      if (value === undefined || metric instanceof Histogram) return;
      // A counter has no `set`, and these are counted elsewhere.
      metric.remove(labels);
      metric.inc(labels, value);
    });
  }
}

function familyOf(name: string, [type, labelNames, help]: Declaration): Family {
  // prom-client keeps exemplars only for a metric that is made in an OpenMetrics registry.
  const settings = { name, help, labelNames, registers: [registryFor(Registry.OPENMETRICS_CONTENT_TYPE)] };
  const metric =
    type === 'histogram'
      ? new Histogram<string>({ ...settings, buckets: [...BUCKETS], enableExemplars: true })
      : new (type === 'counter' ? Counter : Gauge)<string>(settings);
  return { metric, limit: labelLimit(labelNames) };
}
