// The tables of `explain --by rank` and `--by tenant`.
import {
  type Analysis,
  engineNameOf,
  GROUP_COLUMNS,
  type Group,
  highest,
  leadingCauseWords,
  legsOf,
  type RequestRow,
  sum,
  summarizeBy,
  tenantHarmWords,
} from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { Mark } from '../mark.tsx';
import { count } from '../model/format.ts';
import type { Scope } from '../view.ts';
import { across } from './bars.tsx';

interface Props {
  scope: Scope;
  chosen?: string;
  onChoose(name?: string): void;
}

/** As many as fit without scrolling. */
const FIRST_ROWS = 8;
const MORE_ROWS = 50;
/** A replica stands out where its goodput is this much under the median of the others, over enough requests to tell. */
const MIN_GOODPUT_GAP = 0.2;
const MIN_REQUESTS_TO_STAND_OUT = 10;

export function Fleet({ scope: { fleet, analysis }, ...choosing }: Props): JSX.Element | null {
  const entries = useMemo(() => {
    const roles = new Map<string | undefined, RequestRow['leg']>();
    for (const row of fleet) for (const leg of legsOf(row)) roles.set(engineNameOf(leg), leg.leg);
    roles.delete(undefined);
    const groups = roles.size > 1 ? summarizeBy(fleet, 'rank') : [];
    return groups
      .map((group) => {
        const role = roles.get(group.name);
        const siblings = groups.filter((other) => other !== group && roles.get(other.name) === role);
        const badge = oddityOf(group, siblings, analysis);
        return { group, role: role === 'both' ? 'router' : role, badge, isOdd: badge !== '' };
      })
      .sort((a, b) => Number(b.isOdd) - Number(a.isOdd));
  }, [fleet, analysis]);
  return <GroupTable title="Replicas" entries={entries} {...choosing} />;
}

function oddityOf({ name, goodput, requests }: Group, siblings: Group[], { slowReplicas, outages }: Analysis): string {
  if (outages.some(({ replica }) => replica === name || name?.startsWith(`${replica} rank `))) return 'down';
  const slow = slowReplicas.find(({ replica }) => replica === name);
  if (slow) return `${Math.max(slow.prefill ?? 0, slow.decode ?? 0).toFixed(1)} times as slow`;
  const others = siblings.flatMap((each) => each.goodput ?? []).sort((a, b) => a - b);
  const gap = (others[others.length >> 1] ?? 0) - (goodput ?? 1);
  return gap >= MIN_GOODPUT_GAP && requests >= MIN_REQUESTS_TO_STAND_OUT ? 'low goodput' : '';
}

/** The one that cost the others most comes first. */
export function Tenants({ scope: { rows, analysis }, ...choosing }: Props): JSX.Element | null {
  const entries = useMemo(() => {
    const culprits = [...analysis.holders, ...analysis.blockingTenants];
    const harmOf = ({ name }: Group): number => sum(culprits.map((each) => (each.tenant === name ? each.seconds : 0)));
    return (rows.some((row) => row.tenant) ? summarizeBy(rows, 'tenant') : [])
      .sort((a, b) => harmOf(b) - harmOf(a))
      .map((group, index) => ({
        group,
        badge: tenantHarmWords(group.name, analysis),
        isOdd: index === 0 && harmOf(group) > 0,
      }));
  }, [rows, analysis]);
  return entries.length > 1 || choosing.chosen ? <GroupTable title="Tenants" entries={entries} {...choosing} /> : null;
}

interface TableProps extends Omit<Props, 'scope'> {
  title: string;
  entries: { group: Group; role?: string; badge: string; isOdd: boolean }[];
}

function GroupTable({ title, entries, chosen, onChoose }: TableProps): JSX.Element | null {
  const [limit, setLimit] = useState(FIRST_ROWS);
  if (entries.length === 0) return null;
  const longest = highest(entries.map(({ group }) => group.ttft.p99)) || 1;
  return (
    <section class="card groups" aria-label={title}>
      <h2>{title}</h2>
      <div class="scrolls">
        <table>
          <thead>
            <tr>
              <td />
              {Object.keys(GROUP_COLUMNS).map((column) => [
                <th key={column}>{column}</th>,
                column === 'P99 TTFT' && <td key="bar" />,
              ])}
              <th class="text">the tail's cause</th>
            </tr>
          </thead>
          <tbody>
            {entries.slice(0, limit).map(({ group, role, badge, isOdd }) => {
              const { name, cause, ttft, targetResults } = group;
              return (
                <tr key={name} class={isOdd ? 'odd' : ''}>
                  <th>
                    <button
                      type="button"
                      class="clip"
                      title={`Show only ${name}`}
                      disabled={!name}
                      aria-pressed={name !== undefined && name === chosen}
                      onClick={() => onChoose(name === chosen ? undefined : name)}
                    >
                      {name ?? '(none)'} <span class="soft">{role}</span>
                    </button>
                    {badge && <span class="badge">{badge}</span>}
                  </th>
                  {Object.entries(GROUP_COLUMNS).map(([column, cell]) => [
                    <td key={column} class={column === 'failed' && targetResults.failed > 0 ? 'bad' : ''}>
                      {cell(group)}
                    </td>,
                    column === 'P99 TTFT' && (
                      <td key="bar" class="bar">
                        <span class="track">
                          <i style={{ ...across(0, (ttft.p99 ?? 0) / longest), background: `var(--${cause})` }} />
                        </span>
                      </td>
                    ),
                  ])}
                  <td class="text">
                    {cause && cause !== 'none' && <Mark kind={cause} />} {leadingCauseWords(group)}
                  </td>
                </tr>
              );
            })}
          </tbody>
        </table>
      </div>
      {entries.length > limit && (
        <button type="button" class="more" onClick={() => setLimit(limit + MORE_ROWS)}>
          Show more: {count(limit)} of {count(entries.length)} shown
        </button>
      )}
    </section>
  );
}
