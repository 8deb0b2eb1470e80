import {
  type Job,
  type Limits,
  memorySeconds,
  Scheduler,
  type SchedulerStats,
  type Sequence,
  stepSeconds,
} from '@tokenwait/core';
import { DEFAULT_COSTS } from './engine.ts';
import { GPU_WINDOW_SECONDS, gpuPage, type Step } from './gpu.ts';

/** Invented, like the costs of a step. */
const COMPILE_MS = 1200;
/** This bounds memory. */
const MAX_GRAMMARS = 1024;

const nowSeconds = (): number => performance.now() / 1000;

/** Drives the simulator by the clock. */
export class RealTimeEngine {
  slowdown = 1;
  /** As of the last step's end: vLLM's gauges do not move during a step either. */
  stats: SchedulerStats;
  readonly #scheduler: Scheduler<Job & { onToken(sequence: Sequence): void }>;
  /** A timer for each request that waits for its grammar. */
  readonly compiling = new Set<NodeJS.Timeout>();
  readonly #grammars = new Set<string>();
  #recentSteps: Step[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(limits: Limits) {
    this.#scheduler = new Scheduler(limits);
    this.stats = this.#scheduler.stats;
  }

  /** Returns a function that aborts the request. It does nothing once the request has ended. */
  submit(job: Job & { grammar?: string }, onToken: (sequence: Sequence) => void): () => void {
    if (job.grammar && !this.#grammars.has(job.grammar)) return this.#compile(job, job.grammar, onToken);
    const sequence = this.#scheduler.add({ ...job, onToken });
    if (!this.#timer) this.#step();
    return () => this.#scheduler.remove(sequence);
  }

  gpuPage(): string {
    return gpuPage(this.#recentSteps, nowSeconds(), this.slowdown);
  }

  stop(): void {
    for (const timer of [this.#timer, ...this.compiling]) clearTimeout(timer);
  }

  #compile(job: Job, grammar: string, onToken: (sequence: Sequence) => void): () => void {
    const queuedAt = nowSeconds();
    let abort = (): void => clearTimeout(timer);
    const timer = setTimeout(() => {
      this.compiling.delete(timer);
      if (this.#grammars.size === MAX_GRAMMARS) this.#grammars.clear();
      this.#grammars.add(grammar);
      // vLLM counts the compilation as time in the queue.
      abort = this.submit(job, (sequence) => onToken(Object.assign(sequence, { queuedAt })));
    }, COMPILE_MS);
    this.compiling.add(timer);
    return () => {
      this.compiling.delete(timer);
      abort();
    };
  }

  #step(): void {
    this.#timer = undefined;
    const startAt = nowSeconds();
    const work = this.#scheduler.startStep(startAt);
    if (!work) return;
    const [seconds, memory] = [stepSeconds(DEFAULT_COSTS, work), memorySeconds(DEFAULT_COSTS, work)];
    const endAt = startAt + seconds * this.slowdown;
    const step = { startAt, endAt, memorySeconds: memory, computeSeconds: seconds - memory };
    this.#recentSteps = [...this.#recentSteps.filter(({ endAt }) => endAt > step.startAt - GPU_WINDOW_SECONDS), step];
    const finish = (): void => {
      for (const sequence of this.#scheduler.finishStep(nowSeconds())) sequence.request.onToken(sequence);
      this.stats = this.#scheduler.stats;
      this.#step();
    };
    this.#timer = setTimeout(finish, 1000 * (step.endAt - step.startAt));
  }
}
