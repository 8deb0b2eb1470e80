import { errorCode, NOTHING_LISTENS, SourceError, type SourceStatus } from './status.ts';

export interface Watch {
  /** Cancels what is in flight. No callback runs afterwards. */
  stop(): void;
  /** Ends a pause that is long only because the source was idle. */
  wake?(): void;
}

export interface Attempt<Sample> {
  status: SourceStatus;
  sample?: Sample;
}

interface Poll<Sample> {
  intervalMs: number;
  /** Must settle soon after the signal aborts, which it does at the timeout and on `stop`. */
  attempt(signal: AbortSignal): Promise<Attempt<Sample>>;
  onSample(sample: Sample): void;
  onStatus(status: SourceStatus): void;
  onTimeout?(): void;
  /** Asked after each attempt. An idle source is read less often. */
  isIdle?(): boolean;
}

interface RecentAttempts {
  intervalMs: number;
  tookMs: number;
  previousTookMs: number;
  /** Consecutive failures, including this attempt. */
  failures: number;
}

/** A reading that took longer would be too old to explain a request. */
export const TIMEOUT_MS = 5000;
/** A source that comes back is read again within this time. */
const MAX_BACKOFF_MS = 5000;
/** vLLM renders its page in the process that streams tokens. Pausing 9 times as long keeps us to a tenth of its time. */
const PAUSE_TO_SCRAPE_RATIO = 9;
/** So by default an idle source is read every 2 s. */
const IDLE_INTERVALS = 8;

export function pauseMs({ intervalMs, tookMs, previousTookMs, failures }: RecentAttempts): number {
  // One slow reply is more often a stall than a costly page, and the moments after a stall are worth seeing.
  const throttleMs = Math.max(tookMs, PAUSE_TO_SCRAPE_RATIO * Math.min(tookMs, previousTookMs));
  const backoffMs = failures > 0 ? intervalMs * 2 ** Math.min(failures, 16) : 0;
  return Math.max(intervalMs - tookMs, Math.min(Math.max(throttleMs, backoffMs), MAX_BACKOFF_MS));
}

/** Runs one attempt at a time, starting now. Nothing that an attempt or a callback throws gets out. */
export function poll<Sample>({ intervalMs, attempt, onSample, onStatus, onTimeout, isIdle }: Poll<Sample>): Watch {
  let stopped = false;
  let inFlight: AbortController | undefined;
  let timer: NodeJS.Timeout | undefined;
  let previousTookMs = 0;
  let failures = 0;
  let resting = false;

  async function notify<T>(callback: (value: T) => void, value: T): Promise<void> {
    try {
      if (!stopped) await callback(value);
    } catch {
      // A listener's fault must neither end the watch nor take down the process that carries the traffic.
    }
  }

  async function run(): Promise<void> {
    resting = false;
    const controller = new AbortController();
    inFlight = controller;
    timer = setTimeout(() => controller.abort(), TIMEOUT_MS).unref();
    const startedMs = performance.now();
    const { status, sample } = await attempt(controller.signal).catch(failed<Sample>);
    const tookMs = performance.now() - startedMs;
    clearTimeout(timer);
    inFlight = undefined;

    if (sample) void notify(onSample, sample);
    else if (onTimeout && controller.signal.aborted) void notify(onTimeout, undefined);
    void notify(onStatus, status);
    if (stopped) return;
    // A refused connection costs the server nothing, and its restart should be seen before its first requests end.
    failures = status.ok || status.message.includes(NOTHING_LISTENS) ? 0 : failures + 1;
    const usualMs = pauseMs({ intervalMs, tookMs, previousTookMs, failures });
    const idleMs = Math.min(IDLE_INTERVALS * intervalMs, MAX_BACKOFF_MS);
    resting = status.ok && idleMs > usualMs && isIdle?.() === true;
    timer = setTimeout(run, resting ? idleMs : usualMs).unref();
    previousTookMs = tookMs;
  }

  void run();
  return {
    stop() {
      stopped = true;
      clearTimeout(timer);
      inFlight?.abort();
    },
    wake() {
      if (!resting || stopped) return;
      resting = false;
      clearTimeout(timer);
      timer = setTimeout(run, 0).unref();
    },
  };
}

function failed<Sample>(error: unknown): Attempt<Sample> {
  const message = error instanceof SourceError ? error.message : `The reading failed (${errorCode(error)}).`;
  return { status: { ok: false, message } };
}
