import type { TrackerEvent } from '@tokenwait/core';
import {
  KnownServer,
  NOTHING_LISTENS,
  parseGpuSelector,
  type SourceStatus,
  transportOf,
  type Watch,
  watchGpu,
  watchScheduler,
} from '@tokenwait/signals';
import type { Guard } from '@tokenwait/wire';
import { Replica, type ReplicaOptions } from './replica.ts';
import { untraced } from './sinks/span-data.ts';

/** The prefix index has a bit for each. */
const MAX_REPLICAS = 32;

/** The inference servers, and the scraping of their scheduler and GPU state. */
export class Replicas {
  readonly all: Replica[] = [];
  /** What has been scraped and not yet taken by the pipeline, in order of time. */
  readonly samples: Extract<TrackerEvent, { type: 'scheduler' | 'gpu' | 'unresponsive' }>[] = [];
  readonly #now: () => number;
  readonly #guard: Guard;
  readonly #onStatus: (subject: string, status: SourceStatus) => void;
  readonly #watches: Watch[] = [];
  #stopped = false;

  constructor(now: () => number, guard: Guard, onStatus: (subject: string, status: SourceStatus) => void) {
    this.#now = now;
    this.#guard = guard;
    this.#onStatus = onStatus;
  }

  add(server: string | URL | ReplicaOptions): Replica {
    const options: ReplicaOptions =
      typeof server === 'string' || server instanceof URL ? { url: server } : { ...server };
    const url = httpUrl(options.url, "A replica's url");
    url.pathname = url.pathname.replace(/(\/v1)?\/*$/, '');
    const {
      socketPath,
      name = socketPath ?? url.host + url.pathname.replace(/\/$/, ''),
      headers,
      scrapeIntervalMs: intervalMs,
      gpu,
    } = options;
    const source = gpu && (gpu.source === 'nvidia-smi' ? 'nvidia-smi' : httpUrl(gpu.source, 'gpu.source'));
    const select = typeof gpu?.select === 'string' ? parseGpuSelector(gpu.select) : gpu?.select;
    if (intervalMs !== undefined && !(intervalMs >= 1 && intervalMs < 2 ** 31)) {
      throw new TypeError('tokenwait: scrapeIntervalMs must be a number from 1 to 2^31.');
    }
    if (this.all.some((each) => each.name === name)) throw new TypeError(`tokenwait: two replicas are named ${name}.`);
    if (this.all.length === MAX_REPLICAS) throw new RangeError(`tokenwait: the limit is ${MAX_REPLICAS} replicas.`);

    const request = { headers, ...transportOf(options) };
    const replica = new Replica(name, url, this.all.length, new KnownServer(url, request), socketPath);
    this.#watches.push(replica.server);
    this.all.push(replica);
    const [now, onStatus] = [this.#now, this.#onStatus];
    const start = (): void => {
      if (this.#stopped) return;
      void replica.server.askIfDue();
      const scheduler = watchScheduler({
        ...{ url, intervalMs, now, ...request },
        hasOpenRequests: () => replica.openRequests > 0,
        onStatus: (status) => {
          if (!status.ok) replica.ranks = 0;
          if (status.message.includes(NOTHING_LISTENS)) replica.server.wentAway();
          else void replica.server.askIfDue();
          const { otherEngine } = replica;
          const message = `this is ${otherEngine}, and only vLLM's /metrics is read.`;
          onStatus(`${name} scheduler`, otherEngine && !status.ok ? { ok: false, message } : status);
        },
        onTimeout: () => this.samples.push({ type: 'unresponsive', replica: name, at: now() }),
        onConfig: (config) => {
          replica.config = config;
        },
        onSample: (sample) => {
          replica.isVllm = true;
          replica.ranks = sample.engines ?? 1;
          this.samples.push({ type: 'scheduler', replica: name, sample });
        },
      });
      replica.onFirstRequest = () => untraced(() => scheduler.wake?.());
      this.#watches.push(scheduler);
      if (!source) return;
      this.#watches.push(
        watchGpu({
          ...{ source, select, now },
          onStatus: (status) => onStatus(`${name} GPU`, status),
          onSample: (sample) => this.samples.push({ type: 'gpu', replica: name, sample }),
        }),
      );
    };
    // Only once the application has set up its SDK, since `untraced` needs its context manager.
    setImmediate(() => this.#guard.run(() => untraced(start))).unref();
    return replica;
  }

  stop(): void {
    this.#stopped = true;
    for (const watch of this.#watches) watch.stop();
  }
}

/** The message leaves the value out: a URL can hold a secret. */
function httpUrl(given: URL | string | undefined, subject: string): URL {
  const url = URL.canParse(String(given)) ? new URL(String(given)) : undefined;
  if (url?.protocol === 'http:' || url?.protocol === 'https:') return url;
  throw new TypeError(`tokenwait: ${subject} must be an http or https URL, as in http://127.0.0.1:8000.`);
}
