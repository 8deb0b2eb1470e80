// What the page shows of the requests, given what the user has chosen.
import {
  type Analysis,
  analyze,
  FILTERS,
  type FilterName,
  filtered,
  type RequestRow,
  type TimeRange,
} from '@tokenwait/core';
import { useMemo } from 'preact/hooks';
import type { PageData } from '../page-data.ts';
import { type Choice, hashOf } from './address.ts';
import { type Lane, lanesOf } from './model/lanes.ts';
import { isDrawn, isIn } from './model/rows.ts';
import { windowOf } from './model/scales.ts';

type Rows = readonly RequestRow[];

/** What the chart draws. */
export interface Frame {
  window: TimeRange;
  /** In the window, and past the filters. */
  rows: Rows;
  plotted: Rows;
  /** Likewise but of every cause, for the legend. */
  ofAnyCause: Rows;
  lanes: Lane[];
}

/** What the figures are of: the selected time range, or else the window. */
export interface Scope {
  rows: Rows;
  /** Those of every replica. */
  fleet: Rows;
  /** Those of every tenant and cause, which is the load that the engines had. */
  load: Rows;
  analysis: Analysis;
  /** The analysis is the one that the terminal printed, with its computed remedy. */
  isPrinted: boolean;
}

export interface View {
  frame: Frame;
  scope: Scope;
  /** Changes when the user chooses other requests, and not when new ones arrive. */
  key: string;
}

/** Those that pass the chosen filters, but for the `ignored` ones. */
export function passing(rows: Rows, choice: Choice, ...ignored: FilterName[]): Rows {
  const names = FILTERS.filter((name) => choice[name] && !ignored.includes(name));
  return filtered(rows, Object.fromEntries(names.map((name) => [name, [choice[name]]])));
}

function frameOf(all: Rows, choice: Choice): Frame {
  const window = choice.zoom ?? windowOf(all, choice.lastMs);
  const matching = passing(all, choice, 'cause');
  const ofAnyCause = matching.filter((row) => isIn(window, row));
  const rows = passing(ofAnyCause, { cause: choice.cause });
  return { window, rows, ofAnyCause, plotted: rows.filter(isDrawn), lanes: lanesOf(matching, window) };
}

export function scopeOf(all: Rows, choice: Choice, data: Pick<PageData, 'analysis' | 'isPartOfLoad'> = {}): Scope {
  const { zoom, lastMs, selection } = choice;
  const window = zoom ?? windowOf(all, lastMs);
  const inRange = all.filter((row) => isIn(window, row) && (!selection || isIn(selection, row)));
  const rows = passing(inRange, choice);
  const printed = rows.length === all.length ? data.analysis : undefined;
  const analysis = printed ?? analyze(rows, inRange);
  // The engines' busy time is unknown, so waste has no share of it.
  if (!printed && data.isPartOfLoad && analysis.waste)
    analysis.waste = { ...analysis.waste, engineShare: undefined, remedy: undefined };
  const [fleet, load] = [passing(inRange, choice, 'replica'), passing(inRange, choice, 'tenant', 'cause')];
  return { rows, fleet, load, analysis, isPrinted: printed !== undefined };
}

/** Each part is worked out again only when what it depends on changes. `all` is in order of start. */
export function useView(all: Rows, choice: Choice, data: PageData): View {
  const key = hashOf({ ...choice, request: undefined });
  const frameKey = hashOf({ ...choice, request: undefined, selection: undefined });
  return {
    key,
    frame: useMemo(() => frameOf(all, choice), [all, frameKey]),
    scope: useMemo(() => scopeOf(all, choice, data), [all, key]),
  };
}
