import { keyOf, type RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useEffect, useMemo } from 'preact/hooks';
import type { PageData } from '../page-data.ts';
import type { Choice, Choose } from './address.ts';
import { Chart } from './chart/chart.tsx';
import { Legend } from './chart/legend.tsx';
import { type Theme, usePanelFocus } from './hooks.ts';
import { labelOf } from './model/causes.ts';
import { clock, joined, promptText, ttftText } from './model/format.ts';
import { findByKey, isSame } from './model/rows.ts';
import type { WaitRange } from './model/scales.ts';
import { Coverage } from './panels/banners.tsx';
import { SelectionDiff, type Sides, SidesDiff } from './panels/diff-panel.tsx';
import { Goodput } from './panels/goodput.tsx';
import { Fleet, Tenants } from './panels/groups.tsx';
import { Neighbours } from './panels/neighbours.tsx';
import { Overview } from './panels/overview.tsx';
import { RequestList } from './panels/request-list.tsx';
import { RequestPanel } from './panels/request-panel.tsx';
import type { View } from './view.ts';
import { useAdvice } from './whatif/advice.ts';
import { WhatIf } from './whatif/whatif-panel.tsx';

interface Props {
  data: PageData;
  all: readonly RequestRow[];
  view: View;
  range: WaitRange;
  theme: Theme;
  choice: Choice;
  restarts: number[];
  sides?: Sides;
  /** Only on the live page. */
  now?: JSX.Element;
  onChoose: Choose;
}

/** The chart, with the answer to what is picked beside it and the lists below. */
export function Board(props: Props): JSX.Element {
  const { data, all, view, choice, sides, now, onChoose } = props;
  const { frame, scope } = view;
  const { request, selection, zoom } = choice;
  const picked = useMemo(() => findByKey(all, request), [all, request]);
  const blocker = useMemo(() => picked?.blocker && all.find((row) => isSame(row, picked.blocker)), [all, picked]);
  const advice = useAdvice(view, data);
  const { panel, chart, enter, reveal } = usePanelFocus(Boolean(request || selection), [request, selection, zoom]);

  const open = (row: RequestRow, more?: Choice): void => {
    enter();
    onChoose({ request: keyOf(row), ...more });
  };
  const stepBack = (): void => onChoose({ [request ? 'request' : selection ? 'selection' : 'zoom']: undefined });
  useEffect(() => {
    document.onkeydown = ({ key, target }) => {
      if (key === 'Escape' && !(target instanceof HTMLInputElement)) stepBack();
    };
  });

  const overview = <Overview analysis={scope.analysis} advice={advice} all={all} onPick={open} />;
  return (
    <div class="board">
      <section class="card plot" aria-label="Chart">
        <header>
          <h2>Time to first token</h2>
          <Legend
            rows={frame.ofAnyCause}
            throttled={frame.lanes.some((lane) => lane.throttled?.some(Boolean))}
            only={choice.cause}
            onOnly={(cause) => onChoose({ cause })}
          />
        </header>
        {frame.plotted.length === 0 && (
          <p class="callout">
            {frame.rows.length === 0
              ? 'No request matches what is chosen. Widen the filters or the time.'
              : 'None of these requests has a TTFT. That takes a stream, or --enable-per-request-metrics on vLLM.'}
          </p>
        )}
        <Chart
          {...{ picked, blocker, selection }}
          box={chart}
          rows={frame.plotted}
          lanes={frame.lanes}
          window={frame.window}
          range={props.range}
          restarts={props.restarts}
          theme={props.theme}
          onPick={(row, replace) => onChoose({ request: row && keyOf(row) }, replace)}
          onSelection={(next, replace) => onChoose({ selection: next, request: undefined }, replace)}
          onPointed={reveal}
        />
        <p class="note" id="keys">
          Click a mark, or drag to select a time range.{' '}
          <span class="keys">
            Keys: <kbd>←</kbd> <kbd>→</kbd> requests, <kbd>↑</kbd> <kbd>↓</kbd> slow ones, <kbd>Shift</kbd> <kbd>←</kbd>{' '}
            <kbd>→</kbd> a selection, <kbd>Esc</kbd> back.
          </span>
        </p>
        <p class="unseen" role="status">
          {picked && joined(ttftText(picked), labelOf(picked), promptText(picked), clock(picked.startMs))}
          {!picked && selection && `From ${clock(selection.from)} to ${clock(selection.to)}`}
        </p>
      </section>
      <div class="side">
        <aside class="card answer" aria-label="Answer" ref={panel} tabIndex={-1}>
          {request && !picked && <p class="callout missing">The request that this address names is not among these.</p>}
          {picked ? (
            <RequestPanel row={picked} all={all} traceUrl={data.traceUrl} isLive={now !== undefined} onPick={open} />
          ) : selection ? (
            <SelectionDiff
              view={view}
              selection={selection}
              onZoom={() => onChoose({ zoom: selection, selection: undefined })}
            >
              {overview}
            </SelectionDiff>
          ) : sides && !zoom ? (
            <SidesDiff sides={sides} choice={choice} onPick={(row) => open(row, { side: 'after' })} />
          ) : (
            overview
          )}
          {(request || selection) && (
            <button type="button" class="close" aria-label="Close" onClick={stepBack}>
              ×
            </button>
          )}
        </aside>
        {now}
        <Goodput analysis={scope.analysis} />
      </div>
      <div class="below">
        {picked && <Neighbours key={picked.spanId} picked={picked} all={all} onPick={open} />}
        <Fleet scope={scope} chosen={choice.replica} onChoose={(replica) => onChoose({ replica })} />
        <WhatIf key={view.key} scope={scope} isSelection={selection !== undefined} data={data} />
        <Tenants scope={scope} chosen={choice.tenant} onChoose={(tenant) => onChoose({ tenant })} />
        <RequestList
          rows={scope.rows}
          title={selection ? 'Slowest in this time range' : 'Slowest requests'}
          picked={picked}
          onPick={open}
        />
        <Coverage coverage={data.coverage} />
      </div>
    </div>
  );
}
