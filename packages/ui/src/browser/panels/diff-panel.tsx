import { type Diff, diffRows, percentileWords, type RequestRow, type TimeRange } from '@tokenwait/core';
import type { ComponentChildren, JSX } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { Choice } from '../address.ts';
import { clock, count, signed } from '../model/format.ts';
import { isIn } from '../model/rows.ts';
import { passing, type View } from '../view.ts';
import { CauseBars } from './bars.tsx';
import { Blockers } from './overview.tsx';
import { Remedy } from './prose.tsx';

type Rows = readonly RequestRow[];

export interface Sides {
  before: Rows;
  after: Rows;
}

export function SidesDiff(props: { sides: Sides; choice: Choice; onPick(row: RequestRow): void }): JSX.Element {
  const { sides, choice, onPick } = props;
  const diff = useMemo(
    () => diffRows(passing(sides.before, choice), passing(sides.after, choice)),
    [choice.tenant, choice.model, choice.replica, choice.cause],
  );
  return (
    <>
      <h2>After, against before</h2>
      <DiffBody diff={diff} names={['Before', 'After']} />
      {diff.remedy && <h3>Remedy</h3>}
      {diff.remedy && <Remedy text={diff.remedy} />}
      <Blockers blockers={diff.blockers} all={sides.after} onPick={onPick} />
    </>
  );
}

interface SelectionProps {
  view: View;
  selection: TimeRange;
  /** What is to be said of the time range itself. */
  children: ComponentChildren;
  onZoom(): void;
}

/** Long enough for a held key to repeat, so that only the last time range is worked out. */
const SETTLE_MS = 120;

export function SelectionDiff({
  view: { frame, scope, key },
  selection,
  children,
  onZoom,
}: SelectionProps): JSX.Element {
  const isComparable = scope.rows.length > 0 && scope.rows.length < frame.rows.length;
  const [done, setDone] = useState<{ diff: Diff; key: string }>();
  useEffect(() => {
    if (!isComparable) return;
    const rest = (): Rows => frame.rows.filter((row) => !isIn(selection, row));
    const timer = setTimeout(() => setDone({ diff: diffRows(rest(), scope.rows, selection), key }), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [frame, scope]);
  return (
    <>
      <p class="range">
        <b>
          {clock(selection.from)} to {clock(selection.to)}
        </b>
        {selection.to - selection.from >= 10 && (
          <button type="button" onClick={onZoom}>
            Zoom to this time range
          </button>
        )}
      </p>
      {scope.rows.length === 0 ? <p>No request in view arrived in this time range. Choose a wider one.</p> : children}
      {scope.rows.length > 0 && <h3 class="ruled">Against the rest</h3>}
      {scope.rows.length > 0 && !isComparable && (
        <p>This time range holds every request, so there is no rest to compare.</p>
      )}
      {isComparable &&
        (done?.key === key ? (
          <DiffBody diff={done.diff} names={['The rest (before)', 'Selection (after)']} />
        ) : (
          <p class="busy">Comparing…</p>
        ))}
    </>
  );
}

function DiffBody({ diff, names }: { diff: Diff; names: string[] }): JSX.Element {
  const sides = [diff.before, diff.after];
  const lines = [
    ['Requests', ...sides.map(({ requests }) => count(requests))],
    ['Failed', ...sides.map(({ targetResults }) => count(targetResults.failed))],
    ['Slow', ...sides.map(({ counts }) => count(counts.slow))],
    ['P50 TTFT', ...sides.map(({ ttft }) => percentileWords(ttft, 'p50'))],
    ['P99 TTFT', ...sides.map(({ ttft }) => percentileWords(ttft, 'p99'))],
  ];
  return (
    <>
      <p class="headline">{diff.headline}</p>
      <table>
        <thead>
          <tr>
            <td />
            <th>{names[0]}</th>
            <th>{names[1]}</th>
          </tr>
        </thead>
        <tbody>
          {lines.map(([name, before, after]) => (
            <tr key={name}>
              <th>{name}</th>
              <td>{before}</td>
              <td>{after}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {Math.abs(diff.change ?? 0) >= 0.0005 && <h3>The change of P99, by cause</h3>}
      <CauseBars label="The change of P99, by cause" parts={diff.causes} text={signed} />
      {diff.notes.map((note) => (
        <p class="note" key={note}>
          {note}
        </p>
      ))}
    </>
  );
}
