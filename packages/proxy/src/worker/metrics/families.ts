import type { RequestId } from '@tokenwait/core';
import { Counter, Gauge, Histogram, type OpenMetricsContentType, Registry } from 'prom-client';
import { type Labels, labelLimit } from './label-limit.ts';
import { BUCKETS, type Declaration, METRICS, type MetricName } from './table.ts';

interface Family {
  /** Makes the series exist, at zero. */
  zero(labels: Labels): void;
  /** Observes a histogram's value, adds to a counter, or sets a gauge. */
  add(labels: Labels, value: number, exemplar?: RequestId): void;
  reset(): void;
}

/** One metric, as prom-client lists it. Only a histogram's values have a `metricName`. */
export interface FamilyValues {
  name: string;
  help: string;
  type: string;
  values: { metricName?: string; labels: object; value: number }[];
}

/** Every metric of the table, in prom-client's registries: one for each exposition format. */
export class Families {
  readonly #classic = new Registry();
  readonly #openMetrics = new Registry<OpenMetricsContentType>();
  readonly #declared = new Map<MetricName, Family>();

  constructor() {
    this.#openMetrics.setContentType(Registry.OPENMETRICS_CONTENT_TYPE);
  }

  /** A metric is declared when it is first used, so that one which is unknown is absent from the page. */
  of(name: MetricName): Family {
    const family = this.#declared.get(name) ?? this.#declare(name, METRICS[name]);
    this.#declared.set(name, family);
    return family;
  }

  async render(accept: string | undefined): Promise<{ contentType: string; text: string }> {
    const registry = prefersOpenMetrics(accept) ? this.#openMetrics : this.#classic;
    return { contentType: registry.contentType, text: await registry.metrics() };
  }

  async values(): Promise<FamilyValues[]> {
    return (await this.#classic.getMetricsAsJSON()).map((family) => ({ ...family, type: String(family.type) }));
  }

  #declare(name: string, [type, labelNames, help]: Declaration): Family {
    const limited = labelLimit(labelNames);
    if (type === 'histogram') {
      const registers = [this.#openMetrics];
      const histogram = new Histogram<string>({
        name,
        help,
        labelNames,
        buckets: BUCKETS,
        enableExemplars: true,
        registers,
      });
      this.#classic.registerMetric(histogram);
      return {
        zero: (labels) => histogram.zero(labels),
        add(labels, value, exemplar) {
          const exemplarLabels = exemplar && { trace_id: exemplar.traceId, span_id: exemplar.spanId };
          histogram.observe({ labels: limited(labels), value, exemplarLabels });
        },
        reset: () => histogram.reset(),
      };
    }
    // OpenMetrics names a counter's family without `_total`, so the two formats cannot share one.
    const both = [this.#classic, this.#openMetrics].map((registry) => {
      const config = { name, help, labelNames, registers: [registry] };
      return type === 'counter' ? new Counter<string>(config) : new Gauge<string>(config);
    });
    const add = (given: Labels, value: number): void => {
      const labels = limited(given);
      for (const metric of both) metric.inc(labels, value);
    };
    const reset = (): void => {
      for (const metric of both) metric.reset();
    };
    return { zero: (labels) => add(labels, 0), add, reset };
  }
}

/** Only OpenMetrics has exemplars. It goes to a client that asks for it, and does not rank plain text higher. */
export function prefersOpenMetrics(accept = ''): boolean {
  const ranges = accept.toLowerCase().replace(/\s/g, '').split(',');
  const qualityOf = (type: string): number => {
    const offers = ranges.filter((range) => range.split(';')[0] === type);
    return Math.max(0, ...offers.map((range) => Number(/;q=([\d.]+)/.exec(range)?.[1] ?? 1) || 0));
  };
  const quality = qualityOf('application/openmetrics-text');
  return quality > 0 && quality >= qualityOf('text/plain');
}
