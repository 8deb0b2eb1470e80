import type { RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { PageData } from '../page-data.ts';
import { useChoice } from './address.ts';
import { Board } from './board.tsx';
import { Figures, Filters } from './header.tsx';
import { useTheme } from './hooks.ts';
import { useLive } from './live.ts';
import { clock } from './model/format.ts';
import { byStart, findByKey } from './model/rows.ts';
import { waitRangeOf } from './model/scales.ts';
import { Banners } from './panels/banners.tsx';
import { Empty } from './panels/empty.tsx';
import { Links } from './panels/links.tsx';
import { WaitingNow } from './panels/now.tsx';
import { useView } from './view.ts';

const STATES = { loading: 'Loading', live: 'Live', paused: 'Paused', lost: 'Not connected', locked: 'Needs a token' };

export function App(data: PageData): JSX.Element {
  const { title, rows, before, readMs } = data;
  const live = useLive(!rows);
  const [theme, switchTheme] = useTheme();
  const [chosen, choose] = useChoice();
  const [paused, setPaused] = useState<readonly RequestRow[]>();
  const file = useMemo(() => ({ after: rows?.toSorted(byStart), before: before?.toSorted(byStart) }), [rows, before]);
  const side = useMemo(() => {
    if (!before || !rows) return undefined;
    // An address may name a request and no side.
    return chosen.side ?? (findByKey(before, chosen.request) && !findByKey(rows, chosen.request) ? 'before' : 'after');
  }, [chosen.side, chosen.request]);
  const choice = { ...chosen, side };

  const all = file[side ?? 'after'] ?? paused ?? live.rows;
  const view = useView(all, choice, data);
  // Both sides of a diff are drawn to one scale.
  const both = useMemo(() => (before && rows ? [...before, ...rows] : undefined), [before, rows]);
  const range = useMemo(() => waitRangeOf(both ?? view.frame.rows), [both ?? view.frame.rows]);
  const show = (next: typeof side): void => {
    if (next !== side) choose({ side: next, request: undefined, selection: undefined, zoom: undefined });
  };

  const now = rows ? undefined : (
    <>
      <WaitingNow now={live.now} />
      <Links findings={live.now?.findings} />
    </>
  );
  const state = paused && live.state === 'live' ? 'paused' : live.state;
  return (
    <>
      <header class="top">
        <h1>
          <svg viewBox="0 0 16 16" aria-hidden="true">
            <path d="M0 1h7v4H0zM4 6h8v4H4zM10 11h6v4h-6z" />
          </svg>
          tokenwait
        </h1>
        {rows ? <span class="title clip">{title}</span> : <span class={`state ${state}`}>{STATES[state]}</span>}
        <div class="controls">
          {before &&
            (['before', 'after'] as const).map((each) => (
              <button type="button" key={each} aria-pressed={each === side} onClick={() => show(each)}>
                {each === 'before' ? 'Before' : 'After'}
              </button>
            ))}
          <Filters all={both ?? all} choice={choice} isLive={!rows} onChoose={choose} />
          {!rows && (
            <button type="button" onClick={() => setPaused(paused ? undefined : live.rows)}>
              {paused ? 'Resume' : 'Pause'}
            </button>
          )}
          {readMs && (
            <button type="button" onClick={() => location.reload()}>
              Read again <span class="soft">last at {clock(readMs)}</span>
            </button>
          )}
          <button type="button" onClick={switchTheme}>
            {theme === 'dark' ? 'Light' : 'Dark'}
          </button>
        </div>
      </header>
      <main>
        <Banners data={data} live={live} rows={rows ? all : live.rows} />
        {(both ?? all).length === 0 ? (
          <>
            <Empty state={rows ? 'file' : live.state} />
            {now}
          </>
        ) : (
          <>
            <Figures summary={view.scope.analysis} live={live} isSelection={choice.selection !== undefined} />
            <Board
              {...{ data, all, view, range, theme, choice, now }}
              restarts={live.startsMs.filter((ms) => ms > (all[0]?.startMs ?? ms))}
              sides={file.before && file.after && { before: file.before, after: file.after }}
              onChoose={(change, replace) => choose({ side, ...change }, replace)}
            />
          </>
        )}
      </main>
    </>
  );
}
