import { type RequestRow, valuesOf } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { Mark } from '../mark.tsx';
import { KINDS, type Kind } from '../model/causes.ts';
import { count, plural } from '../model/format.ts';
import { isDrawn, isOffScale } from '../model/rows.ts';

interface Props {
  rows: readonly RequestRow[];
  only?: string;
  throttled: boolean;
  onOnly(kind: Kind | undefined): void;
}

export function Legend({ rows, only, throttled, onOnly }: Props): JSX.Element {
  const { kinds, bounded, untimed } = useMemo(() => tally(rows), [rows]);
  return (
    <div class="legend">
      {(Object.keys(KINDS) as Kind[])
        .filter((kind) => kinds.has(kind) || kind === only)
        .map((kind) => (
          <button
            type="button"
            key={kind}
            title="Show only these"
            aria-pressed={kind === only}
            onClick={() => onOnly(kind === only ? undefined : kind)}
          >
            <Mark kind={kind} /> {KINDS[kind].label} <span class="soft">{count(kinds.get(kind) ?? 0)}</span>
          </button>
        ))}
      {only && !Object.hasOwn(KINDS, only) && (
        <button type="button" aria-pressed onClick={() => onOnly(undefined)}>
          {only}
        </button>
      )}
      {throttled && (
        <span class="soft">
          <i class="stripes" /> GPU throttled
        </span>
      )}
      {bounded > 0 && <span class="soft">↑ {count(bounded)} with no token: the wait is a lower bound</span>}
      {untimed > 0 && <span class="soft">{plural(untimed, 'request')} with no TTFT not drawn</span>}
    </div>
  );
}

/** Each count is of the requests that its filter keeps, which for a cause of slow decoding takes in quick first tokens. */
function tally(rows: readonly RequestRow[]): { kinds: Map<string, number>; bounded: number; untimed: number } {
  const kinds = new Map<string, number>();
  let [bounded, untimed] = [0, 0];
  for (const row of rows) {
    const weight = row.weight ?? 1;
    for (const kind of valuesOf(row, 'cause')) kinds.set(kind, (kinds.get(kind) ?? 0) + weight);
    if (!isDrawn(row)) untimed += weight;
    else if (row.ttft === undefined && !isOffScale(row)) bounded += weight;
  }
  return { kinds, bounded, untimed };
}
