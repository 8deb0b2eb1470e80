// Finds the step costs under which a replay comes closest to the recording, by Gauss-Newton steps on the simulator.

import type { SavedEngineModel } from '../engine/saved-model.ts';
import { quantile, sum } from '../numbers.ts';
import { mirroredNormals } from '../random.ts';
import type { RequestRow } from '../row.ts';
import type { Limits } from '../simulator/scheduler.ts';
import { type Costs, lossOf, type Replay } from './replay-errors.ts';

/**
 * For each cost: its usual value, and how far from that it could well be. Traffic of one size cannot tell the costs apart,
 * and the fit then keeps them near the usual. These are rough proportions of models from one to a hundred billion
 * parameters, and any evidence outweighs them.
 */
function priorsOf({ step, perToken }: Pick<Costs, 'step' | 'perToken'>): Record<keyof Costs, Prior> {
  return {
    step: [step, step],
    perToken: [perToken, perToken],
    // A decode computes what a token of a prefill does, though a small batch hides some of that.
    perSequence: [0.75 * perToken, perToken / 2],
    // Some hundred thousand tokens of context double a step.
    perContextToken: [step / 200_000, step / 100_000],
    perMixedContextToken: [0, step / 200_000],
    // Attention doubles the cost of a token at a context of some ten thousand.
    perAttentionPair: [perToken / 50_000, perToken / 50_000],
    // At most the tokens that take as long as reading the weights. In the kernel times that casys-kaist/LLMServingSim
    // measured for Llama 8B, it is 47% of those on an RTX PRO 6000, and 60% on an RTX 4090.
    hiddenTokens: [step / perToken / 2, step / perToken / 2],
    // The width of the stairs differs from card to card, so none is assumed.
    perPaddingTo64: [0, perToken / 2],
    perPaddingTo128: [0, perToken / 2],
    perPaddingTo256: [0, perToken / 2],
    handoff: [0.003, 0.02],
    tokenizePerToken: [0, 3e-6],
  };
}

type Prior = [usual: number, spread: number];
const priorList = (costs: Costs) => Object.entries(priorsOf(costs)) as [keyof Costs, Prior][];

function totalLoss(costs: Costs, errors: readonly number[]): number {
  const oddities = priorList(costs).map(([name, [usual, spread]]) => ((costs[name] - usual) / spread) ** 2 / 2);
  return sum(errors.map(lossOf)) + ERRORS_FOR_ONE * sum(oddities);
}

/** The errors of one request go together. So about this many of them count as one. */
const ERRORS_FOR_ONE = 3;
/** Costs that are as good can differ in their loss by about this factor. */
const LOSS_FACTOR_BY_LUCK = 1.1;
/** The recording is cut into this many stretches, to see how much the costs depend on each. */
const STRETCHES = 10;
/** The costs are nearly collinear, so coordinate descent needs many sweeps. Each is only some hundred products. */
const SOLVER_SWEEPS = 500;

/** What the proxy has learned, or else rough figures from the quickest decodes and prefills. */
export function startingCosts(rows: readonly RequestRow[], learned: SavedEngineModel): Costs {
  const gaps = rows.flatMap((row) => row.itl || []);
  const waits = rows.flatMap((row) => row.ttft || []);
  const step = learned.stepSeconds ?? quantile(gaps, 0.05) ?? (quantile(waits, 0) as number) / 2;
  // The longest prefills hold the least of anything else.
  const sizeOf = ({ inputTokens = 0, cachedTokens = 0 }: RequestRow): number => inputTokens - cachedTokens;
  const longest = quantile(rows.map(sizeOf), 0.98) ?? 0;
  const rates = rows.flatMap(
    (row) => (sizeOf(row) > longest / 2 && (row.phases.prefill || row.ttft || 0) / sizeOf(row)) || [],
  );
  const perToken = learned.prefillTokenSeconds ?? quantile(rates, 0.25) ?? step;
  const usual = Object.entries(priorsOf({ step, perToken })).map(([name, [value]]) => [name, value]);
  return Object.fromEntries(usual);
}

export interface CostFit {
  costs: Costs;
  /** Other costs that the recording supports about as well. They differ most in what it says least about. */
  resample(count: number): Costs[];
}

/**
 * The loss is rugged, since the least change moves some request into another step. A fit that only went downhill would
 * stop at the first lucky costs. The slopes do not have those bumps, so it follows them even a little uphill, and
 * takes the mean of the later rounds (Polyak-Ruppert averaging).
 */
export function fitCosts(replay: Replay, limits: Limits, start: Costs, rounds: number): CostFit {
  let [costs, errors] = [start, replay.errors(limits, start)];
  let solve = linearized(replay, limits, costs, errors);
  const later: Costs[] = [];
  for (let round = 1; round <= rounds; round++) {
    if (round > 1) solve = linearized(replay, limits, costs, errors);
    const from = errors;
    const tryStep = (share: number, lossFactor = 1): boolean => {
      const tried = solve(from, share);
      const triedErrors = replay.errors(limits, tried);
      const taken = totalLoss(tried, triedErrors) < lossFactor * totalLoss(costs, errors);
      if (taken) [costs, errors] = [tried, triedErrors];
      return taken;
    };
    // The simulator is far from linear, so a step that helps is lengthened, and one that does not is shortened.
    if (tryStep(1)) [2, 4].every((share) => tryStep(share));
    else [0.5, 0.2].some((share) => tryStep(share, LOSS_FACTOR_BY_LUCK));
    if (round > rounds / 2) later.push(costs);
  }
  const mean = Object.fromEntries(
    priorList(costs).map(([name]) => [name, sum(later.map((each) => each[name])) / later.length]),
  ) as Record<keyof Costs, number>;
  return {
    costs: mean,
    // A wild bootstrap: each stretch's errors get a random factor, and the fit takes one step on those.
    resample(count) {
      const left = replay.errors(limits, mean);
      return mirroredNormals(count, STRETCHES + priorList(mean).length).map((factors) => {
        const factorAt = (index: number): number => factors[Math.floor((index * STRETCHES) / left.length)] ?? 0;
        const drawn = left.map((error, index) => error * factorAt(index));
        return solve(drawn, 1, mean, factors.slice(STRETCHES));
      });
    },
  };
}

/** Measures each cost's effect on each error. Returns a function that gives the costs that would cancel some errors. */
function linearized(replay: Replay, limits: Limits, around: Costs, errors: readonly number[]) {
  const priors = priorList(around);
  const spreads = priors.map(([name, [, spread]]): [keyof Costs, number] => [name, spread]);
  const slopes = replay.slopes(limits, around, spreads);
  // These weights make least squares minimize `lossOf`.
  const weights = errors.map((error) => 1 / lossOf(error) / ERRORS_FOR_ONE);
  const dot = (a: readonly number[], b: readonly number[]): number =>
    a.reduce((total, value, index) => total + value * (b[index] as number) * (weights[index] as number), 0);
  const curvature = slopes.map((a) => slopes.map((b) => dot(a, b)));

  return (toCancel: readonly number[], share: number, from = around, priorPulls?: readonly number[]): Costs => {
    const pulls = priors.map(
      ([name, [usual, size]], index) =>
        (priorPulls?.[index] ?? (usual - from[name]) / size) - dot(slopes[index] ?? [], toCancel),
    );
    // No cost is negative, and the two that set the scale at most halve in a round.
    const floors = priors.map(([name, [, size]]) =>
      name === 'step' || name === 'perToken' ? -0.5 : -from[name] / size,
    );
    const moves = priors.map(() => 0);
    for (let sweep = 0; sweep < SOLVER_SWEEPS; sweep++) {
      curvature.forEach((row, own) => {
        const others = row.reduce((total, each, index) => total + (index === own ? 0 : each * (moves[index] ?? 0)), 0);
        moves[own] = Math.max(floors[own] as number, ((pulls[own] as number) - others) / ((row[own] as number) + 1));
      });
    }
    // Rounded, so that the page and the terminal replay the very same costs though their logarithms differ in the last bit.
    const moved = priors.map(([name, [, size]], index) => [
      name,
      Math.fround(from[name] + size * Math.max(floors[index] as number, share * (moves[index] as number))),
    ]);
    return Object.fromEntries(moved);
  };
}
