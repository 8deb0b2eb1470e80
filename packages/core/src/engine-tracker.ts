// Decides when each request of one engine is judged and reported. A request is held after its end while vLLM's span for
// it is due, and while it may yet turn out to have blocked a request that is still waiting.
import { withAcceptanceLength } from './engine/acceptance.ts';
import type { EngineModel } from './engine/engine-model.ts';
import type { Interval } from './engine/evidence.ts';
import { promptTokens } from './engine/prefill-cost.ts';
import { type EngineSpanWatch, mergeSequences } from './engine-spans.ts';
import type { RequestEvent } from './events.ts';
import { sum } from './numbers.ts';
import { phasesOf, waitEndOf, withEngineTiming } from './phases.ts';
import { type OnSlow, ProvisionalVerdicts, type RowQuery, type Unreported } from './provisional.ts';
import { type EngineTiming, keyOf, type RequestRecord, type RequestStart, recordOf } from './record.ts';
import type { Report } from './report.ts';
import type { RequestRow } from './row.ts';
import { stateDuring } from './state.ts';
import type { TargetSubject } from './targets.ts';
import { awaitsGauges, withEstimatedFirstToken } from './verdict/first-token.ts';
import { Judge } from './verdict/judge.ts';
import { repeatedWorkOf } from './verdict/preemption.ts';
import type { Targets, WaitVerdict } from './verdict/verdict.ts';

export interface EngineContext {
  /** Absent where vLLM's spans cannot reach us. */
  engineSpans?: EngineSpanWatch;
  targetsOf(request: TargetSubject): Targets;
  onReport(key: string, report: Report): void;
  onSlow?: OnSlow;
}

/** A stream that has no token yet, or an unstreamed request that the gauges or a stall show to have none. */
export interface WaitingRequest extends Pick<RequestStart, 'traceId' | 'spanId' | 'replica' | 'model' | 'tenant'> {
  seconds: number;
}

interface Entry extends Unreported {
  /** From vLLM's spans, one for each sequence. */
  timings: EngineTiming[];
  /** The record has all that it will get. */
  complete?: boolean;
  costLearned?: boolean;
  /** Reached before its reply ended, so that its blocker's report need not wait for a long answer. */
  earlyVerdict?: WaitVerdict;
  /** The seconds that it cost each of its victims. */
  victims?: Map<string, number>;
}

/** Long enough for several of vLLM's span exports, and short enough that a span still shows during an incident. */
const MAX_HOLD_SECONDS = 30;
/** This bounds memory. Past it, a request is reported as soon as it ends. */
const MAX_HELD_REQUESTS = 10_000;

export class EngineTracker {
  readonly model: EngineModel;
  readonly #context: EngineContext;
  readonly #judge: Judge;
  readonly #provisional: ProvisionalVerdicts;
  readonly #entries = new Map<string, Entry>();
  /** Ended, and not yet reported. */
  readonly #held = new Set<Entry>();
  /** Slow requests whose wait is over and whose blocker has not been charged with it. */
  readonly #unjudged = new Set<Entry>();
  #now = 0;
  /** How many more verdicts may be worked out before the next tick. */
  #budget = Number.POSITIVE_INFINITY;

  constructor(model: EngineModel, context: EngineContext) {
    this.model = model;
    this.#context = context;
    this.#judge = new Judge(model);
    this.#provisional = new ProvisionalVerdicts(model, {
      targetsOf: (entry) => this.#targetsOf(entry),
      onSlow: context.onSlow,
    });
  }

  sent(key: string, start: RequestStart, at: number): void {
    const request = start.generates ? this.model.sent(start, at) : undefined;
    const entry = { key, start, request, timings: [] };
    this.#entries.set(key, entry);
    this.#provisional.watch(entry);
  }

  /** Drops a request without a report. */
  forget(key: string, at: number): void {
    const entry = this.#entries.get(key);
    if (entry) this.#remove(entry);
    if (entry?.request) this.model.requests.withdraw(entry.request, at);
  }

  setRank(key: string, rank: number): void {
    const request = this.#entries.get(key)?.request;
    if (request) this.model.requests.setRank(request, rank);
  }

  apply(event: RequestEvent): void {
    const entry = this.#entries.get(event.key);
    const request = entry?.request;
    if (event.type === 'ended')
      this.#ended(entry ?? { key: event.key, start: event.record, timings: [] }, event.record);
    if (!entry || !request) return;
    if (event.type === 'output') {
      const first = request.firstTokenAt === undefined;
      this.model.output(request, event.at, event.lateBy, event.textLength);
      if (first) this.#waitOver(entry, event.at);
    } else if (event.type === 'headers') this.model.headers(request, event.at);
    else if (event.type === 'prompt') this.model.requests.setPrompt(request, event.prompt);
    else if (event.type === 'paused') this.model.requests.setPaused(request, event.paused);
    else if (event.type === 'engine_span' && entry.timings.length < request.sequences) entry.timings.push(event.timing);
  }

  /** Judges up to `budget` requests, and lets as many be judged as they end. Returns whether more are ready. */
  tick(at: number, budget: number): boolean {
    this.#now = at;
    this.#budget = budget;
    const [oldest] = this.#entries.values();
    this.model.forgetBefore(oldest?.request?.sentAt ?? oldest?.start.startedAt ?? at);
    for (const entry of this.#held) this.#complete(entry, false);
    const behind = !this.#judgeThoseDue();
    this.#budget = budget;
    return !this.#provisional.tick(at, budget) || behind;
  }

  /** The longest waits first. */
  waiting(now: number, limit: number): WaitingRequest[] {
    const waiting: WaitingRequest[] = [];
    for (const request of this.model.requests.waits.open) {
      const start = this.model.occupancy.stageOf(request) === 'waiting' && this.#entries.get(keyOf(request))?.start;
      if (!start) continue;
      const { traceId, spanId, replica, model, tenant, startedAt } = start;
      if (waiting.push({ traceId, spanId, replica, model, tenant, seconds: now - startedAt }) === limit) break;
    }
    return waiting;
  }

  provisionalRows(query: RowQuery): RequestRow[] {
    return this.#provisional.rows(this.#entries.values(), query);
  }

  flush(): void {
    const budget = this.#budget;
    this.#budget = Number.POSITIVE_INFINITY;
    for (const entry of this.#held) this.#complete(entry, true);
    for (const entry of this.#held) this.#tryToReport(entry);
    this.#budget = budget;
  }

  /** Returns whether the budget was enough, as the two `#try` methods do. */
  #judgeThoseDue(): boolean {
    // A long answer can outlast our history of its wait.
    for (const entry of this.#unjudged)
      if (this.#now - waitOf(entry).to > MAX_HOLD_SECONDS && !this.#tryToJudgeEarly(entry)) return false;
    for (const entry of this.#held) if (this.#isReady(entry) && !this.#tryToReport(entry)) return false;
    return true;
  }

  #ended(entry: Entry, record: RequestRecord): void {
    this.#now = record.endedAt;
    entry.record = entry.request
      ? withAcceptanceLength(record, entry.request, this.model.profile.acceptance.learned)
      : record;
    const overflowing = this.#held.add(entry).size > MAX_HELD_REQUESTS;
    if (entry.request) this.model.ended(entry.request, record.endedAt);
    if (entry.request) this.model.requests.counted(entry.request, record);
    this.#complete(entry, overflowing);
    if (overflowing) this.#report(entry);
    else if (this.#isReady(entry)) this.#tryToReport(entry);
  }

  /** Completes an ended request's record, unless vLLM's span for it, or a reading of the gauges, is still due. */
  #complete(entry: Entry, atOnce: boolean): void {
    const { record, request, timings } = entry;
    if (entry.complete || !record) return;
    const mayWait = !atOnce && this.#now - record.endedAt < MAX_HOLD_SECONDS;
    if (mayWait && this.#context.engineSpans?.due(record, timings.length, this.#now)) return;
    const timing = record.timing ? undefined : mergeSequences(timings);
    const timed = timing ? withEngineTiming(record, timing) : record;
    if (mayWait && awaitsGauges(timed, this.model)) return;
    entry.record = request ? withEstimatedFirstToken(timed, request, this.model) : timed;
    entry.complete = true;
    if (request) this.model.completed(request, entry.record);
    const waitEnd = waitEndOf(entry.record);
    if (request && waitEnd !== undefined && !entry.earlyVerdict) this.#waitOver(entry, waitEnd);
    // Its report may now wait for the comparison, which in turn needs the cost of some prefills.
    if (this.model.awaitsComparison)
      this.#learnCost(entry, this.#judge.wait(entry.record, request, this.#targetsOf(entry)));
  }

  #learnCost(entry: Entry, verdict: WaitVerdict | undefined): void {
    if (!verdict?.prefillSample || entry.costLearned) return;
    entry.costLearned = true;
    this.model.profile.prefillCost.add(verdict.prefillSample);
  }

  #waitOver(entry: Entry, at: number): void {
    if (at - entry.start.startedAt > this.#targetsOf(entry).ttftSeconds) this.#unjudged.add(entry);
  }

  #isReady(entry: Entry): boolean {
    if (!entry.complete || !entry.record) return false;
    if (!entry.request || this.#now - entry.record.endedAt >= MAX_HOLD_SECONDS) return true;
    if (this.model.awaitsComparison && (entry.earlyVerdict || this.#unjudged.has(entry))) return false;
    return !this.model.requests.waits.pendingDuring(waitOf(entry));
  }

  /** First those whom it may have blocked are judged, and they can be a whole queue. */
  #tryToReport(entry: Entry): boolean {
    const wait = waitOf(entry);
    for (const other of entry.request ? this.#unjudged : []) {
      const overlaps = other !== entry && waitOf(other).from < wait.to && waitOf(other).to > wait.from;
      if (overlaps && !this.#tryToJudgeEarly(other)) return false;
    }
    if (this.#budget-- <= 0) return false;
    this.#report(entry);
    return true;
  }

  #tryToJudgeEarly(entry: Entry): boolean {
    if (this.#budget-- <= 0) return false;
    const { start, request } = entry;
    this.#unjudged.delete(entry);
    const soFar = { prompt: request?.prompt, headersAt: request?.arrivedAt, firstTokenAt: request?.firstTokenAt };
    const end = { model: start.model, endedAt: this.#now, outcome: 'ok' } as const;
    entry.earlyVerdict = this.#verdictOn(entry, entry.record ?? { ...recordOf(start, end), ...soFar });
    return true;
  }

  #report(entry: Entry): void {
    const { key, request, victims, earlyVerdict } = entry;
    const measured = this.model.router.withLeg(entry.record as RequestRecord);
    this.#remove(entry);
    const verdict = (!this.model.remembers(waitOf(entry).from) && earlyVerdict) || this.#verdictOn(entry, measured);
    this.#learnCost(entry, verdict);
    const record = verdict?.estimate && !measured.timing ? { ...measured, timing: verdict.estimate } : measured;
    const samples = { scheduler: this.model.queueOf(record.rank).gauges.samples, gpu: this.model.gpu };
    const targets = this.#targetsOf(entry);
    this.#context.onReport(key, {
      record,
      targets,
      engineModel: request && this.model.savedIfDue(record.endedAt),
      slow: verdict && verdict.cause !== 'none',
      state: stateDuring(samples, record.startedAt, record.endedAt),
      phases: phasesOf(record).map(({ name, from, to }) => ({ name, from, to, state: stateDuring(samples, from, to) })),
      verdict,
      decode: this.#judge.decode(record, request, targets),
      preempted: request && repeatedWorkOf(request, this.model),
      blocked: victims?.size ? { requests: victims.size, seconds: sum(victims.values()) } : undefined,
    });
  }

  /** Also charges the wait to the blocker that this verdict names, in place of the one that an early verdict named. */
  #verdictOn(entry: Entry, record: RequestRecord): WaitVerdict | undefined {
    const verdict = this.#judge.wait(record, entry.request, this.#targetsOf(entry));
    const [before, culprit] = [entry.earlyVerdict?.culprit, verdict?.culprit];
    if (before) this.#entries.get(keyOf(before))?.victims?.delete(entry.key);
    const blocker = culprit && this.#entries.get(keyOf(culprit));
    if (blocker) blocker.victims = (blocker.victims ?? new Map()).set(entry.key, culprit.seconds);
    return verdict;
  }

  /** vLLM counts a prompt's tokens only at the end of the reply. Until then, they are estimated from its text. */
  #targetsOf({ start, request, record }: Unreported): Targets {
    const tokens = record?.inputTokens ?? (request && promptTokens(request, this.model.profile.tokensPerByte));
    return this.#context.targetsOf({ model: start.model, tenant: start.tenant, promptTokens: tokens });
  }

  #remove(entry: Entry): void {
    this.#entries.delete(entry.key);
    this.#held.delete(entry);
    this.#provisional.forget(entry);
    this.#unjudged.delete(entry);
  }
}

/** From sending to the first token, or to the end where that is unknown. */
function waitOf({ start, request, record }: Entry): Interval {
  const from = start.sentAt ?? start.startedAt;
  return { from, to: request?.firstTokenAt ?? record?.endedAt ?? from };
}
