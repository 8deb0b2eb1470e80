import { isDuration } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import type { Collector } from '../collector.ts';
import type { Json } from '../spans/span.ts';
import { aiperfRequest } from './aiperf.ts';
import { guidellmRun } from './guidellm.ts';
import type { BenchmarkRequest, BenchmarkRun } from './run.ts';
import { vllmBenchRun } from './vllm-bench.ts';

/** The year 2286. Past it, the time is in the wrong unit. */
const LATEST_SECONDS = 1e10;

/** Finds the benchmark runs in the documents of one file. */
export class BenchmarkReader {
  /** Why a benchmark's document could not be read. */
  problem?: string;
  readonly #collector: Collector;
  readonly #remarks = new Set<string>();
  /** AIPerf writes a request on each line, where the others write a whole run. */
  readonly #aiperfRequests: BenchmarkRequest[] = [];

  constructor(collector: Collector) {
    this.#collector = collector;
  }

  /** False if the document has no request of a benchmark. */
  read(document: Json): boolean {
    let run: BenchmarkRun | undefined;
    try {
      const request = aiperfRequest(document);
      if (request) return this.#aiperfRequests.push(request) > 0;
      run = vllmBenchRun(document) ?? guidellmRun(document);
    } catch (error) {
      if (!(error instanceof SourceError)) throw error;
      this.problem = error.message;
    }
    if (run) this.#add(run);
    return run !== undefined;
  }

  /** Returns what to say of the runs. */
  finish(): string[] {
    if (this.#aiperfRequests.length > 0) this.#add({ tool: 'AIPerf', requests: this.#aiperfRequests });
    return [...this.#remarks];
  }

  #add(run: BenchmarkRun): void {
    const requests = run.requests.filter(hasTimes);
    this.#collector.counts.invalid += run.requests.length - requests.length;
    this.#collector.addRun({ ...run, requests });
    const remarks = [
      `The times are those that ${run.tool} saw, and each run is taken for all the traffic of one engine. They cannot show KV pressure or a cache miss: for those, run the benchmark through tokenwait proxy.`,
      run.undated && 'The benchmark has no date, so its times count from 1970.',
      requests.some(({ unmeasured }) => unmeasured) && 'Left out the requests of its warm-up and cool-down.',
      requests.some(({ weight }) => weight) && 'The file holds only a sample of its requests, so no cause is given.',
    ];
    for (const remark of remarks) if (remark) this.#remarks.add(remark);
  }
}

function hasTimes({ sentAt, duration, headersAfter = 0, chunksAfter }: BenchmarkRequest): boolean {
  const inOrder = chunksAfter.every((after, index) => isDuration(after) && after >= (chunksAfter[index - 1] ?? 0));
  return sentAt >= 0 && sentAt < LATEST_SECONDS && isDuration(duration) && isDuration(headersAfter) && inOrder;
}
