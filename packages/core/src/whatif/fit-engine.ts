// Finds the scheduler's limits that nobody has stated, together with the step costs. vLLM tells neither, but a limit
// that was reached shows in the times. One that was not reached stays in doubt.
import type { SavedEngineModel } from '../engine/saved-model.ts';
import { highest, sum } from '../numbers.ts';
import type { Limits } from '../simulator/scheduler.ts';
import { type CostFit, fitCosts, startingCosts } from './fit-costs.ts';
import { lossOf, Replay } from './replay-errors.ts';
import { LIMIT_NAMES, LIMIT_OF, type LimitName, type Settings, withSettings } from './settings.ts';
import type { RecordedCall } from './traffic.ts';

export interface EngineFit extends CostFit {
  limits: Limits;
  /** For each limit that the recording leaves open: the values furthest from `limits` that fit it as well. */
  doubts: Partial<Record<LimitName, number[]>>;
}

/** vLLM's defaults come first, since the first of those that fit as well is taken. */
const TOKEN_BUDGETS = [2048, 8192, 16_384, 4096, 1024, 512, 256, 128, 64];
const THRESHOLDS = [0, 4096, 2048, 1024, 512, 256];
/** A limit that was never reached is simulated as this many times the most that was used. */
const AMPLE_FACTOR = 16;
/** Queues form before the KV cache is full, since a whole prompt must fit. */
const KV_FACTORS = [1, 1.02, 1.05, 1.1, 1.2, 1.5, 0.97, 0.9];
/** A candidate fits worse only if its loss is this many standard errors higher. Neighbours' errors go together, so not 2. */
const MIN_STANDARD_ERRORS = 3;
/** Limits and costs are fitted in turn, with so many rounds for the costs each time. */
const COST_ROUNDS = [4, 4, 6];

interface Knowns {
  known: Settings;
  learned: SavedEngineModel;
  cache: { blockTokens: number; leastKvTokens: number };
}

/** `areRanks` says that the replicas may be the ranks of one server. vLLM does not say whether its model is an MoE. */
export function fitEngine(calls: readonly RecordedCall[], knowns: Knowns, areRanks: boolean): EngineFit {
  const replay = new Replay(calls, areRanks);
  // Each has a fit of its own, since costs that were fitted to one would make the other look wrong.
  const fits = (areRanks ? [false, true] : [false]).map((together) => fitTo(replay, knowns, together));
  return thoseThatFit(fits, ({ limits, costs }) => replay.errors(limits, costs))[0] as EngineFit;
}

function fitTo(replay: Replay, { known, learned, cache }: Knowns, ranksStepTogether: boolean): EngineFit {
  const rows = replay.calls.map(({ row }) => row);
  const start = startingCosts(rows, learned);
  const peak = peaksOf(replay.calls, cache.blockTokens, start.step);
  const peakUsage = highest(rows.map((row) => row.kvCacheUsage));
  const ampleKvTokens = peakUsage ? peak.kvTokens / peakUsage : AMPLE_FACTOR * peak.kvTokens;
  const slots = [peak.slots, highest(rows.map((row) => row.running)), peak.slots - 1, peak.slots + 1];
  const roundSlots = 2 ** Math.ceil(Math.log2(peak.slots));
  const candidates = {
    // Where the proxy saw the slots run out, its count stands unless another fits clearly better.
    slots: [learned.slots, AMPLE_FACTOR * peak.slots, 2 * roundSlots, roundSlots, ...slots].flatMap(
      (each) => each || [],
    ),
    kvTokens: [ampleKvTokens, ...KV_FACTORS.map((factor) => factor * peak.kvTokens)].map((tokens) =>
      Math.max(cache.leastKvTokens, Math.round(tokens)),
    ),
    // vLLM never runs more sequences than its token budget.
    tokenBudget: TOKEN_BUDGETS.map((tokens) => Math.max(tokens, known['max-num-seqs'] ?? roundSlots)),
    prefillThreshold: THRESHOLDS,
  };
  // With both at their peaks, requests queue as they did, whichever of the two held them.
  const atPeak = { slots: learned.slots ?? peak.slots, kvTokens: candidates.kvTokens[2] as number, tokenBudget: 2048 };
  let limits = withSettings(
    { ...atPeak, prefillThreshold: 0, blockTokens: cache.blockTokens, asyncScheduling: true, ranksStepTogether },
    known,
  );
  let fit: CostFit = { costs: start, resample: () => [] };
  const doubts: EngineFit['doubts'] = {};

  for (const [turn, rounds] of COST_ROUNDS.entries()) {
    fit = fitCosts(replay, limits, fit.costs, rounds);
    if (turn === COST_ROUNDS.length - 1) break;
    const fitting = <Name extends keyof Limits>(name: Name, values: Limits[Name][]): Limits[Name][] =>
      thoseThatFit([...new Set(values)], (value) => {
        // A limit on admission is evident only in waits. Otherwise it could pass for a way to make decoding quicker.
        const waitsOnly = name === 'slots' || name === 'kvTokens';
        return replay.errors({ ...limits, [name]: value }, fit.costs, waitsOnly);
      });
    limits = { ...limits, asyncScheduling: fitting('asyncScheduling', [true, false])[0] };
    for (const name of LIMIT_NAMES.filter((each) => known[each] === undefined)) {
      const [value = 0, ...others] = fitting(LIMIT_OF[name], candidates[LIMIT_OF[name]]) as number[];
      limits = { ...limits, [LIMIT_OF[name]]: value };
      const wasSeen = name === 'max-num-seqs' && value === learned.slots;
      doubts[name] = wasSeen ? [] : doubtsOf(name, value, others, Boolean(peakUsage));
    }
  }
  return { ...fit, limits, doubts };
}

function doubtsOf(name: LimitName, value: number, others: number[], hasKvGauge: boolean): number[] {
  // Few set a threshold, and the gauge gives the size of a KV cache that never filled.
  if ((name === 'long-prefill-token-threshold' && value === 0) || (name === 'kv-cache-tokens' && hasKvGauge)) return [];
  // Nobody picks 23 slots, and a difference of a quarter is no doubt worth a question.
  const likely = others.filter(
    (each) => name !== 'max-num-seqs' || each % 8 === 0 || Number.isInteger(Math.log2(each)),
  );
  const ends = [Math.min(value, ...likely), Math.max(value, ...likely)];
  return ends.filter((each) => Math.abs(each / value - 1) > 0.25);
}

/** In the order given: the best, and those that are not clearly worse, by a paired comparison of their errors. */
function thoseThatFit<Value>(values: Value[], errorsOf: (value: Value) => number[]): Value[] {
  const losses = values.map((value) => errorsOf(value).map(lossOf));
  const best = losses.reduce((a, b) => (sum(b) < sum(a) ? b : a));
  return values.filter((_, index) => {
    const excess = best.map((loss, each) => (losses[index]?.[each] as number) - loss);
    return sum(excess) <= MIN_STANDARD_ERRORS * Math.sqrt(sum(excess.map((each) => each * each)));
  });
}

/** The most sequences that ran at once on a replica, and the most KV cache that they held, by the recorded times. */
function peaksOf(
  calls: readonly RecordedCall[],
  blockTokens: number,
  stepSeconds: number,
): { slots: number; kvTokens: number } {
  const spans = calls.flatMap((call) => {
    const { ttft, duration, phases, phaseSource } = call.row;
    // Where its admission was not measured, it is known to have run only in the step that gave its first token.
    const prefill = (phaseSource !== 'estimated' && phases.prefill) || stepSeconds;
    return ttft === undefined
      ? []
      : { call, from: call.at + ttft - prefill, first: call.at + ttft, to: call.at + duration };
  });
  const peak = { slots: 1, kvTokens: blockTokens };
  for (const { call, first: firstTokenAt } of spans) {
    // Inside a step, because at its end one request leaves just as the next is admitted.
    const at = firstTokenAt - stepSeconds / 2;
    const running = spans.filter((other) => other.call.replica === call.replica && other.from <= at && at < other.to);
    const shared = new Map<unknown, number>();
    let own = 0;
    for (const { call, first, to } of running) {
      const decoded = Math.max(0, at - first) / (to - first || 1);
      const tokens = first > firstTokenAt ? 0 : call.promptTokens + call.outputTokens * decoded;
      let start = 0;
      for (const { key, endToken } of call.prefixes?.filter((prefix) => prefix.endToken <= tokens) ?? []) {
        shared.set(key, endToken - start);
        start = endToken;
      }
      own += tokens - start + blockTokens / 2;
    }
    peak.slots = Math.max(peak.slots, running.length);
    peak.kvTokens = Math.max(peak.kvTokens, own + sum(shared.values()));
  }
  return peak;
}
