// Simulates a model under changed settings: once at its best fit, or many times over all that is unsure.
import { sum } from '../numbers.ts';
import { mirroredNormals, xorshift } from '../random.ts';
import type { Simulated } from '../simulator/simulate.ts';
import { type Figures, factorsBetween, middleOf, simulatedFigures } from './figures.ts';
import type { Model } from './present.ts';
import { type Costs, simulateWith } from './replay-errors.ts';
import { type Settings, tenantCapOf, withSettings } from './settings.ts';

/**
 * A cost model is a line through the step sizes that were seen, and real kernels bend. So each of decoding and prefill
 * is taken to be off by this share, as a standard deviation, for each doubling or halving of its steps' size.
 */
const ERROR_FOR_EACH_DOUBLING = 0.03;
/** About as much as the fit is off by in any case. */
const MAX_ERROR_OF_MEDIAN = 0.02;
/** Even, since the costs are drawn in mirrored pairs. */
export const RUNS_IN_ROUND = 8;

/** With `random`, each request arrives up to half a step earlier or later, as in another run of the same traffic. */
export function runOf(model: Model, set: Settings, costs = model.costs[0] as Costs, random?: () => number): Simulated {
  const { current, placed } = model;
  const { replicas = 1, routing = 'round-robin', traffic = 1 } = { ...current, ...set };
  // A router that looks at the load would choose otherwise once anything has changed.
  const rerouted = Object.keys(set).length > 0 && routing !== 'round-robin';
  const asRecorded =
    placed && replicas === current.replicas && !rerouted && (set.routing ?? current.routing) === current.routing;
  const limits = withSettings(model.limits, set);
  const deployment = {
    limits,
    costs,
    replicas,
    routing: asRecorded ? undefined : routing,
    tenantCap: tenantCapOf(set),
  };
  let latest = -Infinity;
  return simulateWith(model.calls, deployment, ({ at }) => {
    latest = Math.max(latest, at / traffic + (random ? (random() - 0.5) * costs.step : 0));
    return latest;
  });
}

/**
 * One run for each of the model's costs, in rounds, until the median of the runs has settled. One round mostly does. But
 * where prefixes outgrow the KV cache, a millisecond decides which replica a request goes to or which prefix is evicted,
 * and all that follows is different. `seen` is a run of the present, against which the steps' sizes are held.
 */
export function runsOf(model: Model, set: Settings, seen?: Simulated): Simulated[] {
  const best = runOf(model, set);
  const random = xorshift();
  const factorFor = (size: keyof Simulated['stepSize'], deviate = 0): number => {
    const doublings = Math.abs(Math.log2(best.stepSize[size] / (seen ?? best).stepSize[size])) || 0;
    return Math.exp(deviate * ERROR_FOR_EACH_DOUBLING * doublings);
  };
  const [runs, figures] = [[best], [figuresOf(model, best)]];
  for (const [index, [ofDecodes, ofPrefills]] of mirroredNormals(model.costs.length - 1, 2).entries()) {
    if (index > 0 && index % RUNS_IN_ROUND === 0 && errorOfMedian(figures) < MAX_ERROR_OF_MEDIAN) break;
    const costs = model.costs[index + 1] as Costs;
    const bent = {
      step: costs.step * factorFor('sequences', ofDecodes),
      perToken: costs.perToken * factorFor('prefillTokens', ofPrefills),
    };
    const run = runOf(model, set, { ...costs, ...bent }, random);
    runs.push(run);
    figures.push(figuresOf(model, run));
  }
  return runs;
}

/** The standard error, as a share, of the least certain figure. That of a median is √(π/2) times that of a mean. */
function errorOfMedian(all: readonly Figures[]): number {
  const middle = middleOf(all);
  const squares = all.map((figures) => factorsBetween(middle, figures).map((factor) => Math.log(factor) ** 2));
  const totals = (squares[0] ?? []).map((_, figure) => sum(squares.map((each) => each[figure] ?? 0)));
  return Math.sqrt((Math.PI / 2) * Math.max(0, ...totals)) / all.length;
}

export const figuresOf = (model: Model, run: Simulated): Figures => simulatedFigures(model, run, model.counted);
