import { keyOf, type RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { PageData } from '../page-data.ts';
import { Board } from './board.tsx';
import { Figures, Filters } from './header.tsx';
import { usePickedKey, useTheme } from './hooks.ts';
import { useLive } from './live.ts';
import { byStart, findByKey, type TimeRange } from './model/rows.ts';
import { waitRangeOf } from './model/scales.ts';
import { Empty } from './panels/empty.tsx';
import { Banners, WaitingNow } from './panels/now.tsx';
import { type Choice, useView } from './view.ts';

export function App({ title, rows, before, remedy, traceUrl }: PageData): JSX.Element {
  const live = useLive(!rows);
  const [theme, switchTheme] = useTheme();
  const [pickedKey, setPickedKey] = usePickedKey();
  const [choice, setChoice] = useState<Choice>({ filter: {} });
  const [selection, setSelection] = useState<TimeRange>();
  const [paused, setPaused] = useState<readonly RequestRow[]>();
  const file = useMemo(() => ({ after: rows?.toSorted(byStart), before: before?.toSorted(byStart) }), [rows, before]);
  const [side, setSide] = useState<keyof typeof file>(findByKey(before ?? [], pickedKey) ? 'before' : 'after');

  const all = file[side] ?? paused ?? live.rows;
  const view = useView(all, choice, remedy);
  // Both sides of a diff are drawn to one scale.
  const both = useMemo(() => (before && rows ? [...before, ...rows] : undefined), [before, rows]);
  const range = useMemo(() => waitRangeOf(both ?? view.rows), [both ?? view.rows]);
  const picked = useMemo(() => findByKey(all, pickedKey), [all, pickedKey]);
  const pick = (row?: RequestRow, replace?: boolean): void => setPickedKey(row ? keyOf(row) : '', replace);
  const choose = (change: Partial<Choice>): void => setChoice({ ...choice, ...change });
  const show = (next: typeof side): void => {
    if (next === side) return;
    setSide(next);
    setSelection(undefined);
    choose({ zoom: undefined });
    pick();
  };
  const stepBack = (): void => {
    if (picked) pick();
    else if (selection) setSelection(undefined);
    else choose({ zoom: undefined });
  };
  useEffect(() => {
    document.onkeydown = ({ key, target }) => {
      if (key === 'Escape' && !(target instanceof HTMLInputElement)) stepBack();
    };
  });

  const now = rows ? undefined : <WaitingNow now={live.now} />;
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
          <button type="button" onClick={switchTheme}>
            {theme === 'dark' ? 'Light' : 'Dark'}
          </button>
        </div>
      </header>
      <main>
        {!rows && <Banners live={live} />}
        {(both ?? all).length === 0 ? (
          <>
            <Empty state={rows ? 'file' : live.state} />
            {now}
          </>
        ) : (
          <>
            <Figures summary={view.summary} forgot={live.forgot} />
            <Board
              {...{ all, view, range, theme, choice, picked, selection, traceUrl, now }}
              sides={file.before && file.after && { before: file.before, after: file.after }}
              isMissing={/^[\da-f]+-[\da-f]+$/.test(pickedKey) && !picked}
              onPick={pick}
              onPickAfter={(row) => {
                show('after');
                pick(row);
              }}
              onSelection={setSelection}
              onChoose={choose}
              onClose={stepBack}
            />
          </>
        )}
      </main>
    </>
  );
}

const STATES = { loading: 'Loading', live: 'Live', paused: 'Paused', lost: 'Not connected' };
