import {
  formatCount,
  joinLegs,
  keyOf,
  PHASES,
  type RequestId,
  type RequestRow,
  type TrackerSettings,
} from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import { rowsOfRun } from './benchmarks/rows.ts';
import type { BenchmarkRun } from './benchmarks/run.ts';
import { EngineNames } from './engine/engine-names.ts';
import { type EngineRequest, engineRequestOf, oneForEachRequest } from './engine/engine-request.ts';
import { replay } from './engine/replay.ts';
import { findFleetMisses } from './fleet/fleet-prefixes.ts';
import { limitPassedBy } from './memory/limit.ts';
import { ObjectStore } from './memory/object-store.ts';
import { PackedRow } from './memory/packed-row.ts';
import { isPlaced, RequestSpanReader } from './spans/request-span.ts';
import type { Span, SpanListener } from './spans/span.ts';

/** Of arrivals, in milliseconds since the epoch. It includes its start, but not its end. */
export interface Window {
  sinceMs?: number;
  untilMs?: number;
}

export class TooManyRequests extends SourceError {}

const MAX_REQUESTS = 1_500_000;
/** A benchmark's chunks are kept until all is read, at 8 bytes each. */
const MAX_CHUNKS = 50_000_000;
const NARROW = 'Take a part, with --since and --until or fewer sources.';
/** The most that each takes of the heap, until the answer has been worked out. vLLM's spans need their verdicts too. */
const HEAP_BYTES = { row: 400, sequence: 2000 };
/** This many requests take a few megabytes. */
const MEMORY_CHECK_INTERVAL = 4096;
const PHASE_NAMES = new Set<unknown>(PHASES);

/** Takes spans in any order, any number of times, and keeps one row for each request. */
export class Collector implements SpanListener {
  readonly counts = { phases: 0, foreign: 0, repeated: 0, invalid: 0, outside: 0, sharingAnEngine: 0 };
  readonly #window: Window;
  readonly #reader = new RequestSpanReader();
  readonly #rows: RequestRow[] = [];
  readonly #sequences: EngineRequest[] = [];
  readonly #store = new ObjectStore();
  readonly #seen = new Set<number>();
  readonly #engines = new EngineNames();
  readonly #runs: BenchmarkRun[] = [];
  #chunks = 0;
  #packed = 0;
  #sampled = false;

  constructor(window: Window) {
    this.#window = window;
  }

  /** Requests and sequences so far. */
  get size(): number {
    return this.#rows.length + this.#sequences.length;
  }

  wants(name: unknown): boolean {
    if (!PHASE_NAMES.has(name)) return true;
    this.counts.phases++;
    return false;
  }

  onSpan(span: Span): void {
    const ours = span.attributes['tokenwait.outcome'] !== undefined;
    if (!ours && span.name !== 'llm_request') return void this.counts.foreign++;
    if (!isPlaced(span)) return void this.counts.invalid++;
    if (ours) {
      const row = this.#reader.read(span);
      if (row) this.addRow(row);
      else this.counts.invalid++;
      return;
    }
    const sequence = engineRequestOf(span, this.#engines.senderOf(span.resource()));
    if (!sequence) this.counts.invalid++;
    else if (this.#isNew(sequence)) this.#sequences.push(sequence);
  }

  addRow(row: RequestRow): void {
    this.#sampled ||= row.weight !== undefined;
    if (this.#isNew(row) && this.#admits(row)) this.#rows.push(this.#pack(row));
  }

  addRun(run: BenchmarkRun): void {
    for (const { chunksAfter } of run.requests) this.#chunks += chunksAfter.length + 1;
    if (this.#chunks > MAX_CHUNKS) throw new TooManyRequests('it holds over 50,000,000 chunks. Give fewer benchmarks.');
    this.#runs.push(run);
  }

  has(request: RequestId): boolean {
    return this.#seen.has(hashOf(request));
  }

  /** `fromEngine` of the rows have only vLLM's span. A proxy saw `orphans` of those, so its own span is missing. */
  finish(settings: TrackerSettings): { rows: RequestRow[]; fromEngine: number; orphans: number; remarks: string[] } {
    for (const run of this.#runs.splice(0)) for (const row of rowsOfRun(run, settings)) this.addRow(row);
    const remarks = findFleetMisses(this.#rows, PackedRow.assign);
    this.counts.sharingAnEngine = this.#engines.settle();
    // Under sampling, a kept request's weight already stands for those whose span was left out.
    const counted = ({ traceId, parentSpanId }: EngineRequest): boolean =>
      parentSpanId !== undefined && (this.#sampled || this.has({ traceId, spanId: parentSpanId }));
    const sequences = this.#sequences.sort((a, b) => a.startMs - b.startMs || (keyOf(a) < keyOf(b) ? -1 : 1));
    const wanted = oneForEachRequest(sequences.filter((sequence) => !counted(sequence)));
    for (const sequence of wanted) if (!this.#admits(sequence)) wanted.delete(sequence);
    const rows = wanted.size > 0 ? this.#rows.concat(replay(sequences, wanted, settings)) : this.#rows;
    return {
      rows: joinLegs(rows, ({ legs, ...row }) => Object.assign(this.#pack(row), { legs })),
      remarks,
      fromEngine: wanted.size,
      orphans: [...wanted].filter(({ marked }) => marked).length,
    };
  }

  #pack(row: RequestRow): RequestRow {
    if (++this.#packed % MEMORY_CHECK_INTERVAL === 0) this.#checkMemory();
    return PackedRow.of(this.#store, row);
  }

  #admits({ startMs }: { startMs: number }): boolean {
    const { sinceMs = 0, untilMs = Number.POSITIVE_INFINITY } = this.#window;
    const inside = startMs >= sinceMs && startMs < untilMs;
    if (!inside) this.counts.outside++;
    return inside;
  }

  #isNew(request: RequestId): boolean {
    const { size } = this.#seen;
    if (Math.max(this.#rows.length, this.#sequences.length, size / 10) >= MAX_REQUESTS)
      throw new TooManyRequests(`it holds over ${formatCount(MAX_REQUESTS)} requests. ${NARROW}`);
    if ((size + 1) % MEMORY_CHECK_INTERVAL === 0) this.#checkMemory();
    if (this.#seen.add(hashOf(request)).size > size) return true;
    this.counts.repeated++;
    return false;
  }

  #checkMemory(): void {
    const limit = limitPassedBy(this.#rows.length * HEAP_BYTES.row + this.#sequences.length * HEAP_BYTES.sequence);
    if (limit === undefined) return;
    throw new TooManyRequests(
      `more than ${formatCount(this.size)} requests would not fit into the ${formatCount(limit / 2 ** 20)} MiB of memory that this process may use. ${NARROW}`,
    );
  }
}

/** 53 bits, in a third of the ids' memory. Among a million requests, two are taken for one in one run of 18,000. */
function hashOf(request: RequestId): number {
  const key = keyOf(request);
  let [low, high] = [0, 0];
  for (let at = 0; at < key.length; at++) {
    low = Math.imul(low ^ (low >>> 15) ^ key.charCodeAt(at), 0x85ebca6b);
    high = Math.imul((high ^ (high >>> 13)) + low, 0xc2b2ae35);
  }
  return (high >>> 11) * 2 ** 32 + (low >>> 0);
}
