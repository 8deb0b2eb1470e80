import type { RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { Mark } from '../mark.tsx';
import { KINDS, type Kind, kindOf } from '../model/causes.ts';
import { count, plural } from '../model/format.ts';
import { waitOf } from '../model/rows.ts';

interface Props {
  rows: readonly RequestRow[];
  only?: Kind;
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

function tally(rows: readonly RequestRow[]): { kinds: Map<Kind, number>; bounded: number; untimed: number } {
  const kinds = new Map<Kind, number>();
  let [bounded, untimed] = [0, 0];
  for (const row of rows) {
    const weight = row.weight ?? 1;
    if (waitOf(row) === undefined) {
      untimed += weight;
      continue;
    }
    kinds.set(kindOf(row), (kinds.get(kindOf(row)) ?? 0) + weight);
    if (row.ttft === undefined) bounded += weight;
  }
  return { kinds, bounded, untimed };
}
