import { keyOf, type RequestId, type RequestRow, type WaitingRequest } from '@tokenwait/core';
import { type Finished, isChosen, type PipelineEvent, type PipelineOptions } from '@tokenwait/pipeline';
import type { Questions, Status } from '../../link/protocol.ts';
import { Families, type FamilyValues } from './families.ts';
import {
  type Counted,
  measureEnd,
  measureFirstToken,
  measureNow,
  measureTokenTimes,
  measureVerdict,
  measureWaiting,
  startAtZero,
} from './measures.ts';
import type { MetricName, Put } from './table.ts';

/** The longest wait of each replica, and the provisional rows of the requests that wait. */
export interface Waiting {
  oldest: WaitingRequest[];
  rows: RequestRow[];
  verdictLagSeconds: number;
}

/** Moves each metric as soon as its value is known: at the first token, at the end of the reply, or with the verdict. */
export class Metrics {
  readonly #families = new Families();
  readonly #replicas: string[] = [];
  readonly #counted = new Map<string, Counted>();
  /** When each request ended that has no verdict yet, oldest first. */
  readonly #unreported = new Map<string, number>();
  /** An exemplar must lead to a trace that the backend has. */
  readonly #hasBackend: boolean;
  readonly #sampleRate: number;

  constructor({ exporters, sampleRate = 1 }: PipelineOptions) {
    this.#hasBackend = 'otlp' in exporters;
    this.#sampleRate = sampleRate;
    this.#startAtZero('');
  }

  get oldestUnreportedEndAt(): number {
    return this.#unreported.values().next().value ?? Number.POSITIVE_INFINITY;
  }

  addReplica(name: string): void {
    this.#replicas.push(name);
    this.#startAtZero(name);
  }

  onEvent(event: PipelineEvent): void {
    if (event.type === 'sent') {
      const { generates, replica = '' } = event.request;
      if (generates) this.#families.of('tokenwait_requests_sent_total').add({ replica }, 1);
    } else if (event.type === 'first_token') {
      this.#countedOf(event.key).firstToken = true;
      measureFirstToken(event, this.#putFor(event));
    } else if (event.type === 'ended') {
      const { key, record, description } = event;
      this.#unreported.set(key, record.endedAt);
      const put = this.#putFor(record, record.outcome !== 'ok');
      measureEnd(record, description.attributes, put);
      // Without a stream, the time of the first token may be known only when vLLM's own span comes.
      if (record.firstTokenAt === undefined) return;
      const counted = this.#countedOf(key);
      measureTokenTimes(record, description.attributes, !counted.firstToken, put);
      counted.tokenTimes = true;
    } else if (event.type === 'lost') this.#forget(event.key);
  }

  /** A counter cannot be corrected, so the request stays under this cause whatever its final verdict is. */
  onSlow(key: string, replica: string | undefined, cause: string): void {
    const counted = this.#countedOf(key);
    if (!counted.slow) this.#families.of('tokenwait_slow_requests_total').add({ replica: replica ?? '', cause }, 1);
    counted.slow = true;
  }

  onReport(finished: Finished): void {
    const { record } = finished.report;
    const put = this.#putFor(record, finished.exported);
    const counted = this.#countedOf(keyOf(record));
    this.#forget(keyOf(record));
    if (!counted.tokenTimes) measureTokenTimes(record, finished.attributes, !counted.firstToken, put);
    measureVerdict(finished, counted, put);
  }

  render(accept: string | undefined, status: Status, waiting: Waiting): ReturnType<Questions['metrics']> {
    this.#measureNow(status, waiting);
    return this.#families.render(accept);
  }

  /** The same, as values. */
  values(status: Status, waiting: Waiting): Promise<FamilyValues[]> {
    this.#measureNow(status, waiting);
    return this.#families.values();
  }

  #measureNow(status: Status, waiting: Waiting): void {
    // These come as totals, so they take the place of the last scrape's.
    const replaced = new Set<MetricName>();
    const put: Put = (name, labels, value = 0) => {
      if (!replaced.has(name)) this.#families.of(name).reset();
      replaced.add(name);
      this.#families.of(name).add(labels, value);
    };
    measureNow(this.#replicas, status, waiting.oldest, put);
    measureWaiting(this.#replicas, waiting.rows, put);
    put('tokenwait_verdict_lag_seconds', {}, waiting.verdictLagSeconds);
  }

  #forget(key: string): void {
    this.#counted.delete(key);
    this.#unreported.delete(key);
  }

  #countedOf(key: string): Counted {
    const counted = this.#counted.get(key) ?? {};
    this.#counted.set(key, counted);
    return counted;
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
