import type { SourceStatus } from '@tokenwait/signals';
import { failureOf, Unexportable } from './export-failure.ts';
import { type Exporter, type SpanData, untraced } from './span-data.ts';
import { approximateBytesOf } from './span-size.ts';

/** Spans that are exported or dropped together. */
export interface Group {
  spans: SpanData[];
  isRequest: boolean;
  /** Slow or failed. A full queue drops these last. */
  notable: boolean;
}

/** Only other spans are measured. Those of a request hold nothing that is not cut to length. */
type Queued = Group & { bytes: number };

export interface ExportCounts {
  exportedRequests: number;
  droppedRequests: number;
  /** Spans of no request of ours, such as vLLM's own. */
  droppedOtherSpans: number;
  /** As the receiver counted them, in batches that it took in part. They are in the two counts above as well. */
  rejectedSpans: number;
  failedExports: number;
  queuedSpans: number;
}

export interface QueueOptions {
  maxQueuedSpans?: number;
  /** After this an export counts as failed, even if the exporter never answers. */
  exportTimeoutMs?: number;
}

/** A batch is encoded in one go, which holds the thread for about a millisecond at this size. */
const BATCH_SPANS = 64;
// One small batch for each round trip would never catch up with a distant receiver, so a backlog leaves in larger ones.
const BACKLOG_SPANS = 2048;
const BACKLOG_BATCH_SPANS = 256;
/** A batch that is not full leaves after this. It is also the first wait of the exponential backoff. */
const BATCH_DELAY_MS = 200;
const MAX_BACKOFF_MS = 5000;
/** Of the queue and of each batch, what other spans may claim however many requests wait. */
const OTHERS_SHARE = 0.25;
// Other spans can be of any size, so a count does not bound them. A batch stays well under the 4 MiB that gRPC allows.
const MAX_OTHER_BYTES = 32 * 2 ** 20;
const BATCH_BYTES = 2 ** 20;

/** At shutdown, for retries, and then for an exporter that has been failing to close. It outlasts a brief 503. */
const SHUTDOWN_PATIENCE_MS = 2000;

/** Batches whole requests for one exporter, and keeps them through an outage. The SDK's processor does neither. */
export class ExportQueue {
  readonly counts: ExportCounts = {
    exportedRequests: 0,
    droppedRequests: 0,
    droppedOtherSpans: 0,
    rejectedSpans: 0,
    failedExports: 0,
    queuedSpans: 0,
  };
  readonly #exporter: Exporter;
  readonly #options: Required<QueueOptions>;
  readonly #onStatus: (status: SourceStatus) => void;
  readonly #notable: Queued[] = [];
  readonly #ordinary: Queued[] = [];
  readonly #others: Queued[] = [];
  #otherSpans = 0;
  #otherBytes = 0;
  #timer: NodeJS.Timeout | undefined;
  #timerMs = 0;
  #exporting: Promise<boolean> | undefined;
  #backoffMs = 0;
  /** On the clock of `performance.now`. Not even a flush may send before then. */
  #throttledUntilMs = 0;
  #state: 'open' | 'closing' | 'closed' = 'open';

  constructor(exporter: Exporter, options: QueueOptions, onStatus: (status: SourceStatus) => void) {
    this.#exporter = exporter;
    this.#options = {
      maxQueuedSpans: options.maxQueuedSpans ?? 32_768,
      exportTimeoutMs: options.exportTimeoutMs ?? 30_000,
    };
    this.#onStatus = onStatus;
  }

  add(group: Group): void {
    const bytes = group.isRequest ? 0 : approximateBytesOf(group.spans);
    this.#queueOf(group).push({ bytes, ...group });
    this.counts.queuedSpans += group.spans.length;
    if (!group.isRequest) this.#otherSpans += group.spans.length;
    this.#otherBytes += bytes;
    while (this.#otherBytes > MAX_OTHER_BYTES && this.#others.length > 0)
      this.#remove(this.#others.splice(0, 1), 'dropped');
    while (this.counts.queuedSpans > (this.#state === 'closed' ? 0 : this.#options.maxQueuedSpans)) {
      const surplus = this.#otherSpans > this.#options.maxQueuedSpans * OTHERS_SHARE ? this.#others.shift() : undefined;
      const oldest = surplus ?? this.#ordinary.shift() ?? this.#notable.shift() ?? this.#others.shift();
      if (!oldest) break;
      this.#remove([oldest], 'dropped');
    }
    this.#schedule();
  }

  /** Exports until the queue is empty or an export fails. */
  async flush(): Promise<void> {
    await this.#drain(0);
    if (this.#backoffMs === 0) await this.#exporter.forceFlush?.();
  }

  async shutdown(): Promise<void> {
    this.#state = 'closing';
    clearTimeout(this.#timer);
    await this.#drain(SHUTDOWN_PATIENCE_MS);
    this.#state = 'closed';
    this.#remove([...this.#notable.splice(0), ...this.#ordinary.splice(0), ...this.#others.splice(0)], 'dropped');
    // The SDK's exporters wait here for an export that hangs.
    let timer: NodeJS.Timeout | undefined;
    const limitMs = this.#backoffMs === 0 ? this.#options.exportTimeoutMs : SHUTDOWN_PATIENCE_MS;
    const limit = new Promise((resolve) => (timer = setTimeout(resolve, limitMs)));
    await Promise.race([(async () => this.#exporter.shutdown())(), limit]).finally(() => clearTimeout(timer));
  }

  /** Exports until the queue is empty, or until the next attempt would have to wait past `patienceMs` from now. */
  async #drain(patienceMs: number): Promise<void> {
    const deadlineMs = performance.now() + patienceMs;
    for (let failed = false; this.counts.queuedSpans > 0; failed = !(await this.#exportBatch())) {
      const waitMs = failed ? this.#backoffMs : this.#throttledUntilMs - performance.now();
      if (waitMs <= 0) continue;
      if (performance.now() + waitMs > deadlineMs) return;
      await new Promise((resolve) => setTimeout(resolve, waitMs));
    }
  }

  #schedule(): void {
    if (this.#exporting || this.#state !== 'open' || this.counts.queuedSpans === 0) return;
    const delayMs = this.#backoffMs || (this.counts.queuedSpans >= BATCH_SPANS ? 0 : BATCH_DELAY_MS);
    // Only ever brought forward: if each arrival set it anew, steady traffic would keep it from firing.
    if (this.#timer && this.#timerMs <= delayMs) return;
    clearTimeout(this.#timer);
    this.#timerMs = delayMs;
    this.#timer = setTimeout(() => void this.#exportBatch(), delayMs).unref();
  }

  #exportBatch(): Promise<boolean> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#exporting ??= this.#send(this.#takeBatch()).finally(() => {
      this.#exporting = undefined;
      this.#schedule();
    });
    return this.#exporting;
  }

  #takeBatch(): Queued[] {
    const batch: Queued[] = [];
    const size = this.counts.queuedSpans > BACKLOG_SPANS ? BACKLOG_BATCH_SPANS : BATCH_SPANS;
    for (let [spans, bytes] = [0, 0]; spans < size && bytes < BATCH_BYTES; ) {
      const owed = spans < size * OTHERS_SHARE ? this.#others.shift() : undefined;
      const group = owed ?? this.#notable.shift() ?? this.#ordinary.shift() ?? this.#others.shift();
      if (!group) break;
      batch.push(group);
      spans += group.spans.length;
      bytes += group.bytes;
    }
    return batch;
  }

  /** Resolves to whether the batch has left the queue. */
  async #send(batch: Queued[]): Promise<boolean> {
    if (batch.length === 0) return true;
    const error = await this.#export(batch.flatMap((group) => group.spans));
    const failure = error && failureOf(error);
    const { retryAfterMs, rejectedSpans } = failure ?? {};
    const lastBackoffMs = this.#backoffMs;
    this.#backoffMs = 0;
    if (!failure) this.#remove(batch, 'exported');
    else if (rejectedSpans !== undefined) this.#removeInPart(batch, rejectedSpans);
    else if (retryAfterMs === undefined) this.#remove(batch, 'dropped');
    else {
      for (const group of batch.toReversed()) this.#queueOf(group).unshift(group);
      // With jitter, so that a fleet of sidecars does not come back all at once.
      const backoffMs = Math.min(MAX_BACKOFF_MS, lastBackoffMs * 2 || BATCH_DELAY_MS) * (1 - Math.random() / 5);
      this.#backoffMs = Math.max(backoffMs, retryAfterMs);
      this.#throttledUntilMs = performance.now() + retryAfterMs;
    }
    const ok = !failure || rejectedSpans === 0;
    if (!ok) this.counts.failedExports++;
    this.#onStatus({ ok, message: `${ok ? '' : 'cannot export: '}${failure?.message ?? 'exporting spans'}` });
    return retryAfterMs === undefined;
  }

  /**
   * A receiver says how many spans it rejected, but not which. So each counts as the loss of another request, as far as
   * the batch has any, and the receiver holds at least as many whole requests as count as exported.
   */
  #removeInPart(batch: Queued[], rejectedSpans: number): void {
    const requests = batch.filter(({ isRequest }) => isRequest);
    this.counts.rejectedSpans += rejectedSpans;
    this.counts.droppedOtherSpans += Math.max(0, rejectedSpans - requests.flatMap(({ spans }) => spans).length);
    this.#remove(requests.splice(0, rejectedSpans), 'dropped');
    this.#remove([...requests, ...batch.filter(({ isRequest }) => !isRequest)], 'exported');
  }

  #export(spans: SpanData[]): Promise<Error | undefined> {
    let timer: NodeJS.Timeout;
    return new Promise<Error | undefined>((resolve, reject) => {
      timer = setTimeout(resolve, this.#options.exportTimeoutMs, new Error('no answer')).unref();
      const send = (): void =>
        this.#exporter.export(spans, ({ code, error }) =>
          resolve(code === 0 ? undefined : (error ?? new Error('export failed'))),
        );
      // A resource detector may still be at work, and an exporter would leave its attributes out.
      const pending = spans.find(({ resource }) => resource?.asyncAttributesPending)?.resource;
      if (pending)
        Promise.resolve(pending.waitForAsyncAttributes?.())
          .then(() => untraced(send))
          .catch(reject);
      else untraced(send);
    })
      .catch((thrown: unknown) => new Unexportable(thrown instanceof Error ? thrown.message : 'export failed'))
      .finally(() => clearTimeout(timer));
  }

  #remove(groups: Queued[], fate: 'exported' | 'dropped'): void {
    for (const { spans, isRequest, bytes } of groups) {
      this.#otherBytes -= bytes;
      this.counts.queuedSpans -= spans.length;
      if (isRequest) this.counts[`${fate}Requests`]++;
      else this.#otherSpans -= spans.length;
      if (!isRequest && fate === 'dropped') this.counts.droppedOtherSpans += spans.length;
    }
  }

  #queueOf(group: Group): Queued[] {
    if (!group.isRequest) return this.#others;
    return group.notable ? this.#notable : this.#ordinary;
  }
}
