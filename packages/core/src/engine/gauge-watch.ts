// Compares vLLM's gauges with the requests that we know of. That shows whether we see all of the engine's traffic,
// whether it is one engine at all, when it restarts, and how many sequence slots it has.
import {
  type SchedulerSample,
  sequenceStepsBetween,
  slotsLookFull,
  tokensBetween,
  waitingForRoom,
} from '../samples.ts';
import { Series } from '../series.ts';
import { DecodeProgress } from './decode-progress.ts';
import type { EngineProfile } from './learned.ts';
import type { OurCounts } from './requests.ts';

export type GaugeAlert = 'restarted' | 'unseen_traffic' | 'several_servers' | 'several_engines';

/** vLLM's default --block-size. It was 16 in older versions, for which this is lenient. */
const BLOCK_TOKENS = 64;
/** The lowest that vLLM sets --max-num-batched-tokens by default, on the smallest GPUs. */
const MIN_DEFAULT_BUDGET_TOKENS = 2048;
/** That as many were admitted as ended is chance for a few requests, and a limit for this many. */
const MIN_REPLACED_REQUESTS = 16;
/** A gauge lags by a step, so one or two samples prove nothing. */
const MIN_SAMPLES_IN_A_ROW = 3;
/**
 * vLLM's defaults for --max-num-seqs are powers of two, as are most values that people choose. From this count on, fewer
 * than one count in twenty is one, so it is no chance if the queue stands there. See `get_batch_defaults` in
 * vllm/engine/arg_utils.py.
 */
const MIN_TELLING_POWER_OF_TWO = 32;
/** vLLM does not load a model in less. */
const MIN_RESTART_SECONDS = 20;
/** A load balancer is seldom taken away, but shows only under some loads. */
const SEVERAL_ENGINES_MEMORY_SECONDS = 600;
/** Unseen requests come and go between samples, and the prefill of one can be this far off in a queue. */
const UNSEEN_TRAFFIC_MEMORY_SECONDS = 30;
/** A quarter of an hour, at four scrapes a second. */
const MAX_SAMPLES = 4096;

export class GaugeWatch {
  readonly samples = new Series<SchedulerSample>(MAX_SAMPLES);
  readonly progress = new DecodeProgress();
  /** The last sample counted more requests than we have. */
  countsOthers = false;
  /** Between the last two samples the engine stepped and began no prefill. */
  onlyDecoding = false;
  readonly #streaks = { more: 0, fewer: 0 };
  /** Since the queue began to stand with about the most requests running that ever have. */
  #ceiling?: { onlyDecoding: number; atMost: number; steps: number; kvTokens: number; ended: OurCounts['ended'] };
  /** How many samples have shown a queue with the most requests running that ever have. */
  #queuedAtMost = 0;
  /** A preempted request goes to the head of the queue, and has not been seen to leave it. */
  #preemptedMayWait = false;
  /**
   * `explain` works out samples from vLLM's spans, in place of scraping. This counts those in which
   * requests waited although no prefill ran, and how many of them had the most requests running that ever have.
   */
  #held = { samples: 0, withMostRunning: 0 };
  #endedRequests = 0;
  #busyAt = Number.NEGATIVE_INFINITY;
  #counterFellAt = Number.NEGATIVE_INFINITY;
  #severalUntil = Number.NEGATIVE_INFINITY;
  #unseenUntil = Number.NEGATIVE_INFINITY;
  #gapUntil = Number.NEGATIVE_INFINITY;

  severalEngines(at: number): boolean {
    return at < this.#severalUntil;
  }

  unseenTraffic(at: number): boolean {
    return at < this.#unseenUntil || this.inGap(at);
  }

  /** Whether we lately failed to observe a request that may have gone to this engine. */
  inGap(at: number): boolean {
    return at < this.#gapUntil;
  }

  gap(at: number): void {
    this.#gapUntil = Math.max(this.#gapUntil, at + UNSEEN_TRAFFIC_MEMORY_SECONDS);
  }

  add(sample: SchedulerSample, ours: OurCounts, profile: EngineProfile): GaugeAlert | undefined {
    const { at, running, waiting = 0, kvCacheUsage, kvCacheTokens } = sample;
    const before = this.samples.last;
    this.samples.add(sample);
    const generated = tokensBetween(before, sample);
    // What is unknown becomes NaN, which fails every comparison.
    const kvTokensTaken =
      ((kvCacheUsage ?? Number.NaN) - (before?.kvCacheUsage ?? Number.NaN)) * (kvCacheTokens ?? Number.NaN);
    if (sample.rank === undefined && (sample.engines ?? 1) > 1) return this.#several(at, 'several_engines');
    if (generated < 0) {
      // A counter falls once when a server restarts, and again and again when several take turns to answer.
      const again = at - this.#counterFellAt < MIN_RESTART_SECONDS;
      this.#counterFellAt = at;
      return again ? this.#several(at, 'several_servers') : 'restarted';
    }
    if (running === undefined) return undefined;
    if (before) this.progress.add(before, sample, generated);

    this.countsOthers = running + waiting > ours.atMost;
    if (sample.fromSpans) {
      this.#learnSlotsFromSpans(at, running, sample.fromSpans, profile);
      return undefined;
    }
    if (running > (profile.mostRunning ?? 0)) [this.#ceiling, this.#queuedAtMost] = [undefined, 0];
    profile.mostRunning = Math.max(running, profile.mostRunning ?? 0);
    if (running > (profile.slots ?? running)) profile.slots = undefined;
    this.#preemptedMayWait =
      waiting > 0 && (this.#preemptedMayWait || sample.preemptionsTotal !== before?.preemptionsTotal);
    // Decoding takes a token of KV cache for each token. But the cache is taken in whole blocks, which sequences begin
    // at random times, and that noise grows with the square root of their number.
    const decodingAtMost = generated + BLOCK_TOKENS * Math.sqrt(running);
    // Where requests end, others can take their slots and blocks, and leave both gauges as they were.
    const steady = running === before?.running && generated > 0 && ours.ended.requests === this.#endedRequests;
    this.#endedRequests = ours.ended.requests;
    this.onlyDecoding = steady && (running <= ours.decoding || Math.abs(kvTokensTaken) <= decodingAtMost);
    // During one long step the gauges stand still, and count what was there before it began.
    if (generated === 0) return undefined;

    const steps = sequenceStepsBetween(before, sample) / Math.max(1, running);
    this.#learnSlots(sample, steps, kvTokensTaken - generated, ours, profile);
    // A balancer that pins connections sends every scrape to one server, which then lacks some of our streams.
    if (this.#streak('fewer', running + waiting < ours.atLeast)) return this.#several(at, 'several_servers');
    if (!this.#streak('more', this.countsOthers) && !(this.countsOthers && this.unseenTraffic(at))) return undefined;
    this.#unseenUntil = at + UNSEEN_TRAFFIC_MEMORY_SECONDS;
    // After a gap, the others are probably requests that did pass the proxy.
    return this.severalEngines(at) || this.inGap(at) ? undefined : 'unseen_traffic';
  }

  /**
   * Three limits can hold a queue. It is the slots if the KV cache could take the head of the queue twice over, and the
   * steps have token budget to spare: they hold no prefill at all, or only that of a request for each one that ended.
   */
  #learnSlots(sample: SchedulerSample, steps: number, kvTokens: number, ours: OurCounts, profile: EngineProfile): void {
    const { at, running = 0, kvCacheUsage = 1, kvCacheTokens = 0 } = sample;
    const waiting = waitingForRoom(sample);
    if (waiting > 0) profile.mostRunningWithQueue = Math.max(running, profile.mostRunningWithQueue ?? 0);
    if (waiting > 0 && running === profile.mostRunning) this.#queuedAtMost++;
    const telling = running >= MIN_TELLING_POWER_OF_TWO && Number.isInteger(Math.log2(running));
    if (telling && running === profile.mostRunning && this.#queuedAtMost >= MIN_SAMPLES_IN_A_ROW)
      profile.slots = running;
    // Where the head may be a preempted request or not ours, only a half-empty cache rules out that it does not fit.
    const headIsKnown = waiting <= ours.waiting && !this.#preemptedMayWait && !this.unseenTraffic(at);
    const headFits =
      (1 - kvCacheUsage) * kvCacheTokens > 2 * (ours.nextPromptTokens ?? 0) + (BLOCK_TOKENS * running) / 4;
    if (
      waiting === 0 ||
      !slotsLookFull(sample, profile.mostRunning) ||
      !headFits ||
      !(headIsKnown || kvCacheUsage < 0.5)
    ) {
      this.#ceiling = undefined;
      return;
    }
    this.#ceiling ??= { onlyDecoding: 0, atMost: 0, steps: -steps, kvTokens: -kvTokens, ended: ours.ended };
    const ceiling = this.#ceiling;
    ceiling.steps += steps;
    ceiling.kvTokens += kvTokens;
    if (running !== profile.mostRunning) return;
    ceiling.atMost++;
    if (this.onlyDecoding) ceiling.onlyDecoding++;
    const prefilled = ours.ended.promptTokens - ceiling.ended.promptTokens + Math.max(0, ceiling.kvTokens);
    const onlyReplacing =
      ceiling.atMost >= MIN_SAMPLES_IN_A_ROW &&
      ours.ended.requests - ceiling.ended.requests >= MIN_REPLACED_REQUESTS &&
      prefilled / ceiling.steps < (MIN_DEFAULT_BUDGET_TOKENS - running) / 2;
    if (onlyReplacing || ceiling.onlyDecoding >= MIN_SAMPLES_IN_A_ROW) profile.slots = running;
  }

  /**
   * vLLM's spans do not show the KV cache. But a limit on sequences always holds the queue at the same number running,
   * and the KV cache at as many as happen to fit. They show no restart either, so any long idle time may hide one.
   */
  #learnSlotsFromSpans(
    at: number,
    running: number,
    { decoding, queueHeld }: NonNullable<SchedulerSample['fromSpans']>,
    profile: EngineProfile,
  ): void {
    if (running === 0) return;
    if (at - this.#busyAt > MIN_RESTART_SECONDS) [profile.mostRunning, this.#held.samples] = [undefined, 0];
    this.#busyAt = at;
    // Not `running`, in which a request that is admitted overlaps the one whose slot it takes, by a step or two.
    if (decoding > (profile.mostRunning ?? -1)) [profile.mostRunning, this.#held.withMostRunning] = [decoding, 0];
    if (queueHeld) this.#held.samples++;
    if (queueHeld && decoding === profile.mostRunning) this.#held.withMostRunning++;
    profile.slots = this.#held.withMostRunning > this.#held.samples / 2 ? profile.mostRunning : undefined;
  }

  #streak(name: 'more' | 'fewer', holds: boolean): boolean {
    this.#streaks[name] = holds ? this.#streaks[name] + 1 : 0;
    return this.#streaks[name] >= MIN_SAMPLES_IN_A_ROW;
  }

  #several(at: number, alert: GaugeAlert): GaugeAlert {
    this.#severalUntil = at + SEVERAL_ENGINES_MEMORY_SECONDS;
    return alert;
  }
}
