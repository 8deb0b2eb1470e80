import { stepCost } from './cost.ts';
import { GPU_WINDOW_MS, type TimedStep } from './gpu.ts';
import { type Limits, type Prompt, Scheduler, type Sequence, type Stats } from './scheduler.ts';

/** A request's state at one of its tokens. The durations are vLLM's: none covers the step that ran at arrival. */
export interface Progress {
  generated: number;
  cachedTokens: number;
  queueMs: number;
  prefillMs: number;
  decodeMs: number;
}

interface Job {
  onToken: (progress: Progress) => void;
  queuedMs?: number;
  scheduledMs?: number;
  firstTokenMs?: number;
}

/** Runs the scheduler against the clock. */
export class Engine {
  slowdown = 1;
  /** As of the last step's end: vLLM's gauges are frozen during a step too. */
  stats: Stats;
  recentSteps: TimedStep[] = [];
  readonly #scheduler: Scheduler;
  readonly #jobs = new Map<Sequence, Job>();
  #timer: NodeJS.Timeout | undefined;

  constructor(limits: Limits) {
    this.#scheduler = new Scheduler(limits);
    this.stats = this.#scheduler.stats;
  }

  /** Returns a function that ends the request and frees its blocks. Call it after the last token too. */
  submit(prompt: Prompt, onToken: Job['onToken']): () => void {
    const sequence = this.#scheduler.add(prompt);
    this.#jobs.set(sequence, { onToken });
    if (!this.#timer) this.#step();
    return () => {
      this.#jobs.delete(sequence);
      this.#scheduler.remove(sequence);
    };
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #step(): void {
    this.#timer = undefined;
    const batch = this.#scheduler.plan();
    if (batch.length === 0) return;
    const startMs = performance.now();
    for (const [sequence, job] of this.#jobs) {
      job.queuedMs ??= startMs;
      if (sequence.blocks.length > 0) job.scheduledMs ??= startMs;
    }
    const cost = stepCost(batch);
    const durationMs = (cost.memoryMs + cost.computeMs) * this.slowdown;
    this.recentSteps = this.recentSteps.filter((step) => step.endMs > startMs - GPU_WINDOW_MS);
    this.recentSteps.push({ ...cost, startMs, endMs: startMs + durationMs });
    this.#timer = setTimeout(() => {
      const endMs = performance.now();
      for (const sequence of this.#scheduler.complete(batch)) this.#deliver(sequence, endMs);
      this.stats = this.#scheduler.stats;
      this.#step();
    }, durationMs);
  }

  #deliver(sequence: Sequence, nowMs: number): void {
    const job = this.#jobs.get(sequence);
    if (job?.queuedMs === undefined || job.scheduledMs === undefined) return;
    job.firstTokenMs ??= nowMs;
    job.onToken({
      generated: sequence.generated,
      cachedTokens: sequence.cachedTokens ?? 0,
      queueMs: job.scheduledMs - job.queuedMs,
      prefillMs: job.firstTokenMs - job.scheduledMs,
      decodeMs: nowMs - job.firstTokenMs,
    });
  }
}
