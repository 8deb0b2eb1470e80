import { type RequestRow, type Summary, summarize } from '@tokenwait/core';
import { useMemo } from 'preact/hooks';
import { type Kind, kindOf } from './model/causes.ts';
import { type Lane, lanesOf } from './model/lanes.ts';
import { type Filter, filtered, isIn, type TimeRange, waitOf } from './model/rows.ts';
import { windowOf } from './model/scales.ts';

/** What the user has narrowed the page to. */
export interface Choice {
  filter: Filter;
  lastMs?: number;
  zoom?: TimeRange;
  /** Narrows the marks and the list, but no figure. */
  only?: Kind;
}

export interface View {
  window: TimeRange;
  rows: readonly RequestRow[];
  listed: readonly RequestRow[];
  plotted: readonly RequestRow[];
  lanes: Lane[];
  summary: Summary;
}

/** Each part is worked out again only when what it depends on changes. `all` is in order of start. */
export function useView(all: readonly RequestRow[], { filter, lastMs, zoom, only }: Choice, remedy?: string): View {
  const window = useMemo(() => zoom ?? windowOf(all, lastMs), [all, lastMs, zoom]);
  const matching = useMemo(() => filtered(all, filter), [all, filter]);
  const rows = useMemo(() => matching.filter((row) => isIn(window, row)), [matching, window]);
  const listed = useMemo(() => (only ? rows.filter((row) => kindOf(row) === only) : rows), [rows, only]);
  return {
    window,
    rows,
    listed,
    plotted: useMemo(() => listed.filter((row) => waitOf(row) !== undefined), [listed]),
    lanes: useMemo(() => lanesOf(matching, window), [matching, window]),
    summary: useMemo(
      () => ({ ...summarize(rows), ...(remedy && rows.length === all.length && { remedy }) }),
      [rows, all, remedy],
    ),
  };
}
