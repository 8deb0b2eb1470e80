import type { RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo, useRef } from 'preact/hooks';
import { Chart } from './chart/chart.tsx';
import { Legend } from './chart/legend.tsx';
import type { Theme } from './hooks.ts';
import { labelOf } from './model/causes.ts';
import { clock, joined, promptText, ttftText } from './model/format.ts';
import { isIn, isSame, type TimeRange } from './model/rows.ts';
import type { WaitRange } from './model/scales.ts';
import { SelectionDiff, type Sides, SidesDiff } from './panels/diff-panel.tsx';
import { Fleet } from './panels/fleet.tsx';
import { Neighbours } from './panels/neighbours.tsx';
import { Overview } from './panels/overview.tsx';
import { RequestList } from './panels/request-list.tsx';
import { RequestPanel } from './panels/request-panel.tsx';
import type { Choice, View } from './view.ts';

interface Props {
  all: readonly RequestRow[];
  view: View;
  range: WaitRange;
  theme: Theme;
  choice: Choice;
  picked?: RequestRow;
  /** The address names a request that is not here. */
  isMissing: boolean;
  selection?: TimeRange;
  sides?: Sides;
  traceUrl?: string;
  /** Only on the live page. */
  now?: JSX.Element;
  onPick(row?: RequestRow, replace?: boolean): void;
  onPickAfter(row: RequestRow): void;
  onSelection(selection?: TimeRange): void;
  onChoose(change: Partial<Choice>): void;
  onClose(): void;
}

/** The chart, with the answer to what is picked beside it and the lists below. */
export function Board(props: Props): JSX.Element {
  const { all, view, choice, picked, selection, sides, now, onPick, onSelection, onChoose } = props;
  const blocker = useMemo(() => picked?.blocker && all.find((row) => isSame(row, picked.blocker)), [all, picked]);
  const listed = useMemo(
    () => (selection ? view.listed.filter((row) => isIn(selection, row)) : view.listed),
    [view.listed, selection],
  );
  const panel = useRef<HTMLElement>(null);
  // The button that was pressed may vanish, and in a narrow window the answer may be out of sight.
  const open = (row: RequestRow, pick: (row: RequestRow) => void = onPick): void => {
    pick(row);
    panel.current?.focus();
  };
  const chooseSelection = (next: TimeRange): void => {
    onPick(undefined, true);
    onSelection(next);
  };
  const zoomIn = (): void => {
    onChoose({ zoom: selection });
    onSelection(undefined);
  };

  return (
    <div class="board">
      <section class="card plot" aria-label="Chart">
        <header>
          <h2>Time to first token</h2>
          <Legend
            rows={view.rows}
            throttled={view.lanes.some((lane) => lane.throttled?.some(Boolean))}
            only={choice.only}
            onOnly={(only) => onChoose({ only })}
          />
        </header>
        {view.plotted.length === 0 && (
          <p class="callout">
            {view.listed.length === 0
              ? 'No request matches what is chosen. Widen the filters or the time.'
              : 'None of these requests has a TTFT. That takes a stream, or --enable-per-request-metrics on vLLM.'}
          </p>
        )}
        <Chart
          {...{ picked, blocker, selection, onPick }}
          rows={view.plotted}
          lanes={view.lanes}
          window={view.window}
          range={props.range}
          theme={props.theme}
          onSelection={chooseSelection}
        />
        <p class="note" id="keys">
          Click a mark, or drag to diff a time range. Keys: <kbd>←</kbd> <kbd>→</kbd> requests, <kbd>↑</kbd>{' '}
          <kbd>↓</kbd> slow ones, <kbd>Shift</kbd> <kbd>←</kbd> <kbd>→</kbd> a selection, <kbd>Esc</kbd> back.
        </p>
        <p class="unseen" role="status">
          {picked && joined(ttftText(picked), labelOf(picked), promptText(picked), clock(picked.startMs))}
          {!picked && selection && `From ${clock(selection.from)} to ${clock(selection.to)}`}
        </p>
      </section>
      <div class="side">
        <aside class="card answer" aria-label="Answer" ref={panel} tabIndex={-1}>
          {picked ? (
            <RequestPanel row={picked} all={all} traceUrl={props.traceUrl} isLive={now !== undefined} onPick={open} />
          ) : selection ? (
            <SelectionDiff rows={view.rows} all={all} selection={selection} onPick={open} onZoom={zoomIn} />
          ) : sides ? (
            <SidesDiff sides={sides} filter={choice.filter} onPick={(row) => open(row, props.onPickAfter)} />
          ) : (
            <>
              <Overview summary={view.summary} all={all} onPick={open} />
              <Fleet rows={view.rows} all={all} />
            </>
          )}
          {props.isMissing && <p class="callout">The request that this address names is not among these.</p>}
          {(picked || selection) && (
            <button type="button" class="close" aria-label="Close" onClick={props.onClose}>
              ×
            </button>
          )}
        </aside>
        {now}
      </div>
      <div class="below">
        {picked && <Neighbours key={picked.spanId} picked={picked} all={all} onPick={open} />}
        <RequestList
          rows={listed}
          title={selection ? 'Slowest in this time range' : 'Slowest requests'}
          picked={picked}
          onPick={open}
        />
      </div>
    </div>
  );
}
