// What one change would do, how sure that is, and who gains and who pays.
import { median, quantile } from '../numbers.ts';
import type { Simulated } from '../simulator/simulate.ts';
import { keyValue } from '../summary/groups.ts';
import { groupBy } from '../summary/weighted.ts';
import { keysIn, lacksFingerprints } from './caveats.ts';
import { combine, type Figures, factorsBetween, middleOf, simulatedFigures } from './figures.ts';
import type { Model, Present } from './present.ts';
import { figuresOf, runOf, runsOf } from './runs.ts';
import { refusalOf, SettingError, type Settings, tenantCapOf } from './settings.ts';
import type { RecordedCall } from './traffic.ts';

export interface GroupChange {
  by: 'prompt-length' | 'tenant';
  name: string;
  requests: number;
  baseline: Figures;
  predicted: Figures;
}

export interface Prediction {
  predicted: Figures;
  /** Meant to hold the truth nine times in ten. */
  range: { low: Figures; high: Figures };
  groups: GroupChange[];
}

/** Why there is no prediction, and the settings that would allow one if they were stated. */
export interface Refusal {
  refusal: string;
  missing?: (keyof Settings)[];
}

/** The share of the runs that a range spans, before its margin. */
const RUNS_IN_RANGE = 0.9;
/** The least by which a range reaches past its runs, as a factor and as a share: two real runs differ by about half of it. */
const MIN_MARGIN_FACTOR = 1.1;
const MIN_MARGIN_SHARE = 0.02;
/** A setting in doubt matters if its other values would move a percentile by more than this factor. */
const MAX_DOUBT_FACTOR = 1.3;
/** The largest of each kind. More would not fit on a screen. */
const MAX_GROUPS = 8;

/** Throws a `SettingError` for a change that vLLM would refuse, or that names nothing in the recording. */
export function predict(present: Present, set: Settings): Prediction | Refusal {
  const { model } = present;
  if (set['max-model-len'])
    throw new SettingError('A change of max-model-len is not simulated. It goes with --current.');
  const problem = model && problemWith(model, set);
  if (problem) throw new SettingError(problem);
  const refusal = present.refusal ?? (model && blindSpotOf(model, set));
  if (refusal || !model) return { refusal: refusal ?? '' };
  const runs = runsOf(model, set, model.runs[0]);
  const best = figuresOf(model, runs[0] as Simulated);
  const doubted = doubtedRuns(model, set);
  const missing = doubted.filter(({ figures }) => Math.max(...factorsBetween(best, figures)) > MAX_DOUBT_FACTOR);
  if (missing.length === 0) return predictionOf(present, set, runs, doubted);
  const names = [...new Set(missing.map(({ name }) => name))];
  const flags = names.map((name) => `--current ${name}=VALUE`).join(' ');
  return { refusal: `The answer depends on what the recording does not show. State it: ${flags}`, missing: names };
}

export function problemWith({ current, calls, leastKvTokens }: Model, set: Settings): string | undefined {
  const tenant = tenantCapOf(set)?.tenant;
  if (tenant !== undefined && !calls.some((call) => call.tenant === tenant))
    return `No request has the tenant ${JSON.stringify(tenant)}.`;
  return refusalOf({ ...current, ...set }, leastKvTokens);
}

/** Why the recording cannot show what this change does. */
export function blindSpotOf({ calls }: Model, set: Settings): string | undefined {
  if ((set.traffic ?? 1) !== 1 && calls.filter((call) => call.follows).length > calls.length / 2)
    return 'These clients wait for each answer, so their rate is not theirs to raise. Record a run with more clients.';
  if (set.routing !== 'prefix') return undefined;
  const rows = calls.map(({ row }) => row);
  if (lacksFingerprints(rows)) return 'Routing by prefix needs spans with fingerprints, and these have none.';
  return keysIn(rows) > 1 ? 'Routing by prefix needs the same TOKENWAIT_FLEET_KEY on every proxy.' : undefined;
}

/** The change once more, for each other value that a setting in doubt could have. */
export function doubtedRuns(model: Model, set: Settings): { name: keyof Settings; figures: Figures }[] {
  return (Object.keys(model.doubts) as (keyof Model['doubts'])[])
    .filter((name) => set[name] === undefined && (name !== 'routing' || set.replicas !== undefined))
    .flatMap((name) =>
      (model.doubts[name] ?? []).map((value) => ({
        name,
        figures: figuresOf(model, runOf(model, { ...set, [name]: value })),
      })),
    );
}

export function predictionOf(
  present: Present,
  set: Settings,
  runs: Simulated[],
  doubted: { figures: Figures }[],
): Prediction {
  const { measured, baseline = measured } = present;
  const model = present.model as Required<Present>['model'];
  const all = runs.map((run) => figuresOf(model, run));
  const predicted = middleOf(all);
  // Where the present was missed, so may the change be.
  const missed = median(factorsBetween(measured, baseline)) ?? 1;
  const bound = (pick: (...values: number[]) => number, sign: number): Figures => {
    const edge = combine(all, (values) => quantile(values, 0.5 + (sign * RUNS_IN_RANGE) / 2) as number);
    const figures = combine(
      [measured, baseline, edge, ...doubted.map((each) => each.figures)],
      ([was = 1, is = 1, ...values], seconds) =>
        seconds
          ? pick(...values) * Math.max(MIN_MARGIN_FACTOR, missed, was / is, is / was) ** sign
          : pick(...values) + sign * Math.max(MIN_MARGIN_SHARE, Math.abs(was - is)),
    );
    return { ...figures, ttft: { ...figures.ttft, atLeast: predicted.ttft.atLeast } };
  };
  const rowAt = (index = 0) => (model.calls[index] as RecordedCall).row;
  const capped = tenantCapOf(set)?.tenant;
  const groups = (['prompt-length', 'tenant'] as const).flatMap((by) => {
    // The shortest prompts come first, and the busiest tenants. A capped tenant pays most, however few its requests.
    const placeOf = ([name, indexes]: [string, number[]]): number =>
      by === 'tenant' ? -(name === capped ? Infinity : indexes.length) : (rowAt(indexes[0]).inputTokens ?? 0);
    const ordered = [...groupBy(model.counted, (index) => keyValue(rowAt(index), by))];
    ordered.sort((a, b) => placeOf(a) - placeOf(b));
    return ordered.slice(0, MAX_GROUPS).map(([name, indexes]) => {
      const of = (each: Simulated[]): Figures => middleOf(each.map((run) => simulatedFigures(model, run, indexes)));
      return { by, name, requests: indexes.length, baseline: of(model.runs), predicted: of(runs) };
    });
  });
  return { predicted, range: { low: bound(Math.min, -1), high: bound(Math.max, 1) }, groups };
}
