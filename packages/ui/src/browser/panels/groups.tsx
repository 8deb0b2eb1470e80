// The tables of `explain --by rank` and `--by tenant`.
import {
  type Analysis,
  engineNameOf,
  GROUP_COLUMNS,
  type Group,
  leadingCauseWords,
  legsOf,
  type RequestRow,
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
  const { groups, roles } = useMemo(() => {
    const roles = new Map<string | undefined, RequestRow['leg']>();
    for (const row of fleet) for (const leg of legsOf(row)) roles.set(engineNameOf(leg), leg.leg);
    roles.delete(undefined);
    return { roles, groups: roles.size > 1 ? summarizeBy(fleet, 'rank') : [] };
  }, [fleet]);
  const flagOf = (group: Group): string => {
    const siblings = groups.filter((other) => other !== group && roles.get(other.name) === roles.get(group.name));
    return oddityOf(group, siblings, analysis);
  };
  const roleOf = ({ name }: Group): string | undefined => roles.get(name)?.replace('both', 'router');
  return <GroupTable title="Replicas" {...{ groups, flagOf, roleOf }} {...choosing} />;
}

function oddityOf({ name, goodput, requests }: Group, siblings: Group[], { slowReplicas, outages }: Analysis): string {
  if (outages.some(({ replica }) => replica === name || name?.startsWith(`${replica} rank `))) return 'down';
  const slow = slowReplicas.find(({ replica }) => replica === name);
  if (slow) return `${Math.max(slow.prefill ?? 0, slow.decode ?? 0).toFixed(1)} times as slow`;
  const others = siblings.flatMap((each) => each.goodput ?? []).sort((a, b) => a - b);
  const gap = (others[others.length >> 1] ?? 0) - (goodput ?? 1);
  return gap >= MIN_GOODPUT_GAP && requests >= MIN_REQUESTS_TO_STAND_OUT ? 'low goodput' : '';
}

export function Tenants({ scope: { rows, analysis }, ...choosing }: Props): JSX.Element | null {
  const groups = useMemo(() => (rows.some((row) => row.tenant) ? summarizeBy(rows, 'tenant') : []), [rows]);
  if (groups.length < 2 && !choosing.chosen) return null;
  return (
    <GroupTable title="Tenants" groups={groups} flagOf={({ name }) => tenantHarmWords(name, analysis)} {...choosing} />
  );
}

interface TableProps extends Omit<Props, 'scope'> {
  title: string;
  groups: Group[];
  /** Why a group stands out, which also puts it first. */
  flagOf(group: Group): string;
  roleOf?(group: Group): string | undefined;
}

function GroupTable({ title, groups, flagOf, roleOf, chosen, onChoose }: TableProps): JSX.Element | null {
  const [limit, setLimit] = useState(FIRST_ROWS);
  if (groups.length === 0) return null;
  const longest = groups[0]?.ttft.p99 || 1;
  const shown = groups
    .map((group) => ({ group, flag: flagOf(group) }))
    .sort((a, b) => Number(b.flag !== '') - Number(a.flag !== ''))
    .slice(0, limit);
  return (
    <section class="card groups" aria-label={title}>
      <h2>{title}</h2>
      <div class="scrolls">
        <table>
          <thead>
            <tr>
              <td />
              {Object.keys(GROUP_COLUMNS).map((column) => (
                <th key={column}>{column}</th>
              ))}
              <th class="text">the tail's cause</th>
            </tr>
          </thead>
          <tbody>
            {shown.map(({ group, flag }) => {
              const { name, cause, ttft, targetResults } = group;
              return (
                <tr key={name} class={flag ? 'odd' : ''}>
                  <th>
                    <button
                      type="button"
                      class="clip"
                      title={`Show only ${name}`}
                      disabled={!name}
                      aria-pressed={name !== undefined && name === chosen}
                      onClick={() => onChoose(name === chosen ? undefined : name)}
                    >
                      {name ?? '(none)'} <span class="soft">{roleOf?.(group)}</span>
                    </button>
                    {flag && <span class="badge">{flag}</span>}
                  </th>
                  {Object.entries(GROUP_COLUMNS).map(([column, cell]) => (
                    <td key={column} class={column === 'failed' && targetResults.failed > 0 ? 'bad' : ''}>
                      {column === 'P99 TTFT' && (
                        <span class="track">
                          <i style={{ ...across(0, (ttft.p99 ?? 0) / longest), background: `var(--${cause})` }} />
                        </span>
                      )}
                      {cell(group)}
                    </td>
                  ))}
                  <td class="text">
                    {cause && cause !== 'none' && <Mark kind={cause} />} {leadingCauseWords(group)}
                  </td>
                </tr>
              );
            })}
          </tbody>
        </table>
      </div>
      {groups.length > limit && (
        <button type="button" class="more" onClick={() => setLimit(limit + MORE_ROWS)}>
          Show more: {count(limit)} of {count(groups.length)} shown
        </button>
      )}
    </section>
  );
}
