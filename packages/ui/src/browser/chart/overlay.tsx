import type { RequestRow, TimeRange } from '@tokenwait/core';
import type { JSX } from 'preact';
import { Mark } from '../mark.tsx';
import { kindOf, labelOf } from '../model/causes.ts';
import { clock, joined, promptText, ttftText } from '../model/format.ts';
import { type Lane, valueAt } from '../model/lanes.ts';
import { isDrawn, isIn } from '../model/rows.ts';
import { clamp, shareOf } from '../model/scales.ts';
import { LANE, type Layout, PLOT } from './layout.ts';

// What follows the pointer and the keys lies over the canvas, so that the canvas need not be drawn again.

export function Ring({ layout, row, as }: { layout: Layout; row?: RequestRow; as: string }): JSX.Element | null {
  if (!row || !isDrawn(row) || !isIn(layout.window, row)) return null;
  return <div class={`ring ${as}`} style={{ left: `${layout.x(row.startMs)}px`, top: `${layout.yOf(row)}px` }} />;
}

export function Band({ layout, selection }: { layout: Layout; selection: TimeRange }): JSX.Element {
  const xOf = (ms: number): number => clamp(layout.x(ms), layout.left, layout.right);
  return (
    <div
      class={selection.from === selection.to ? 'cursor' : 'band'}
      style={{
        left: `${xOf(selection.from)}px`,
        width: `${xOf(selection.to) - xOf(selection.from)}px`,
        top: `${PLOT.top}px`,
      }}
    />
  );
}

export function Restart({ layout, ms }: { layout: Layout; ms: number }): JSX.Element | null {
  const share = shareOf(layout.window, ms);
  if (share < 0 || share > 1) return null;
  return (
    <div class="restart" style={{ left: `${layout.x(ms)}px`, top: `${PLOT.top}px` }}>
      <span class={share > 0.5 ? 'before' : ''}>proxy restarted</span>
    </div>
  );
}

export function Tip({ layout, row }: { layout: Layout; row: RequestRow }): JSX.Element {
  const x = layout.x(row.startMs);
  const side = x > layout.width / 2 ? { right: `${layout.width - x + 16}px` } : { left: `${x + 16}px` };
  return (
    <div class="tip" style={{ ...side, top: `${layout.yOf(row)}px` }}>
      <Mark kind={kindOf(row)} /> <b>{ttftText(row)}</b> {labelOf(row)}
      <div class="soft clip">{joined(clock(row.startMs), promptText(row), row.tenant)}</div>
    </div>
  );
}

/** Each lane's name, and its value at the moment `at`, or else its peak. */
export function LaneLabels({ layout, lanes, at }: { layout: Layout; lanes: Lane[]; at?: number }): JSX.Element {
  const share = at === undefined ? undefined : shareOf(layout.window, at);
  return (
    <>
      <div class="lane-head" style={{ top: `${LANE.top - 16}px` }}>
        {at === undefined ? 'peak' : 'then'}
      </div>
      {lanes.map(({ name, cells, peak, text, missing }, index) => {
        const value = share === undefined ? peak : valueAt(cells, share);
        return (
          <div class="lane" key={name} style={{ top: `${LANE.top + index * LANE.pitch}px` }}>
            <span>{name}</span>
            <span class="clip">{peak === undefined && <i>{missing}</i>}</span>
            <b>{value === undefined ? '–' : text(value)}</b>
          </div>
        );
      })}
    </>
  );
}
