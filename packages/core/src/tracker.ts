import { EngineSpanWatch, mergeSequences } from './engine-spans.ts';
import type { TrackerEvent } from './events.ts';
import { withEngineTiming } from './phases.ts';
import type { EngineTiming, RequestRecord } from './record.ts';
import { type Report, reportOf } from './report.ts';
import { Series } from './series.ts';
import type { Samples } from './state.ts';

export interface TrackerSettings {
  /** Seconds. */
  ttftTarget?: number;
  /** Whether vLLM's own spans can reach us at all. */
  receivesEngineSpans?: boolean;
}

interface Listener {
  onReport(key: string, report: Report): void;
  onNotice(notice: Notice): void;
}

export interface Notice {
  replica: string;
  kind: 'engine_spans_arriving' | 'engine_spans_missing';
}

interface Replica {
  name: string;
  samples: Samples;
  engineSpans: EngineSpanWatch;
}

interface Entry {
  replica: Replica;
  timings: EngineTiming[];
}

const MAX_HOLD = 30;
const MAX_HELD = 20_000;

/** Folds events into one report for each request. It has no clock: time passes with `tick` events. */
export class Tracker {
  readonly #options: TrackerSettings & Listener;
  readonly #replicas = new Map<string, Replica>();
  readonly #entries = new Map<string, Entry>();
  readonly #held = new Map<string, RequestRecord>();

  constructor(settings: TrackerSettings, listener: Listener) {
    this.#options = { ...settings, ...listener };
  }

  apply(event: TrackerEvent): void {
    if (event.type === 'tick') for (const [key, record] of this.#held) this.#releaseIfReady(key, record, event.at);
    if (event.type === 'scheduler') this.#replica(event.replica).samples.scheduler.add(event.sample);
    if (event.type === 'gpu') this.#replica(event.replica).samples.gpu.add(event.sample);
    if (event.type === 'sent' && event.request.replica !== undefined) {
      this.#entries.set(event.key, { replica: this.#replica(event.request.replica), timings: [] });
    }
    if (event.type === 'ended') {
      this.#held.set(event.key, event.record);
      this.#releaseIfReady(event.key, event.record, event.record.endedAt);
    }
    if (event.type === 'engine_span') {
      const entry = this.#entries.get(event.key);
      if (!entry) return;
      if (!entry.replica.engineSpans.sends)
        this.#options.onNotice({ replica: entry.replica.name, kind: 'engine_spans_arriving' });
      entry.replica.engineSpans.received(event.at);
      entry.timings.push(event.timing);
    }
  }

  /** Reports every request that has ended, whatever it was waiting for. */
  flush(): void {
    for (const [key, record] of this.#held) this.#release(key, record);
  }

  #releaseIfReady(key: string, record: RequestRecord, now: number): void {
    const entry = this.#entries.get(key);
    if (entry && this.#options.receivesEngineSpans && now - record.endedAt < MAX_HOLD && this.#held.size <= MAX_HELD) {
      const { engineSpans, name } = entry.replica;
      const sent = engineSpans.sends;
      if (engineSpans.due(record, entry.timings.length, now)) return;
      if (sent !== engineSpans.sends) this.#options.onNotice({ replica: name, kind: 'engine_spans_missing' });
    }
    this.#release(key, record);
  }

  #release(key: string, record: RequestRecord): void {
    const timing = record.engine ? undefined : mergeSequences(this.#entries.get(key)?.timings ?? []);
    this.#entries.delete(key);
    this.#held.delete(key);
    const samples = record.replica === undefined ? undefined : this.#replica(record.replica).samples;
    this.#options.onReport(
      key,
      reportOf(timing ? withEngineTiming(record, timing) : record, samples, this.#options.ttftTarget ?? 0.5),
    );
  }

  #replica(name: string): Replica {
    const replica = this.#replicas.get(name) ?? {
      name,
      samples: { scheduler: new Series(4096), gpu: new Series(1024) },
      engineSpans: new EngineSpanWatch(),
    };
    this.#replicas.set(name, replica);
    return replica;
  }
}
