// Continuous batching with chunked prefill, first come first served, after `Scheduler.schedule` in
// vllm/v1/core/sched/scheduler.py. It reads no clock: its caller says when each step starts and ends.
import { BlockTable, KvCache, type SharedPrefix } from './kv-cache.ts';
import type { StepWork } from './step-cost.ts';

export interface Limits {
  /** Requests that can run at once: `--max-num-seqs`. */
  slots: number;
  /** Tokens that one step can compute: `--max-num-batched-tokens`. */
  tokenBudget: number;
  /** The most of them for one request: `--long-prefill-token-threshold`. 0 is no limit. */
  prefillThreshold?: number;
  /** The KV cache's usable size, and `--block-size`. */
  kvTokens: number;
  blockTokens: number;
  /** Each step is planned as the one before it starts, so an arrival waits one step more. */
  asyncScheduling?: boolean;
  /** The replicas are the data-parallel ranks of an MoE model, whose every step lasts as long as the longest. */
  ranksStepTogether?: boolean;
}

/** The prompt and its output must fit in an empty cache, or it would never finish. */
export interface Job {
  promptTokens: number;
  outputTokens: number;
  /** In ascending order, and within the prompt and its output. */
  prefixes?: readonly SharedPrefix[];
  /** Known to hit the prefix cache, though no simulated request put them there. */
  warmTokens?: number;
}

/** A request inside the engine. Times are on the caller's clock, and NaN until they have come. */
export class Sequence<Request extends Job = Job> {
  readonly request: Request;
  readonly table: BlockTable;
  /** Its prompt, and the output of every step that has been planned. */
  tokens: number;
  readonly finalTokens: number;
  /** Its length when it was admitted, which after a preemption includes its output. */
  prefillTokens = 0;
  computed = 0;
  generated = 0;
  /** Prompt tokens that hit the prefix cache when it was first admitted. */
  cachedTokens = 0;
  state: 'waiting' | 'running' | 'ended' = 'waiting';
  /** The start of the first step after its arrival. As in vLLM, the step that it arrived during is not queue time. */
  queuedAt = Number.NaN;
  scheduledAt = Number.NaN;
  firstTokenAt = Number.NaN;
  tokenAt = Number.NaN;
  longestGap = 0;

  constructor(request: Request) {
    this.request = request;
    this.table = new BlockTable(request.prefixes);
    this.tokens = request.promptTokens;
    this.finalTokens = request.promptTokens + request.outputTokens;
  }
}

export interface SchedulerStats {
  running: number;
  waiting: number;
  kvCacheUsage: number;
  preemptions: number;
  generatedTokens: number;
}

interface Step<Request extends Job> extends StepWork {
  /** The sequences that it gives a token. */
  sampled: Sequence<Request>[];
}

/**
 * @example
 * for (let work = scheduler.startStep(now); work; work = scheduler.startStep(now))
 *   scheduler.finishStep((now += stepSeconds(costs, work)));
 */
export class Scheduler<Request extends Job = Job> {
  readonly #limits: Limits;
  readonly #cache: KvCache;
  /** In order of admission. */
  readonly #running: Sequence<Request>[] = [];
  /** The queue is two stacks, so that it stays quick when it is long. Its head is the last of `#front`. */
  #front: Sequence<Request>[] = [];
  #back: Sequence<Request>[] = [];
  #arrived: Sequence<Request>[] = [];
  #current: Step<Request> | undefined;
  #next: Step<Request> | undefined;
  /** It was refused. Only a release or another's prefill can change that, so until then its long prompt is not looked up again. */
  #lacksBlocks: Sequence<Request> | undefined;
  #open = 0;
  #preemptions = 0;
  #generatedTokens = 0;

  constructor(limits: Limits) {
    this.#limits = limits;
    this.#cache = new KvCache(Math.floor(limits.kvTokens / limits.blockTokens), limits.blockTokens);
  }

  get stats(): SchedulerStats {
    return {
      running: this.#running.length,
      waiting: this.#open - this.#running.length,
      kvCacheUsage: this.#cache.usage,
      preemptions: this.#preemptions,
      generatedTokens: this.#generatedTokens,
    };
  }

  add(request: Request): Sequence<Request> {
    const sequence = new Sequence(request);
    this.#open++;
    this.#arrived.push(sequence);
    this.#back.push(sequence);
    return sequence;
  }

  /** Ends a request, at any time. It does nothing to one that has ended. */
  remove(sequence: Sequence<Request>): void {
    if (sequence.state === 'ended') return;
    if (sequence.state === 'running') this.#running.splice(this.#running.indexOf(sequence), 1);
    this.#cache.release(sequence.table, sequence.computed);
    this.#lacksBlocks = undefined;
    sequence.state = 'ended';
    this.#open--;
  }

  /** Undefined if there is nothing to do. See `step_with_batch_queue` in vllm/v1/engine/core.py. */
  startStep(now: number): StepWork | undefined {
    if (this.#arrived.length > 0) for (const sequence of this.#arrived.splice(0)) sequence.queuedAt = now;
    this.#current = this.#next ?? this.#plan(now);
    this.#next = this.#current && this.#limits.asyncScheduling ? this.#plan(now) : undefined;
    return this.#current;
  }

  /** Returns the sequences that got a token. Those that got their last have ended. */
  finishStep(now: number): Sequence<Request>[] {
    let sampled = this.#current?.sampled ?? [];
    if (sampled.some(hasEnded)) sampled = sampled.filter((sequence) => !hasEnded(sequence));
    for (const sequence of sampled) {
      if (sequence.generated++ === 0) sequence.firstTokenAt = now;
      else if (now - sequence.tokenAt > sequence.longestGap) sequence.longestGap = now - sequence.tokenAt;
      sequence.tokenAt = now;
      if (sequence.generated === sequence.request.outputTokens) this.remove(sequence);
    }
    this.#generatedTokens += sampled.length;
    return sampled;
  }

  /** Running sequences go first, and then as many waiting ones as the limits allow. */
  #plan(now: number): Step<Request> | undefined {
    const { tokenBudget, prefillThreshold } = this.#limits;
    // A lone request starves nobody, so vLLM lifts the threshold.
    const chunkTokens = (this.#open > 1 && prefillThreshold) || tokenBudget;
    const step: Step<Request> = {
      sequences: 0,
      tokens: 0,
      contextTokens: 0,
      prefillTokens: 0,
      attentionPairs: 0,
      sampled: [],
    };
    const preemptionsBefore = this.#preemptions;
    for (let index = 0, budget = tokenBudget; budget > 0; index++) {
      // A step that preempts admits nobody.
      if (index >= this.#running.length && (this.#preemptions > preemptionsBefore || !this.#admit(now))) break;
      const sequence = this.#running[index] as Sequence<Request>;
      // Its last token is on its way. It keeps its slot until that has come.
      if (sequence.tokens === sequence.finalTokens) continue;
      const { computed } = sequence;
      const tokens = Math.min(sequence.tokens - computed, chunkTokens, budget);
      const isPrefill = computed < sequence.prefillTokens;
      if ((isPrefill || computed === sequence.table.capacityTokens) && !this.#grow(sequence, computed + tokens)) break;
      budget -= tokens;
      step.sequences++;
      step.tokens += tokens;
      step.contextTokens += computed;
      if (isPrefill) {
        this.#lacksBlocks = undefined;
        step.prefillTokens += tokens;
        step.attentionPairs += tokens * (computed + tokens / 2);
      }
      sequence.computed += tokens;
      if (sequence.computed < sequence.tokens) continue;
      sequence.tokens++;
      step.sampled.push(sequence);
    }
    return step.sequences > 0 ? step : undefined;
  }

  /** Starts the head of the queue, if there is a slot and its whole prompt fits. Blocks are then taken chunk by chunk. */
  #admit(now: number): boolean {
    if (this.#open === this.#running.length || this.#running.length >= this.#limits.slots) return false;
    let sequence = this.#front.at(-1);
    for (; !sequence || hasEnded(sequence); sequence = this.#front.at(-1)) {
      if (sequence) this.#front.pop();
      else [this.#front, this.#back] = [this.#back.reverse(), []];
    }
    const hitTokens = sequence === this.#lacksBlocks ? undefined : this.#cache.admit(sequence.table, sequence.tokens);
    this.#lacksBlocks = hitTokens === undefined ? sequence : undefined;
    if (hitTokens === undefined) return false;
    sequence.computed = hitTokens;
    if (Number.isNaN(sequence.scheduledAt)) {
      sequence.scheduledAt = now;
      sequence.computed = Math.max(sequence.computed, Math.min(sequence.request.warmTokens ?? 0, sequence.tokens - 1));
      sequence.cachedTokens = sequence.computed;
    }
    sequence.prefillTokens = sequence.tokens;
    sequence.state = 'running';
    this.#running.push(sequence);
    this.#front.pop();
    return true;
  }

  /** Takes blocks, and preempts the sequences that were admitted last if need be. False if this one was preempted. */
  #grow(sequence: Sequence<Request>, tokens: number): boolean {
    while (!this.#cache.grow(sequence.table, tokens)) {
      const victim = this.#running.pop() as Sequence<Request>;
      // With async scheduling, its last token is not known yet, so a block that ends with it has no hash.
      this.#cache.release(victim.table, victim.computed - (this.#limits.asyncScheduling ? 1 : 0));
      victim.state = 'waiting';
      this.#front.push(victim);
      this.#preemptions++;
      if (victim === sequence) return false;
    }
    return true;
  }
}

const hasEnded = (sequence: Sequence): boolean => sequence.state === 'ended';
