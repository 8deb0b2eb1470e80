import { keyOf, type RequestId, type WaitingRequest } from '@tokenwait/core';
import { type Finished, isChosen, type PipelineEvent, type PipelineOptions } from '@tokenwait/pipeline';
import type { Questions, Status } from '../../link/protocol.ts';
import { Families, type FamilyValues } from './families.ts';
import { measureEnd, measureNow, measureTokenTimes, measureVerdict, startAtZero } from './measures.ts';
import type { MetricName, Put } from './table.ts';

/** Moves each metric as soon as its value is known: at the first token, at the end of the reply, or with the verdict. */
export class Metrics {
  readonly #families = new Families();
  readonly #replicas: string[] = [];
  /** How far the metrics of each request without a verdict have been moved. */
  readonly #counted = new Map<string, 'ttft' | 'token_times'>();
  /** An exemplar must lead to a trace that the backend has. */
  readonly #hasBackend: boolean;
  readonly #sampleRate: number;

  constructor({ exporters, sampleRate = 1 }: PipelineOptions) {
    this.#hasBackend = 'otlp' in exporters;
    this.#sampleRate = sampleRate;
    this.#startAtZero('');
  }

  addReplica(name: string): void {
    this.#replicas.push(name);
    this.#startAtZero(name);
  }

  onEvent(event: PipelineEvent): void {
    if (event.type === 'first_token') {
      const { key, replica = '', ttft } = event;
      this.#counted.set(key, 'ttft');
      this.#putFor(event)('tokenwait_ttft_seconds', { replica, first_token: 'true' }, ttft);
    } else if (event.type === 'ended') {
      const { key, record, description } = event;
      const put = this.#putFor(record, record.outcome !== 'ok');
      measureEnd(record, description.attributes, put);
      // Without a stream, the time of the first token may be known only when vLLM's own span comes.
      if (record.firstTokenAt === undefined) return;
      measureTokenTimes(record, description.attributes, !this.#counted.has(key), put);
      this.#counted.set(key, 'token_times');
    } else if (event.type === 'lost') this.#counted.delete(event.key);
  }

  onReport(finished: Finished): void {
    const { record } = finished.report;
    const put = this.#putFor(record, finished.exported);
    const counted = this.#counted.get(keyOf(record));
    this.#counted.delete(keyOf(record));
    if (counted !== 'token_times') measureTokenTimes(record, finished.attributes, counted === undefined, put);
    measureVerdict(finished, put);
  }

  /** `waiting` has at least the oldest stream of each replica. */
  render(accept: string | undefined, status: Status, waiting: WaitingRequest[]): ReturnType<Questions['metrics']> {
    this.#measureNow(status, waiting);
    return this.#families.render(accept);
  }

  /** The same, as values. */
  values(status: Status, waiting: WaitingRequest[]): Promise<FamilyValues[]> {
    this.#measureNow(status, waiting);
    return this.#families.values();
  }

  #measureNow(status: Status, waiting: WaitingRequest[]): void {
    // These come as totals, so they take the place of the last scrape's.
    const replaced = new Set<MetricName>();
    measureNow(this.#replicas, status, waiting, (name, labels, value = 0) => {
      if (!replaced.has(name)) this.#families.of(name).reset();
      replaced.add(name);
      this.#families.of(name).add(labels, value);
    });
  }

  /** `isKept` says that sampling is sure to keep the request, whether or not its trace id is among those chosen. */
  #putFor({ traceId, spanId }: RequestId, isKept = false): Put {
    const traced = this.#hasBackend && (isKept || this.#sampleRate === 1 || isChosen(traceId, this.#sampleRate));
    const exemplar = traced ? { traceId, spanId } : undefined;
    return (name, labels, value) => {
      if (value !== undefined && value >= 0 && Number.isFinite(value))
        this.#families.of(name).add(labels, value, exemplar);
    };
  }

  #startAtZero(replica: string): void {
    startAtZero(replica, (name, labels) => this.#families.of(name).zero(labels));
  }
}
