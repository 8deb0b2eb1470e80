import {
  changeWords,
  fewerSlotsWords,
  flagsOf,
  gainWords,
  headroomWords,
  noOptionWords,
  plural,
  type RequestRow,
  type Settings,
  type TargetRules,
} from '@tokenwait/core';
import type { JSX } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { PageData } from '../../page-data.ts';
import { Flags, Prose } from '../panels/prose.tsx';
import type { Scope } from '../view.ts';
import { Comparison } from './comparison.tsx';
import { Controls } from './controls.tsx';
import { Simulator } from './simulator.ts';

type Rows = readonly RequestRow[];

/** It takes the requests as they are when asked, so that its figures stand still on a live page. */
export function WhatIf({
  scope,
  isSelection,
  data,
}: {
  scope: Scope;
  isSelection: boolean;
  data: PageData;
}): JSX.Element {
  const [taken, setTaken] = useState<Rows>();
  const { load, rows } = scope;
  return (
    <section class="card whatif" aria-label="What if">
      <header>
        <h2>
          What if <span class="soft">{taken ? `for ${plural(taken.length, 'request')}, as simulated` : ''}</span>
        </h2>
        {!data.isPartOfLoad && (
          <button
            type="button"
            class={taken ? '' : 'primary'}
            disabled={load.length === 0}
            onClick={() => setTaken(taken ? undefined : load)}
          >
            {taken ? 'Clear' : `Simulate ${isSelection ? 'this time range' : 'these requests'}`}
          </button>
        )}
      </header>
      {!taken && (
        <p class="soft">
          {data.isPartOfLoad
            ? 'This report has only part of the load that the engines had, so it cannot be simulated.'
            : "Replay them on a simulator of vLLM's scheduler, to rank the changes that would help, or to try your own."}
        </p>
      )}
      {taken && <Simulation rows={taken} targets={data.targets} />}
      {!data.isPartOfLoad && load.length > rows.length && (
        <p class="note">It takes every tenant and cause, since the engines ran them all.</p>
      )}
    </section>
  );
}

function Simulation({ rows, targets }: { rows: Rows; targets?: TargetRules }): JSX.Element {
  const [current, setCurrent] = useState<Settings>({});
  const [chosen, setChosen] = useState<Settings>();
  const [tried, setTried] = useState(0);
  // A new one for each statement of the present, which also ends a search that is under way.
  const simulator = useMemo(() => Object.assign(new Simulator(rows), { onProgress: setTried }), [rows, current]);
  useEffect(() => () => simulator.stop(), [simulator]);

  const fit = useAnswer(() => simulator.ask('present', current, targets), [simulator]);
  const present = fit.value;
  const canPredict = present !== undefined && !present.refusal;
  const search = useAnswer(() => canPredict && simulator.ask('search'), [present]);
  const { options, headroom } = search.value ?? {};
  const set = chosen ?? options?.[0]?.set ?? {};
  const change = changeWords(set);
  const option = options?.find((each) => changeWords(each.set) === change);
  const isOwn = canPredict && change !== '' && !option;
  const own = useAnswer(() => isOwn && simulator.ask('predict', set), [present, change, isOwn]);
  const answer = option ?? own.value;
  const refusal = present?.refusal ?? (answer && 'refusal' in answer ? answer.refusal : undefined);
  const problem = fit.error ?? search.error ?? own.error ?? refusal;
  const notes = [
    ...(isOwn ? fewerSlotsWords(present.current ?? {}, set) : []),
    ...(headroom === undefined ? [] : [headroomWords(headroom)]),
    ...(present?.notes ?? []),
  ];

  return (
    <>
      {!present && !problem && <p class="busy">Fitting the simulator to these requests…</p>}
      {canPredict && !options && !search.error && <p class="busy">Searching: {plural(tried, 'change')} tried…</p>}
      {present && options?.length === 0 && <p>{noOptionWords(present)}</p>}
      {options?.[0]?.free === false && <p>No flag helps. You need:</p>}
      <ol class="options" aria-label="Options">
        {present &&
          options?.map((each) => (
            <li key={changeWords(each.set)}>
              <button type="button" aria-pressed={each === option} onClick={() => setChosen(each.set)}>
                <b>
                  <Prose text={changeWords(each.set)} />
                </b>
                <span>{gainWords(present, each)}</span> <span class="soft">{each.cost}</span>
              </button>
            </li>
          ))}
      </ol>
      <div class="trial">
        <Controls learned={present?.current} current={current} set={set} onCurrent={setCurrent} onSet={setChosen} />
        <div>
          {problem && (
            <p class="callout" role="alert">
              <b>No prediction.</b> <Prose text={problem} />
              {problem.includes('--current') && ' Here, the column Now takes its place.'}
            </p>
          )}
          {isOwn && !answer && !problem && <p class="busy">Simulating {change}…</p>}
          {present && answer && 'predicted' in answer && (
            <>
              <Comparison measured={present.measured} prediction={answer} change={change} />
              <Flags flags={flagsOf(set)} />
            </>
          )}
        </div>
      </div>
      {notes.map((note) => (
        <p class="note" key={note}>
          {note}
        </p>
      ))}
    </>
  );
}

/** The answer to the latest question, and never to an earlier one. `ask` gives false where there is nothing to ask. */
function useAnswer<Value>(ask: () => Promise<Value> | false, inputs: unknown[]): { value?: Value; error?: string } {
  const [, redraw] = useState({});
  return useMemo(() => {
    const answer: { value?: Value; error?: string } = {};
    const settle = (result: typeof answer): void => redraw({ ...Object.assign(answer, result) });
    (ask() || undefined)?.then(
      (value) => settle({ value }),
      (error: Error) => settle({ error: error.message }),
    );
    return answer;
  }, inputs);
}
