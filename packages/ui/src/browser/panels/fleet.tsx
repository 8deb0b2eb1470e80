import { type RequestRow, slowReplicasOf, slowReplicaWords, wasteOf, wasteWords } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { joined } from '../model/format.ts';
import { Remedy } from './request-panel.tsx';

/** The replicas that are slower than their siblings, and the waste among `rows`. Usually nothing. */
export function Fleet({ rows, all }: Record<'rows' | 'all', readonly RequestRow[]>): JSX.Element {
  const slow = useMemo(() => slowReplicasOf(rows), [rows]);
  const waste = useMemo(() => wasteOf(rows, all), [rows, all]);
  const words = wasteWords(waste);
  return (
    <>
      {slow.length > 0 && <h3>Slow replicas</h3>}
      {slow.map((each) => (
        <p key={each.replica}>{slowReplicaWords(each)}</p>
      ))}
      {words.length > 0 && <h3>Waste</h3>}
      {words.map(([label, tokens, share]) => (
        <p key={label}>
          {label}: <span class="soft">{joined(tokens, share)}</span>
        </p>
      ))}
      {waste.remedy && <Remedy text={waste.remedy} />}
    </>
  );
}
