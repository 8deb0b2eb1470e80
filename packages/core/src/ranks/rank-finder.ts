// Finds which data-parallel rank runs each request, where vLLM picked it. A request starts out on any rank, and at each
// scrape the evidence rules some out: vLLM's counters, its gauges, and the streams that it steps together with.
import { EngineProfile } from '../engine/learned.ts';
import { promptTokens } from '../engine/prefill-cost.ts';
import type { RequestEvent } from '../events.ts';
import type { Prompt, RequestRecord } from '../record.ts';
import { Series } from '../series.ts';
import {
  type Counter,
  MAX_CHUNK_LAG_SECONDS,
  MAX_SCRAPE_LAG_SECONDS,
  ranksThatCounted,
  risesAround,
  type Scrape,
  type TokenRange,
} from './counters.ts';
import { Lockstep, ranksInStep, stepTogether } from './step-together.ts';

/** What is known of a request now. Its rank's engine model may be some seconds behind. */
export interface Sought {
  /** Those that it can be on. */
  ranks: readonly number[];
  /** Nothing more will be learned of its rank. */
  settled: boolean;
  arrivedAt: number;
  streamed: boolean;
  prompt?: Prompt;
  firstTokenAt?: number;
  /** The times of its latest chunks. */
  chunks: number[];
  record?: RequestRecord;
}

/** The steps of a fast engine between two scrapes, and enough before them to compare a stream that ended meanwhile. */
const MAX_CHUNKS = 128;
/** A request's counts are looked at for this long, because its neighbours' ranks come to be known meanwhile. */
const RETRY_SECONDS = 0.75;
/** By then a request is through the API server, and the step in which it came has ended and set the gauges. */
const MAX_GAUGE_DELAY_SECONDS = 2;
/** Prose, code and other scripts differ in tokens for each byte. A wrong bound would give a wrong rank, so it is wide. */
const MAX_ESTIMATE_RATIO = 2;
/** A chat template adds up to about this many tokens, which the prompt's text does not show. */
const MAX_TEMPLATE_TOKENS = 64;
/** These bound memory and time: minutes of scrapes, seconds of a busy server's requests, and the terms of one sum. */
const MAX_SCRAPES = 1024;
const MAX_COUNTED = 4096;
const MAX_ADDENDS = 64;
/** Comparing a stream with every other addend is slow. But once one stream's rank is known, its steps give the rest. */
const MAX_COMPARISONS_PER_SCRAPE = 8;

export class RankFinder<Request extends Sought> {
  readonly scrapes = new Series<Scrape>(MAX_SCRAPES);
  readonly lockstep = new Lockstep();
  /** From their sending until the counters have shown their end. */
  readonly #requests = new Set<Request>();
  readonly #counted: Record<Counter, Series<{ at: number; request: Request }>> = {
    prefilledTokensTotal: new Series(MAX_COUNTED),
    finishedPromptTokensTotal: new Series(MAX_COUNTED),
  };
  readonly #profile = new EngineProfile();
  #calibrated = false;
  #comparisonsLeft = 0;
  readonly #onChange: (request: Request) => void;

  constructor(onChange: (request: Request) => void) {
    this.#onChange = onChange;
  }

  add(request: Request): void {
    this.#requests.add(request);
  }

  forget(request: Request): void {
    request.settled = true;
    this.#requests.delete(request);
  }

  apply(request: Request, event: RequestEvent): void {
    if (event.type === 'output') {
      if (request.firstTokenAt === undefined) this.#firstToken(request, event.at);
      if (!event.lateBy && request.chunks.push(event.at) > MAX_CHUNKS) request.chunks.splice(0, MAX_CHUNKS / 4);
    } else if (event.type === 'headers') request.arrivedAt = event.at;
    else if (event.type === 'prompt') request.prompt = event.prompt;
    else if (event.type === 'ended') {
      const { firstTokenAt, endedAt, inputTokens, outcome } = event.record;
      request.record = event.record;
      if (request.firstTokenAt === undefined && firstTokenAt !== undefined) this.#firstToken(request, firstTokenAt);
      // vLLM does not count a request that was aborted as finished.
      if (outcome === 'ok') this.#counted.finishedPromptTokensTotal.add({ at: endedAt, request });
      if (inputTokens && request.prompt?.bytes && !request.prompt.opaque) {
        this.#profile.addTokensPerByte(inputTokens / request.prompt.bytes);
        this.#calibrated = true;
      }
      if (request.settled) this.#requests.delete(request);
    }
  }

  scraped(scrape: Scrape): void {
    const since = this.scrapes.latest(scrape.at - RETRY_SECONDS)?.at ?? Number.NEGATIVE_INFINITY;
    const previous = this.scrapes.last ?? scrape;
    this.scrapes.add(scrape);
    this.#comparisonsLeft = MAX_COMPARISONS_PER_SCRAPE;
    const all = [...this.#requests];
    const flowing = all.filter(({ chunks }) => (chunks.at(-1) ?? -Infinity) > previous.at);
    this.lockstep.scraped(flowing, previous, scrape);
    const unknown = (): Request[] => all.filter(({ ranks }) => ranks.length > 1);
    if (this.lockstep.found === false) {
      // Oldest first, so that a rank that has just been found is handed on from stream to stream.
      const streams = all.filter(({ chunks }) => chunks.length > 0);
      for (const stream of streams) if (stream.ranks.length > 1) this.#narrow(stream, ranksInStep(stream, streams));
    }
    for (const request of unknown()) {
      const { record, firstTokenAt = Number.NEGATIVE_INFINITY } = request;
      if (record?.outcome === 'ok') this.#narrowByCounter(request, 'finishedPromptTokensTotal', record.endedAt);
      if (record || firstTokenAt > since) this.#narrowByCounter(request, 'prefilledTokensTotal', firstTokenAt);
    }
    const withRoom = this.#ranksWithRoom(scrape, previous);
    for (const request of unknown())
      if (!request.record && request.arrivedAt < scrape.at - MAX_GAUGE_DELAY_SECONDS) this.#narrow(request, withRoom);
    for (const request of all) if (request.record && request.record.endedAt < since) this.forget(request);
  }

  #firstToken(request: Request, at: number): void {
    request.firstTokenAt = at;
    this.#counted.prefilledTokensTotal.add({ at, request });
  }

  /** Evidence that would leave no rank at all is of no use. */
  #narrow(request: Request, possible: readonly number[]): void {
    const ranks = request.ranks.filter((rank) => possible.includes(rank));
    if (ranks.length === 0 || ranks.length === request.ranks.length) return;
    request.ranks = ranks;
    this.#onChange(request);
  }

  #narrowByCounter(request: Request, counter: Counter, at: number): void {
    const rises = request.ranks.length > 1 && risesAround(this.scrapes, at, counter);
    if (!rises) return;
    const { from, to } = rises;
    const near = this.#counted[counter].between(from - MAX_SCRAPE_LAG_SECONDS, to + MAX_CHUNK_LAG_SECONDS);
    // An unstreamed request can have had its first token at any time, unless vLLM has told us when.
    if (counter === 'prefilledTokensTotal')
      for (const other of this.#requests) {
        if (near.length > MAX_ADDENDS || other.arrivedAt > to) break;
        if (!other.streamed && other.firstTokenAt === undefined) near.push({ at: Infinity, request: other });
      }
    if (near.length > MAX_ADDENDS) return;
    const compares = this.lockstep.found === false && request.chunks.length > 0 && this.#comparisonsLeft-- > 0;
    const others = near
      .filter((each) => each.request !== request)
      .map(({ at: countedAt, request: other }) => ({
        ranks: other.ranks,
        together: compares && other.ranks.length > 1 ? stepTogether(request, other) : undefined,
        tokens: this.#tokensOf(other),
        inside: countedAt > from + MAX_CHUNK_LAG_SECONDS && countedAt < to - MAX_SCRAPE_LAG_SECONDS,
      }));
    this.#narrow(request, ranksThatCounted(this.#tokensOf(request), others, rises));
  }

  /** Those that count more requests than the streams that we know to be on them, in either of the last two scrapes. */
  #ranksWithRoom(scrape: Scrape, previous: Scrape): number[] {
    const known = new Map<number | undefined, number>();
    for (const { ranks, record, firstTokenAt = Infinity } of this.#requests)
      if (ranks.length === 1 && !record && firstTokenAt < previous.at)
        known.set(ranks[0], (known.get(ranks[0]) ?? 0) + 1);
    return [...previous.samples, ...scrape.samples]
      .filter(({ rank, running = Infinity, waiting = 0 }) => running + waiting > (known.get(rank) ?? 0))
      .map(({ rank = 0 }) => rank);
  }

  #tokensOf({ prompt, record }: Request): TokenRange {
    if (record?.inputTokens !== undefined) return [record.inputTokens, record.inputTokens];
    const estimate = prompt?.opaque ? undefined : promptTokens({ prompt }, this.#profile.tokensPerByte);
    if (estimate === undefined || !this.#calibrated) return [1, Number.POSITIVE_INFINITY];
    return [Math.max(1, estimate / MAX_ESTIMATE_RATIO), estimate * MAX_ESTIMATE_RATIO + MAX_TEMPLATE_TOKENS];
  }
}
