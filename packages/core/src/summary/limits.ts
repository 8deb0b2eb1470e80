// The limits that a user states for a run. They compare the figures as they are, with no allowance for noise.
import { formatSeconds } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { formatItl, precisePercent } from './format.ts';
import { failureShareOf, goodputOf } from './goodput.ts';
import { waitsOf } from './waits.ts';
import { ascending, rankOf, type Sample, samplesOf } from './weighted.ts';

type Rows = readonly RequestRow[];

export type Limit = (
  | { measure: 'ttft' | 'itl' | 'e2e' /** From 0 to 100. */; percentile: number }
  | { measure: 'errors' | 'goodput' }
) & {
  /** What `amount` is: the bound itself, or what is added to the earlier figure, or the share by which that may grow. */
  kind: 'absolute' | 'difference' | 'growth';
  /** Durations are seconds, and shares run from 0 to 1. */
  amount: number;
};

export interface LimitResult {
  /** As in `P95 TTFT`. */
  name: string;
  result: 'kept' | 'broken' | 'unknown';
  /** A floor for goodput, and a ceiling for all else. Absent where it rests on an earlier figure that is unknown. */
  bound?: number;
  before?: number;
  value?: number;
  text: string;
}

const MEASURES = {
  ttft: { name: 'TTFT', format: formatSeconds },
  itl: { name: 'ITL', format: formatItl },
  e2e: { name: 'end-to-end time', format: formatSeconds },
  errors: { name: 'The error rate', format: precisePercent },
  goodput: { name: 'Goodput', format: precisePercent },
};
/** A figure that equals its limit keeps it, whichever way floating point rounded either. */
const ROUNDING_TOLERANCE = 1e-9;

/** `before` is needed only for the limits that are relative. */
export function checkLimit(limit: Limit, rows: Rows, beforeRows: Rows = []): LimitResult {
  const { measure, kind, amount } = limit;
  const { format } = MEASURES[measure];
  const name = `${'percentile' in limit ? `P${limit.percentile} ` : ''}${MEASURES[measure].name}`;
  const [value, atWorst = value] = figureOf(limit, rows);
  const before = kind === 'absolute' ? undefined : figureOf(limit, beforeRows)[0];
  const bound =
    kind === 'absolute'
      ? amount
      : before === undefined
        ? undefined
        : before + amount * (kind === 'growth' ? before : 1);
  const figures = { name, bound, before, value };
  if (value === undefined || atWorst === undefined || bound === undefined) {
    const side = value === undefined ? '' : ' before';
    return { ...figures, result: 'unknown', text: `${name} is unknown${side}, so its limit cannot be checked.` };
  }

  const breaks = (figure: number): boolean =>
    (measure === 'goodput' ? bound - figure : figure - bound) > ROUNDING_TOLERANCE;
  const result = breaks(value) ? 'broken' : breaks(atWorst) ? 'unknown' : 'kept';
  const relation = {
    broken: measure === 'goodput' ? 'under' : 'over',
    unknown: 'or more, since clients left before a token, and so may be over',
    kept: 'within',
  }[result];
  const earlier = before === undefined ? '' : ` It was ${format(before)} before.`;
  const text = `${name} is ${format(value)}${result === 'unknown' ? '' : ','} ${relation} its limit of ${format(bound)}.${earlier}`;
  return { ...figures, result, text };
}

function figureOf(limit: Limit, rows: Rows): [value: number | undefined, atWorst?: number] {
  if (!('percentile' in limit)) return [limit.measure === 'errors' ? failureShareOf(rows) : goodputOf(rows).goodput];
  const at = (samples: Sample[]): number | undefined => rankOf(ascending(samples), limit.percentile / 100);
  if (limit.measure === 'itl') return [at(samplesOf(rows, (row) => row.itl))];
  if (limit.measure === 'e2e') return [at(samplesOf(rows, (row) => (row.outcome === 'ok' ? row.duration : undefined)))];
  const waits = waitsOf(rows);
  // A request that got no token might have waited for ever.
  return [
    at(waits),
    at(waits.map((wait) => (wait.row.ttft === undefined ? { ...wait, value: Number.MAX_VALUE } : wait))),
  ];
}
