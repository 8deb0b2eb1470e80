import type { RequestId } from '@tokenwait/core';
import { type Labels, labelLimit } from './label-limit.ts';
import { BUCKETS, type Declaration, type Label } from './table.ts';

/** One line of the page, as prom-client writes it. */
export interface Line {
  metricName?: string;
  labels: Labels & { le?: number | string };
  value: number;
  exemplar?: { labelSet: Record<string, string>; value: number; timestamp: number };
}

export interface Exemplar extends RequestId {
  /** Seconds since the epoch. */
  at: number;
}

interface Series {
  labels: Labels;
  sum: number;
  /** Of a histogram. Each counts only the values above the bound before it. */
  buckets: { count: number; latest: number; exemplar: Exemplar | undefined }[];
}

/** A level for each label. */
interface Branch {
  next: Map<string | undefined, Branch>;
  series?: Series;
}

const BOUNDS = [...BUCKETS, Number.POSITIVE_INFINITY];

/** The series of one metric. prom-client's own would check and join the labels anew for each value. */
export class Family {
  readonly name: string;
  readonly type: Declaration[0];
  readonly help: string;
  readonly #labelNames: readonly Label[];
  readonly #limit: (labels: Labels) => Labels;
  readonly #root: Branch = { next: new Map() };
  readonly #all: Series[] = [];

  constructor(name: string, [type, labelNames, help]: Declaration) {
    this.name = name;
    this.type = type;
    this.help = help;
    this.#labelNames = labelNames;
    this.#limit = labelLimit(labelNames);
  }

  /** Makes the series exist, at zero. */
  start(labels: Labels): void {
    this.#seriesOf(labels);
  }

  set(labels: Labels, value: number): void {
    this.#seriesOf(labels).sum = value;
  }

  add(labels: Labels, value: number, exemplar: Exemplar | undefined): void {
    const series = this.#seriesOf(labels);
    series.sum += value;
    const bucket = this.type === 'histogram' && series.buckets[BOUNDS.findIndex((bound) => value <= bound)];
    if (!bucket) return;
    bucket.count++;
    if (!exemplar) return;
    bucket.latest = value;
    bucket.exemplar = exemplar;
  }

  lines(): Line[] {
    return this.#all.flatMap((series) =>
      this.type === 'histogram' ? this.#histogram(series) : { labels: series.labels, value: series.sum },
    );
  }

  #histogram({ labels, sum, buckets }: Series): Line[] {
    let total = 0;
    const lines = buckets.map(({ count, latest, exemplar }, index): Line => {
      total += count;
      return {
        metricName: `${this.name}_bucket`,
        labels: { le: BUCKETS[index] ?? '+Inf', ...labels },
        value: total,
        exemplar: exemplar && {
          labelSet: { trace_id: exemplar.traceId, span_id: exemplar.spanId },
          value: latest,
          timestamp: exemplar.at,
        },
      };
    });
    return [
      ...lines,
      { metricName: `${this.name}_sum`, labels, value: sum },
      { metricName: `${this.name}_count`, labels, value: total },
    ];
  }

  #seriesOf(labels: Labels): Series {
    let branch: Branch | undefined = this.#root;
    for (const name of this.#labelNames) branch = branch?.next.get(labels[name]);
    return branch?.series ?? this.#open(this.#limit(labels));
  }

  #open(labels: Labels): Series {
    let branch = this.#root;
    for (const name of this.#labelNames) {
      const next = branch.next.get(labels[name]) ?? { next: new Map() };
      branch.next.set(labels[name], next);
      branch = next;
    }
    if (!branch.series) {
      const bounds = this.type === 'histogram' ? BOUNDS : [];
      branch.series = { labels, sum: 0, buckets: bounds.map(() => ({ count: 0, latest: 0, exemplar: undefined })) };
      this.#all.push(branch.series);
    }
    return branch.series;
  }
}
