// vLLM's scheduler skips a request whose grammar is not compiled yet, or whose LoRA adapter has no slot, and admits those
// behind it. Its gauges count such requests, but do not say which they are or what they lack. That follows from what the
// engine has served before, and is serving now. See `Scheduler.schedule` in vllm/v1/core/sched/scheduler.py.
import type { RequestStart } from '../record.ts';
import type { AdapterInUse, SchedulerSample } from '../samples.ts';
import type { Neighbour } from './evidence.ts';
import type { EngineRequests } from './requests.ts';

type Needs = Pick<RequestStart, 'adapter' | 'grammar'>;

/** Of each kind. vLLM's cache of 512 MB holds about this many grammars, and few servers have as many adapters. */
const MAX_REMEMBERED = 1024;
/** This bounds the time that a sample takes in a deep queue. */
const MAX_REQUESTS_READ = 1024;

export class SkipWatch {
  /** In each set, the least recently served comes first. */
  readonly #grammars = new Set<string>();
  readonly #adapters = new Set<string>();
  readonly #adaptersOnGpu = new Set<string>();
  #adapterSlots: number | undefined;

  /** The request has had a token. */
  served({ adapter, grammar }: Needs): void {
    if (grammar !== undefined) remember(this.#grammars, grammar, MAX_REMEMBERED);
    if (adapter === undefined) return;
    remember(this.#adapters, adapter, MAX_REMEMBERED);
    remember(this.#adaptersOnGpu, adapter, this.#adapterSlots ?? 1);
  }

  /** What the engine may have to prepare for a request that comes now. */
  unpreparedFor({ adapter, grammar }: Needs): Neighbour['unprepared'] {
    const newGrammar = grammar !== undefined && !this.#grammars.has(grammar);
    const coldAdapter = adapter !== undefined && this.#adapterSlots !== undefined && !this.#adaptersOnGpu.has(adapter);
    return newGrammar || coldAdapter ? { grammar: newGrammar, adapter: coldAdapter } : undefined;
  }

  /** Adds to a sample how many of the waiting requests are being skipped, and the adapters that were in use then. */
  withSkips(sample: SchedulerSample, requests: EngineRequests): SchedulerSample {
    const { waiting = 0, deferred, adapterSlots, kvLoading = 0, kvLoaded = 0 } = sample;
    this.#adapterSlots = adapterSlots;
    if (waiting === 0 || deferred === 0 || sample.fromSpans) return sample;
    const adapters = adapterSlots ? this.#adaptersInUse(requests) : [];
    const running = new Set(adapters.flatMap(({ name, certain }) => (certain ? name : [])));
    const tooManyAdapters = adapters.length > (adapterSlots ?? 0);
    let [read, suspects, compiled, compiling] = [0, 0, 0, false];
    for (const { adapter, grammar, unprepared } of requests.waits.open) {
      // A cached grammar can wait for a thread behind a new one.
      compiling ||= unprepared?.grammar === true;
      if ((compiling && grammar !== undefined) || (tooManyAdapters && adapter !== undefined && !running.has(adapter)))
        suspects++;
      else if (grammar !== undefined) compiled++;
      if (++read === MAX_REQUESTS_READ) break;
    }
    // vLLM counts a request with a grammar as deferred until it is admitted, even if that was compiled long ago. Older
    // versions do not count at all, and we then go by our own requests.
    const unaccounted = (deferred ?? waiting) - kvLoading - kvLoaded;
    const skipped = Math.min(unaccounted, Math.max(suspects, deferred === undefined ? 0 : unaccounted - compiled));
    return skipped > 0 ? { ...sample, skipped, adapters } : sample;
  }

  #adaptersInUse({ decoding, unstreamed, waitingStreams }: EngineRequests): AdapterInUse[] {
    const found = new Map<string, AdapterInUse>();
    for (const requests of [decoding, unstreamed, waitingStreams]) {
      let read = 0;
      for (const { adapter: name } of requests) {
        const certain = requests === decoding;
        // One to spare for the adapter of whoever asks, and one to show that there are more than can run.
        if (++read > MAX_REQUESTS_READ || found.size >= (this.#adapterSlots ?? 0) + 2) break;
        if (name !== undefined && !found.has(name))
          found.set(name, { name, certain, served: this.#adapters.has(name) });
      }
    }
    return [...found.values()];
  }
}

function remember(recent: Set<string>, name: string, limit: number): void {
  recent.delete(name);
  recent.add(name);
  for (const oldest of recent) {
    if (recent.size <= limit) break;
    recent.delete(oldest);
  }
}
