import { setTimeout as delay } from 'node:timers/promises';
import type { Worker } from 'node:worker_threads';
import { now, type WireMessage } from '@tokenwait/wire';
import type { ProxyOptions } from '../options.ts';
import type { FromWorker, Questions, Status, ToWorker, WorkerStatus } from './protocol.ts';
import { addCounts, finalCounts, NO_COUNTS } from './totals.ts';
import { WireQueue } from './wire-queue.ts';

/** Longer would bunch the worker's work into bursts that compete with the streams. Shorter wakes it more often. */
const FLUSH_MS = 20;
/**
 * An engine's tokens come in bursts, one for each step. Where the two threads share a core, a batch that is handed on
 * in the middle of a burst delays the rest of it. So a flush waits for the wire to be quiet this long, a few times over.
 */
const QUIET_MS = 1;
const MAX_FLUSH_DELAYS = 15;
/** At 10,000 tokens a second, new requests are shed once the worker is about 12 s behind. */
const MAX_QUEUED_BYTES = 64 * 2 ** 20;
/** The worker's longest honest silence is about a second, for a body of the largest size. */
const HANG_MS = 10_000;
/** It loads in well under a second. Traffic waits no longer than this for one that is stuck, as on a certificate's disk. */
const START_WAIT_MS = 5000;
/** So that a worker which dies at every start does not take the core from the streams. */
const RESTART_DELAY_MS = 1000;

const NO_STATUS: WorkerStatus = { counts: NO_COUNTS, stuck: {}, keptRequests: 0 };

/** The worker is not running, or died before it answered. */
export class WorkerDown extends Error {}

/** The forwarding thread's end of the worker. It feeds it, asks it, and replaces it when it dies or hangs. */
export class WorkerLink {
  readonly #options: ProxyOptions;
  readonly #questions = new Map<number, { resolve(value: unknown): void; reject(error: Error): void }>();
  readonly #counts = { requestsStarted: 0, requestsEnded: 0, unobservedRequests: 0, workerRestarts: 0 };
  #worker: Worker | undefined;
  #queue: WireQueue | undefined;
  #status = NO_STATUS;
  #countsOfEarlierWorkers = NO_COUNTS;
  #beginning: Parameters<Questions['begin']> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #restart: NodeJS.Timeout | undefined;
  /** Counted in flushes and not read from the clock, so that a pause of the whole process is not taken for a hang. */
  #silentMs = 0;
  #lastMessageAt = 0;
  #lastQuestionId = 0;
  /** Settles when the last worker's thread has ended, which it cannot while it is in a system call that hangs. */
  #stopped: Promise<unknown> = Promise.resolve();
  #closing = false;

  constructor(options: ProxyOptions) {
    this.#options = options;
  }

  /** Resolves when the worker is ready, or has failed, or is taking too long. */
  async start(): Promise<void> {
    const worker = this.#startWorker();
    if (!worker) return;
    const settled = new Promise<void>((resolve) => {
      worker.on('message', (message: FromWorker) => message.type === 'ready' && resolve()).once('exit', resolve);
    });
    await Promise.race([settled, delay(START_WAIT_MS, undefined, { ref: false })]);
  }

  /** Call it once the ports are open. */
  begin(adminUrl: string): void {
    this.#beginning = [adminUrl, Number(process.hrtime.bigint()) / 1e9 - now()];
    this.ask('begin', ...this.#beginning).catch(() => {});
    this.#flush();
  }

  readonly send = (message: WireMessage): void => {
    this.#lastMessageAt = message.at;
    if (message.type === 'start') this.#counts.requestsStarted++;
    else if (message.type === 'end') this.#counts.requestsEnded++;
    if (this.#queue) this.#queue.send(message);
    else if (message.type === 'start') this.#counts.unobservedRequests++;
  };

  /** The answer takes in all that the wire has seen so far. */
  ask<Name extends keyof Questions>(
    name: Name,
    ...args: Parameters<Questions[Name]>
  ): Promise<Awaited<ReturnType<Questions[Name]>>> {
    return new Promise((resolve, reject) => {
      if (!this.#worker) throw new WorkerDown();
      const id = ++this.#lastQuestionId;
      this.#questions.set(id, { resolve, reject });
      this.#queue?.flush();
      this.#worker.postMessage({ type: 'question', id, name, args } satisfies ToWorker);
    });
  }

  /** As of the worker's last message, of which there are several a second. */
  get status(): Omit<Status, 'inFlight' | 'droppedLogLines'> {
    return {
      stuck: this.#status.stuck,
      ...addCounts(this.#countsOfEarlierWorkers, this.#status.counts),
      ...this.#counts,
      workerQueuedBytes: this.#queue?.queuedBytes ?? 0,
    };
  }

  ranksOf(replica: string): number {
    return this.#status.ranks?.get(replica) ?? 0;
  }

  /** Lets the worker export what it holds. */
  async flush(status: Status): Promise<void> {
    this.#closing = true;
    clearTimeout(this.#restart);
    await this.ask('shutdown', now(), status).catch(() => {});
  }

  /** Counts what the worker still holds as lost, at once. Resolves when its thread has ended. */
  async stop(): Promise<void> {
    clearTimeout(this.#timer);
    this.#retire();
    await this.#stopped;
  }

  #startWorker(): Worker | undefined {
    let worker: Worker;
    try {
      worker = this.#options.startWorker();
    } catch (error) {
      // The system had no thread to give, as under a limit on processes.
      this.#failed(`could not start (${(error as NodeJS.ErrnoException).code})`);
      return undefined;
    }
    this.#worker = worker;
    this.#silentMs = 0;
    this.#queue = new WireQueue(
      this.#options.maxQueuedBytes ?? MAX_QUEUED_BYTES,
      (batch) => worker.postMessage({ type: 'batch', batch } satisfies ToWorker, [batch]),
      () => this.#counts.unobservedRequests++,
    );
    worker.on('message', (message: FromWorker) => worker === this.#worker && this.#receive(message));
    // Only the error's code or class: its message could quote a prompt.
    worker.on('error', (error: NodeJS.ErrnoException) => this.#replace(worker, `failed (${error.code ?? error.name})`));
    worker.on('exit', () => this.#replace(worker, 'exited'));
    return worker;
  }

  #receive(message: FromWorker): void {
    this.#silentMs = 0;
    if ('status' in message) this.#status = message.status;
    if (message.type === 'read' && this.#queue) this.#queue.queuedBytes -= message.bytes;
    else if (message.type === 'log') this.#options.log(message.line, message.level);
    else if (message.type === 'row') this.#options.onRow?.(message.row);
    else if (message.type === 'answer') {
      this.#questions.get(message.id)?.resolve(message.value);
      this.#questions.delete(message.id);
    }
  }

  /** The wire's ticks keep the worker answering, even when there is no traffic. */
  #flush(delays = 0): void {
    const busy = delays < MAX_FLUSH_DELAYS && now() - this.#lastMessageAt < QUIET_MS / 1000;
    const nextMs = busy ? QUIET_MS : FLUSH_MS;
    this.#timer = setTimeout(() => this.#flush(busy ? delays + 1 : 0), nextMs).unref();
    this.#silentMs += nextMs;
    if (busy) return;
    this.#queue?.flush();
    if (this.#worker && this.#silentMs > HANG_MS) this.#replace(this.#worker, `did not answer for ${HANG_MS / 1000} s`);
  }

  #replace(worker: Worker, reason: string): void {
    if (worker !== this.#worker) return;
    this.#retire();
    this.#failed(reason);
  }

  #failed(reason: string): void {
    this.#options.log(`The worker thread ${reason}. Traffic flows on, and what it held is counted as lost.`, 'error');
    // Not before the old one has ended. On a disk that hangs, each would take one more thread of libuv's pool.
    void this.#stopped.then(() => {
      if (this.#closing) return;
      this.#restart = setTimeout(() => {
        if (!this.#startWorker()) return;
        this.#counts.workerRestarts++;
        if (this.#beginning) this.ask('begin', ...this.#beginning).catch(() => {});
      }, RESTART_DELAY_MS);
    });
  }

  /** Ends the worker, and counts the requests that it had not yet reported as unobserved. */
  #retire(): void {
    const { counts, keptRequests } = this.#status;
    this.#counts.unobservedRequests += (this.#queue?.admittedRequests ?? 0) - keptRequests - counts.requestsSampledOut;
    this.#countsOfEarlierWorkers = addCounts(this.#countsOfEarlierWorkers, finalCounts(this.#status));
    if (this.#worker) this.#stopped = Promise.resolve(this.#worker.terminate());
    this.#worker = this.#queue = undefined;
    this.#status = NO_STATUS;
    for (const { reject } of this.#questions.values()) reject(new WorkerDown());
    this.#questions.clear();
  }
}
