// Tries changes on the simulator, and ranks the few that bring the most requests within both targets.
import { largest, quantile, sum } from '../numbers.ts';
import { ROUTINGS } from '../simulator/routing.ts';
import { groupBy } from '../summary/weighted.ts';
import { type Figures, MAX_HEADROOM, MAX_SLOW_SHARE } from './figures.ts';
import { blindSpotOf, doubtedRuns, type Prediction, predictionOf, problemWith } from './predict.ts';
import type { Model, Present } from './present.ts';
import { figuresOf, runOf, runsOf } from './runs.ts';
import { flagsOf, MAX_REPLICAS, type Settings } from './settings.ts';
import { costWords } from './words.ts';

export interface Option extends Prediction {
  set: Settings;
  /** The part of it that is flags of `vllm serve`, to paste. */
  flags: string;
  /** It needs no more GPUs, and no more of their memory. */
  free: boolean;
  /** How many more requests meet both targets. */
  gained: number;
  /** What it takes, and who pays, in a sentence. */
  cost: string;
  /** Settings that the recording does not show, and that could undo the gain. */
  missing: (keyof Settings)[];
}

/** An option must help this share of the requests that miss a target, and this many: less is not worth a restart. */
const MIN_GAIN_SHARE = 0.1;
const MIN_GAINED_REQUESTS = 2;
/** Of two changes that gain about as much, the smaller is taken. It leaves less of what was seen behind. */
const ABOUT_AS_MUCH = 0.9;
const MAX_FREE_OPTIONS = 3;
/** Powers of two, as people set them. In each list that is tried, the smallest change comes first. */
const TOKEN_BUDGETS = [256, 512, 1024, 2048, 4096, 8192, 16_384];
const THRESHOLDS = [0, 4096, 2048, 1024, 512, 256, 128];
const SLOT_FACTORS = [2, 4, 8, 0.5];
const TENANT_CAPS = [64, 32, 16, 8, 4, 2];
const REPLICA_FACTORS = [1.1, 1.25, 1.5, 2, 3, 4];
const KV_FACTORS = [1.5, 2, 4];
/** These find the headroom to within about 2%. */
const HEADROOM_BISECTIONS = 5;

/** Best first, and free changes before those that need hardware. `onProgress` gets the number of changes tried. */
export function searchOptions(present: Present, onProgress?: (tried: number) => void): Option[] {
  const { model, baseline } = present;
  if (!model || !baseline || present.refusal) return [];
  const requests = model.counted.length;
  const leastGain = Math.max(MIN_GAINED_REQUESTS / requests, MIN_GAIN_SHARE * (1 - baseline.goodput)) - 1e-9;
  if (1 - baseline.goodput < leastGain) return [];
  // A change that speeds decoding by making first tokens wait is no remedy for slow first tokens.
  const mustCutSlow = baseline.slow >= leastGain;
  const gainOver = (before: Figures, { goodput, slow }: Figures): number =>
    (mustCutSlow ? slow < before.slow : slow <= before.slow) ? goodput - before.goodput : 0;

  const gains = new Map<string, number>();
  const gainOf = (set: Settings): number => {
    const key = JSON.stringify(Object.entries(set).sort());
    if (!gains.has(key)) {
      const possible = !problemWith(model, set) && !blindSpotOf(model, set);
      gains.set(key, possible ? gainOver(baseline, figuresOf(model, runOf(model, set))) : 0);
      onProgress?.(gains.size);
    }
    return gains.get(key) as number;
  };
  const bestOf = (sets: Settings[]): Settings[] => {
    const most = Math.max(...sets.map(gainOf));
    return sets.filter((set) => most >= leastGain && gainOf(set) >= ABOUT_AS_MUCH * most).slice(0, 1);
  };
  const kinds = freeChangesOf(model);
  /** Adds one free change of another kind, if that helps enough to be worth it. */
  const improved = (set: Settings): Settings => {
    const others = kinds.filter(([first = {}]) => Object.keys(first).every((name) => !(name in set)));
    const [both] = bestOf(others.flat().map((other) => ({ ...set, ...other })));
    return both && gainOf(both) >= gainOf(set) + leastGain ? both : set;
  };
  const optionOf = (set: Settings, free: boolean): Option[] => {
    const runs = runsOf(model, set, model.runs[0]);
    const doubted = doubtedRuns(model, set);
    const paired = model.runs
      .slice(0, runs.length)
      .map((before, index) => gainOver(figuresOf(model, before), figuresOf(model, runs[index] ?? before)));
    // The best of many tries may be the luckiest, so it must help in most runs.
    if ((quantile(paired, 0.25) ?? 0) < leastGain / 2) return [];
    const undoing = doubted.filter(({ figures }) => gainOver(baseline, figures) < leastGain / 2);
    const missing = [...new Set(undoing.map(({ name }) => name))];
    const prediction = predictionOf(present, set, runs, doubted);
    const gained = Math.round(requests * gainOver(baseline, prediction.predicted));
    const cost = costWords(model.current, set, prediction.groups, missing);
    return gained < requests * leastGain
      ? []
      : [{ set, flags: flagsOf(set), free, gained, cost, missing, ...prediction }];
  };
  const ranked = (sets: Settings[], free: boolean): Option[] =>
    [...new Set(sets)]
      .flatMap((set) => optionOf(set, free))
      .sort((a, b) => a.missing.length - b.missing.length || b.gained - a.gained);

  const singles = kinds.flatMap(bestOf).sort((a, b) => gainOf(b) - gainOf(a));
  const free = ranked([...singles, ...singles.slice(0, 1).map(improved)], true).slice(0, MAX_FREE_OPTIONS);
  const hardware = ranked(hardwareChangesOf(model).flatMap(bestOf).map(improved), false);
  const surelyFree = free[0]?.missing.length === 0 ? free[0].gained : 0;
  return [...free, ...hardware.filter(({ gained }) => gained >= surelyFree + requests * leastGain)];
}

/** One list for each kind of change. */
function freeChangesOf({ limits, calls, current }: Model): Settings[][] {
  const { slots, tokenBudget, prefillThreshold } = limits;
  const nearest = (a: number, b: number): number =>
    Math.abs(Math.log(a / tokenBudget)) - Math.abs(Math.log(b / tokenBudget));
  const tenants = [...groupBy(calls, (call) => call.tenant)];
  const tokensOf = (own: typeof calls): number => sum(own.map((call) => call.promptTokens + call.outputTokens));
  const byTokens = largest(tenants.map(([tenant, own]) => [tenant, tokensOf(own)]));
  const byOutput = largest(tenants.map(([tenant, own]) => [tenant, sum(own.map((call) => call.outputTokens))]));
  const heavy = new Set([byTokens, byOutput].flatMap(([first]) => (first && first[1] > 0 ? [first[0]] : [])));
  const replicas = current.replicas ?? 1;
  return [
    SLOT_FACTORS.map((factor) => ({ 'max-num-seqs': Math.ceil(slots * factor) })).filter(() => current['max-num-seqs']),
    TOKEN_BUDGETS.filter((tokens) => tokens !== tokenBudget)
      .sort(nearest)
      .map((tokens) => ({ 'max-num-batched-tokens': tokens })),
    THRESHOLDS.filter((tokens) => tokens !== prefillThreshold && tokens < tokenBudget).map((tokens) => ({
      'long-prefill-token-threshold': tokens,
    })),
    ROUTINGS.filter((routing) => replicas > 1 && routing !== current.routing).map((routing) => ({ routing })),
    [...heavy].flatMap((tenant) => TENANT_CAPS.map((cap) => ({ 'tenant-concurrency': `${tenant}:${cap * replicas}` }))),
  ];
}

function hardwareChangesOf({ current: { replicas = 1, 'kv-cache-tokens': kvTokens } }: Model): Settings[][] {
  const counts = new Set(REPLICA_FACTORS.map((factor) => Math.min(MAX_REPLICAS, Math.ceil(replicas * factor))));
  return [
    kvTokens ? KV_FACTORS.map((factor) => ({ 'kv-cache-tokens': Math.round(kvTokens * factor) })) : [],
    [...counts].map((count) => ({ replicas: count })),
  ];
}

/**
 * The factor by which traffic can grow before over 1% of the requests miss their TTFT target. Under 1, it must shrink by
 * that much, and at 0 no shrinking would do. Each setting in doubt is taken at its lowest.
 */
export function headroomOf({ model, measured, refusal }: Present): number | undefined {
  if (!model || refusal || blindSpotOf(model, { traffic: 2 })) return undefined;
  const lowest = (name: 'max-num-seqs' | 'kv-cache-tokens'): Settings =>
    model.doubts[name]?.[0] ? { [name]: model.doubts[name][0] } : {};
  const cautious = { ...lowest('max-num-seqs'), ...lowest('kv-cache-tokens') };
  // Whether today's traffic meets the target was measured, and no simulation overrules that.
  const holds = (traffic: number): boolean =>
    (traffic === 1 ? measured : figuresOf(model, runOf(model, { ...cautious, traffic }))).slow <= MAX_SLOW_SHARE;
  let low = 1;
  if (holds(1)) while (low < MAX_HEADROOM && holds(2 * low)) low *= 2;
  else for (low /= 2; !holds(low); low /= 2) if (low <= 1 / MAX_HEADROOM) return 0;
  if (low === MAX_HEADROOM) return low;
  for (let round = 1; round <= HEADROOM_BISECTIONS; round++)
    if (holds(low * 2 ** (0.5 ** round))) low *= 2 ** (0.5 ** round);
  return Math.floor(low * 100) / 100;
}
