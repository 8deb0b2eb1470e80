// Judges the requests of one engine that have no report yet, so that an incident shows while it lasts. A provisional
// verdict is an ordinary one on the wait so far. It changes no evidence, so asking for one never changes a report.
import { resourceOf } from './causes/index.ts';
import { describeRequest } from './describe.ts';
import type { EngineModel } from './engine/engine-model.ts';
import type { Stage } from './engine/occupancy.ts';
import type { TrackedRequest } from './engine/requests.ts';
import { phasesOf, waitEndOf } from './phases.ts';
import { type RequestRecord, type RequestStart, recordOf } from './record.ts';
import type { Report } from './report.ts';
import { type RequestRow, rowOf } from './row.ts';
import { stateDuring } from './state.ts';
import { Judge } from './verdict/judge.ts';
import type { Targets, WaitVerdict } from './verdict/verdict.ts';

/** A request from its sending to its report. It has a `record` once it has ended. */
export interface Unreported {
  key: string;
  start: RequestStart;
  /** Absent on routes whose replies we do not read. */
  request?: TrackedRequest;
  record?: RequestRecord;
}

export interface RowQuery {
  now: number;
  /** `now` in milliseconds since the epoch. */
  epochMs: number;
  /** Of each engine's waiting requests, and again of its others. Beyond it, rows are sampled and weighted. */
  limit: number;
  onlyWaiting?: boolean;
}

/** Called once for a request that is known to have missed its TTFT target, unless its report comes first. */
export type OnSlow = (key: string, replica: string | undefined, cause: WaitVerdict['cause']) => void;

interface ProvisionalContext {
  targetsOf(entry: Unreported): Targets;
  onSlow?: OnSlow;
}

/** A verdict is worked out again once the wait has grown by this factor, so that a long wait needs only a few. */
const MAX_WAIT_GROWTH = 1.25;
/**
 * `onSlow` cannot be taken back. A limit of the scheduler shows in the gauges at once, so a verdict on one that is this
 * sure is passed on. Any other gets some more time: a stall takes two seconds to show, and the report may come meanwhile.
 */
const MIN_SURE_CONFIDENCE = 0.9;
const MAX_SLOW_DELAY_SECONDS = 2;
/** A frozen process looks like a slow API server until a scrape has timed out, which takes five seconds. */
const MAX_DELAY_WITHOUT_HEADERS_SECONDS = 6;
/** The gauges have had something new to say by then. */
const RETRY_SECONDS = 0.5;

export class ProvisionalVerdicts {
  readonly #engine: EngineModel;
  readonly #context: ProvisionalContext;
  /** Not the reports' own, which would keep the seconds that it worked out before all of their evidence had come. */
  readonly #judge: Judge;
  /** Those that may yet need `onSlow`, with when to look at each again. */
  readonly #watched = new Map<Unreported, number>();
  readonly #latest = new WeakMap<Unreported, { waited: number; over: boolean; verdict?: WaitVerdict }>();

  constructor(engine: EngineModel, context: ProvisionalContext) {
    this.#engine = engine;
    this.#context = context;
    this.#judge = new Judge(engine);
  }

  watch(entry: Unreported): void {
    if (this.#context.onSlow && entry.request) this.#watched.set(entry, entry.start.startedAt + RETRY_SECONDS);
  }

  forget(entry: Unreported): void {
    this.#watched.delete(entry);
  }

  /** Calls `onSlow` where it is due, with up to `budget` verdicts. Returns whether that was enough. */
  tick(now: number, budget: number): boolean {
    let left = budget;
    for (const [entry, dueAt] of this.#watched) {
      if (now < dueAt) continue;
      const record = this.#recordSoFar(entry, now);
      // Its target can depend on the length of its prompt, which is known only a moment after its sending.
      const { ttftSeconds } = this.#context.targetsOf(entry);
      const isSlow = waitedOf(record) > ttftSeconds;
      if (isSlow && left-- <= 0) return false;
      this.#watched.set(entry, now + RETRY_SECONDS);
      if (!isSlow && (entry.record || this.#stageOf(entry) === 'running')) this.forget(entry);
      const verdict = isSlow && this.#verdictOn(entry, record, 1);
      if (!verdict) continue;
      const isSure = resourceOf(verdict.cause) && (verdict.confidence ?? 0) >= MIN_SURE_CONFIDENCE;
      const delay = record.headersAt === undefined ? MAX_DELAY_WITHOUT_HEADERS_SECONDS : MAX_SLOW_DELAY_SECONDS;
      if (!isSure && now < record.startedAt + ttftSeconds + delay) continue;
      this.forget(entry);
      this.#context.onSlow?.(entry.key, entry.start.replica, verdict.cause);
    }
    return true;
  }

  rows(entries: Iterable<Unreported>, { now, epochMs, limit, onlyWaiting }: RowQuery): RequestRow[] {
    const [waiting, others]: [Unreported[], Unreported[]] = [[], []];
    for (const entry of entries) if (entry.request) (this.#stageOf(entry) === 'waiting' ? waiting : others).push(entry);
    return (onlyWaiting ? [waiting] : [waiting, others]).flatMap((all) => {
      const some = all.length > limit ? all.filter((entry) => drawOf(entry) < limit / all.length) : all;
      return some.map((entry) => {
        const { traceId, spanId, startedAt, model, requestId } = entry.start;
        const span = { traceId, spanId, startMs: epochMs - 1000 * (now - startedAt) };
        const duration = (entry.record?.endedAt ?? now) - startedAt;
        const row = rowOf({ ...span, duration }, describeRequest(this.#reportSoFar(entry, now)));
        [row.model, row.requestId] = [model, requestId];
        if (some !== all) row.weight = all.length / some.length;
        if (!entry.record) [row.outcome, row.stage] = ['open', this.#stageOf(entry)];
        return row;
      });
    });
  }

  #stageOf({ request }: Unreported): Stage | undefined {
    return request && this.#engine.occupancy.stageOf(request);
  }

  #reportSoFar(entry: Unreported, now: number): Report {
    let record = this.#recordSoFar(entry, now);
    const { ttftSeconds } = this.#context.targetsOf(entry);
    const { gauges, gpu } = this.#engine;
    const state = stateDuring({ scheduler: gauges.samples, gpu }, record.startedAt, record.endedAt);
    // A short wait that is not over says nothing about TTFT, and would pass for a fast request.
    if (!entry.record && record.firstTokenAt === undefined && waitedOf(record) <= ttftSeconds)
      return { record: { ...record, unobserved: true }, state, phases: [] };
    const verdict = this.#verdictOn(entry, record, MAX_WAIT_GROWTH);
    if (!record.timing) record = { ...record, timing: verdict?.estimate };
    const phases = phasesOf(record).map((phase) => ({ ...phase, state: {} }));
    return { record, slow: verdict && verdict.cause !== 'none', state, phases, verdict };
  }

  /** As if its client left now. An unstreamed request is like a stream that left when it was last seen in the queue. */
  #recordSoFar({ start, request, record }: Unreported, now: number): RequestRecord {
    if (record) return record;
    const { prompt, arrivedAt: headersAt, firstTokenAt, streamed = false, paused } = request ?? {};
    const queuedUntil = request && !streamed ? this.#engine.occupancy.queuedUntil(request) : undefined;
    return recordOf(
      {
        ...start,
        prompt,
        headersAt,
        firstTokenAt,
        streamed: streamed || queuedUntil !== undefined,
        unobserved: paused,
      },
      { model: start.model, endedAt: queuedUntil ?? now, outcome: 'client_closed' },
    );
  }

  /** The last verdict will do while the wait has grown by at most `maxGrowth`. Its seconds then grow in proportion. */
  #verdictOn(entry: Unreported, record: RequestRecord, maxGrowth: number): WaitVerdict | undefined {
    const waited = waitedOf(record);
    const over = record.firstTokenAt !== undefined;
    const latest = this.#latest.get(entry);
    const growth = latest?.over === over ? waited / latest.waited : Number.NaN;
    if (latest?.verdict && growth >= 1 && growth <= maxGrowth) return stretched(latest.verdict, growth);
    const { request } = entry;
    const queuedUntil = request && !over && !entry.record ? this.#engine.occupancy.queuedUntil(request) : undefined;
    const verdict = this.#judge.wait(record, request, this.#context.targetsOf(entry), queuedUntil);
    this.#latest.set(entry, { waited, over, verdict });
    return verdict;
  }
}

function waitedOf(record: RequestRecord): number {
  return (waitEndOf(record) ?? record.startedAt) - record.startedAt;
}

function stretched(verdict: WaitVerdict, factor: number): WaitVerdict {
  const { estimate } = verdict;
  const parts = Object.entries(verdict.seconds).map(([part, seconds]) => [part, seconds * factor]);
  return {
    ...verdict,
    seconds: Object.fromEntries(parts),
    estimate: estimate && { ...estimate, queue: estimate.queue * factor, prefill: estimate.prefill * factor },
  };
}

/** From 0 to 1, and the same whenever it is asked, so that a sample keeps its requests and their verdicts. */
function drawOf({ start }: Unreported): number {
  // The microseconds of its arrival are as good as random.
  return (start.startedAt * 1e4 * Math.SQRT2) % 1;
}
