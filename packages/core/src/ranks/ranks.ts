// Takes the events of a server with data parallelism, and gives each request's to the engine models that it can be on.
//
// - Each rank of a dense model is an engine of its own. A request whose rank is still unknown when its turn in the delay
//   line comes, as in a deep queue, waits on every rank that it can be on, and is withdrawn as those are ruled out.
// - MoE ranks step together, so one model has all of their requests. Until we know which kind it is, both are fed.
// - The model of the whole server has a request while its rank is unknown, and reports it if that is never found.
import type { EngineTracker } from '../engine-tracker.ts';
import type { RequestEvent } from '../events.ts';
import type { RequestStart } from '../record.ts';
import type { Report } from '../report.ts';
import { type SchedulerSample, sumOverEngines } from '../samples.ts';
import { DelayLine } from './delay-line.ts';
import { withIdleRank } from './idle-rank.ts';
import { RankFinder, type Sought } from './rank-finder.ts';
import { ServedPrefixes } from './served-prefixes.ts';

interface Routed extends Sought {
  key: string;
  /** The engines that have it, each with its report once that has come. */
  engines: Map<EngineTracker, Report | undefined>;
  calledSlow?: boolean;
  /** It was taken off the dense ranks, because its rank was not found in time. */
  gaveUp?: boolean;
  /** Its end has passed the delay line. */
  released?: boolean;
}

interface RanksContext {
  /** The model of the whole server, which runs without delay. */
  server: EngineTracker;
  newEngine(rank?: number): EngineTracker;
  onReport(key: string, report: Report): void;
}

/** A client chooses the rank that it names, so the number of models needs a bound. Higher ranks count as unknown. */
const MAX_RANKS = 256;

export class Ranks {
  readonly #context: RanksContext;
  readonly #byRank = new Map<number, EngineTracker>();
  readonly #together: EngineTracker;
  readonly #requests = new Map<string, Routed>();
  readonly #finder = new RankFinder<Routed>((request) => this.#ruleOut(request));
  readonly #line = new DelayLine();
  readonly #prefixes = new ServedPrefixes();

  constructor(context: RanksContext) {
    this.#context = context;
    this.#together = context.newEngine();
    this.#together.model.ranks = this.#byRank;
  }

  /** Those whose findings count. */
  get engines(): EngineTracker[] {
    return this.#finder.lockstep.likely ? [this.#together] : [...this.#byRank.values()];
  }

  sent(key: string, start: RequestStart, at: number): void {
    const ranks = this.#ranksOf(start);
    if (ranks.length === 0) {
      // It may go to any rank, and that rank's model will not see it.
      this.forEach(at, ({ model }) => model.gauges.gap(at));
      this.#context.server.sent(key, start, at);
      return;
    }
    const { streamed, prompt } = start;
    const settled = ranks.length < 2;
    const request: Routed = { key, ranks, settled, arrivedAt: at, streamed, prompt, chunks: [], engines: new Map() };
    this.#requests.set(key, request);
    this.#finder.add(request);
    if (!settled) this.#send(request, this.#context.server, { ...start, rank: undefined }, at);
    this.#delay(at, request, () => {
      const { found } = this.#finder.lockstep;
      const ranked = { ...start, rank: rankOf(request) };
      if (found !== false) this.#send(request, this.#together, ranked, at);
      for (const rank of found ? [] : request.ranks) this.#send(request, this.#engineOf(rank), ranked, at);
    });
  }

  apply(event: RequestEvent): void {
    const { server } = this.#context;
    const request = this.#requests.get(event.key);
    if (!request || request.engines.has(server)) server.apply(event);
    if (!request) return;
    this.#finder.apply(request, event);
    const at = 'at' in event ? event.at : event.type === 'ended' ? event.record.endedAt : request.arrivedAt;
    this.#delay(at, request, () => this.#applyDelayed(request, event, at));
  }

  forget(key: string, at: number): void {
    const request = this.#requests.get(key);
    this.#requests.delete(key);
    this.#context.server.forget(key, at);
    if (request) this.#finder.forget(request);
    for (const engine of request?.engines.keys() ?? []) engine.forget(key, engine.model.now);
  }

  scraped(samples: readonly SchedulerSample[]): void {
    const { at } = samples[0] as SchedulerSample;
    this.#finder.scraped({ at, samples });
    const run = (): void => {
      for (const sample of samples.slice(0, MAX_RANKS)) this.#engineOf(sample.rank ?? 0).model.sample(sample);
      // With a rank, their sum passes for the sample of one engine.
      this.#together.model.sample({ ...sumOverEngines(samples), rank: samples[0]?.rank });
    };
    if (samples.length > 1) this.#line.add({ at, run });
  }

  /** Runs `work` on each engine when its events have reached `at`. */
  forEach(at: number, work: (engine: EngineTracker) => void): void {
    this.#line.add({ at, run: () => this.#all().forEach(work) });
  }

  flush(): void {
    this.#line.advance(Number.POSITIVE_INFINITY);
    for (const engine of this.#all()) engine.flush();
  }

  /** A request that several engines have is reported when all have judged it. */
  reported(engine: EngineTracker, key: string, report: Report): void {
    const request = this.#requests.get(key);
    request?.engines.set(engine, report);
    if (request) this.#reportIfDue(request);
    else this.#context.onReport(key, report);
  }

  /** Whether `engine` is the one to tell of a request that has no report yet. */
  speaksFor(engine: EngineTracker, key: string, asWaiting: boolean): boolean {
    const request = this.#requests.get(key);
    if (!request) return true;
    // A delayed engine has yet to see the end of this wait.
    if (asWaiting && (request.record || request.firstTokenAt !== undefined)) return false;
    return engine === (this.#judgesOf(request)[0] ?? this.#context.server);
  }

  /** Whether `engine` may count a request as slow before its report, which happens once. */
  callsSlow(engine: EngineTracker, key: string): boolean {
    const request = this.#requests.get(key);
    if (!request) return true;
    const awaitsTurn = engine === this.#context.server && !request.settled;
    if (request.calledSlow || awaitsTurn || !this.speaksFor(engine, key, false)) return false;
    request.calledSlow = true;
    return true;
  }

  /** The header counts the ranks behind one port from 0, but vLLM's own numbers run across all of its nodes. */
  #ranksOf({ rank, generates }: RequestStart): number[] {
    const ranks = this.#finder.scrapes.last?.samples.slice(0, MAX_RANKS).map((sample) => sample.rank ?? 0);
    if (!ranks) return rank !== undefined && Number.isInteger(rank) && rank >= 0 && rank < MAX_RANKS ? [rank] : [];
    if (ranks.length < 2 || !generates) return [];
    return rank === undefined ? ranks : ranks.slice(rank, rank + 1);
  }

  #delay(at: number, request: Routed, run: () => void): void {
    this.#line.add({
      at,
      isReady: () => request.settled || request.ranks.length < 2 || (request.gaveUp === true && !request.record),
      run: () => this.#requests.get(request.key) === request && run(),
    });
  }

  #applyDelayed(request: Routed, given: RequestEvent, at: number): void {
    const rank = rankOf(request);
    const served = given.type === 'output' || (given.type === 'ended' && given.record.outcome === 'ok');
    if (served && rank === undefined && !request.gaveUp) this.#giveUp(request, at);
    const isFirst = given.type === 'ended' || at === request.firstTokenAt;
    if (served && isFirst && rank !== undefined && request.prompt) this.#prefixes.served(request.prompt, rank);
    let event = given;
    if (given.type === 'ended') {
      const { prompt } = given.record;
      const onRank = prompt && rank !== undefined ? this.#prefixes.onRank(prompt, rank) : prompt;
      event = { ...given, record: { ...given.record, rank, prompt: onRank } };
    }
    for (const engine of [...request.engines.keys()]) if (engine !== this.#context.server) engine.apply(event);
    if (given.type !== 'ended') return;
    request.released = true;
    if (rank === undefined) this.#finder.forget(request);
    this.#reportIfDue(request);
  }

  #ruleOut(request: Routed): void {
    const rank = rankOf(request);
    for (const [each, engine] of this.#byRank) if (!request.ranks.includes(each)) this.#withdraw(request, engine);
    if (rank === undefined) return;
    this.#together.setRank(request.key, rank);
    if (!request.gaveUp) this.#withdraw(request, this.#context.server);
  }

  /** The steps or the prefill of a request whose rank is unknown would be false evidence on all dense ranks but one. */
  #giveUp(request: Routed, at: number): void {
    request.gaveUp = true;
    for (const engine of this.#byRank.values()) if (this.#withdraw(request, engine)) engine.model.gauges.gap(at);
  }

  #reportIfDue(request: Routed): void {
    if (!request.released || [...request.engines.values()].includes(undefined)) return;
    this.#requests.delete(request.key);
    this.#context.onReport(request.key, this.#reportOf(request));
  }

  #reportOf(request: Routed): Report {
    const reports = this.#judgesOf(request).map((engine) => request.engines.get(engine) as Report);
    const [first] = reports;
    if (first && reports.length === 1) return withIdleRank(first, this.#byRank);
    // A request that left the queue shows no rank. But a cause that holds on every rank holds on its own.
    const agreed = reports.every(({ verdict }) => verdict?.cause === first?.verdict?.cause && !verdict?.culprit);
    const report = request.engines.get(this.#context.server) as Report;
    return first && agreed ? { ...report, verdict: first.verdict } : report;
  }

  #judgesOf({ engines }: Routed): EngineTracker[] {
    const own = [...engines.keys()].filter((engine) => engine !== this.#context.server && engine !== this.#together);
    return engines.has(this.#together) && (this.#finder.lockstep.likely || engines.size === 1) ? [this.#together] : own;
  }

  #send(request: Routed, engine: EngineTracker, start: RequestStart, at: number): void {
    request.engines.set(engine, undefined);
    engine.sent(request.key, start, at);
  }

  #withdraw({ key, engines }: Routed, engine: EngineTracker): boolean {
    if (engines.has(engine)) engine.forget(key, engine.model.now);
    return engines.delete(engine);
  }

  #all(): EngineTracker[] {
    return [this.#together, ...this.#byRank.values()];
  }

  #engineOf(rank: number): EngineTracker {
    const engine = this.#byRank.get(rank) ?? this.#context.newEngine(rank);
    this.#byRank.set(rank, engine);
    return engine;
  }
}

function rankOf({ ranks }: Routed): number | undefined {
  return ranks.length === 1 ? ranks[0] : undefined;
}
