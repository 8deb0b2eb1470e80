import { Readable } from 'node:stream';
import type { WaitingRequest } from '@tokenwait/core';
import type { Finished } from '@tokenwait/otel';
import type { FastifyInstance } from 'fastify';
import { formatFor, render } from './exposition.ts';
import { Family } from './family.ts';
import { measureNow, measureRequest, type Status, startAtZero } from './measures.ts';
import { METRICS, type MetricName } from './table.ts';

export interface MetricsOptions {
  replicas: string[];
  /** Whether spans go to a trace backend. An exemplar would otherwise lead nowhere. */
  exemplars: boolean;
  status(): Status;
  /** At least the oldest of each replica, the longest waits first. */
  waiting(): WaitingRequest[];
}

/** The Prometheus metrics of one proxy. */
export class Metrics {
  readonly #options: MetricsOptions;
  readonly #families: Record<MetricName, Family>;

  constructor(options: MetricsOptions) {
    this.#options = options;
    const families = Object.entries(METRICS).map(([name, declaration]) => [name, new Family(name, declaration)]);
    this.#families = Object.fromEntries(families);
    for (const replica of [...options.replicas, '']) {
      startAtZero(replica, (name, labels) => this.#families[name].start(labels));
    }
  }

  add(finished: Finished & { exported?: boolean }): void {
    const { traceId, spanId } = finished.row;
    const traced = this.#options.exemplars && finished.exported !== false;
    const exemplar = traced ? { traceId, spanId, at: Date.now() / 1000 } : undefined;
    measureRequest(finished, (name, labels, value) => {
      if (value !== undefined && Number.isFinite(value)) this.#families[name].add(labels, value, exemplar);
    });
  }

  routes(app: FastifyInstance): void {
    app.get('/metrics', ({ headers }, reply) => {
      this.#readNow();
      const format = formatFor(headers.accept);
      return reply
        .type(format)
        .header('vary', 'accept')
        .send(Readable.from(render(Object.values(this.#families), format)));
    });
  }

  #readNow(): void {
    const { replicas, status, waiting } = this.#options;
    measureNow(replicas, status(), waiting(), (name, labels, value) => {
      if (value !== undefined) this.#families[name].set(labels, value);
    });
  }
}
