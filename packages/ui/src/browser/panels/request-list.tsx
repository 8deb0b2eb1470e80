import { keyOf, legsOf, type RequestRow, valuesOf, waitOf } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { Mark } from '../mark.tsx';
import { kindOf, labelOf, labelOfPart } from '../model/causes.ts';
import { clock, joined, promptText, ttftText } from '../model/format.ts';
import { isSame, top } from '../model/rows.ts';

interface Props {
  rows: readonly RequestRow[];
  title: string;
  picked?: RequestRow;
  onPick(row: RequestRow): void;
}

/** As many as fit without scrolling. */
const FIRST_ROWS = 10;
const MORE_ROWS = 40;
const SEARCHED = ['traceId', 'requestId', 'responseId', 'tenant', 'model', 'outcome'] as const;

/** So that a cause is found as the page, a span and `--cause` each write it. */
const folded = (text: string): string => text.toLowerCase().replace(/[_-]/g, ' ');

function textOf(row: RequestRow): string {
  const causes = valuesOf(row, 'cause');
  const fields = legsOf(row).flatMap((leg) => SEARCHED.map((field) => leg[field]));
  return folded(
    [...fields, ...valuesOf(row, 'replica'), ...causes, ...causes.map(labelOfPart), labelOf(row)].join('\n'),
  );
}

export function RequestList({ rows, title, picked, onPick }: Props): JSX.Element {
  const [[query, setQuery], [limit, setLimit]] = [useState(''), useState(FIRST_ROWS)];
  const found = useMemo(() => {
    const text = folded(query.trim());
    return text ? rows.filter((row) => textOf(row).includes(text)) : rows;
  }, [rows, query]);
  const shown = useMemo(() => top(found, (row) => waitOf(row) ?? -1, limit), [found, limit]);
  return (
    <section class="card" aria-label="Slowest requests">
      <header>
        <h2>{title}</h2>
        <input
          type="search"
          aria-label="Find a request"
          placeholder="Find by id, name, cause or outcome"
          maxLength={256}
          value={query}
          onInput={(event) => setQuery(event.currentTarget.value)}
        />
      </header>
      <div class="list">
        {shown.map((row) => (
          <button type="button" key={keyOf(row)} aria-current={isSame(row, picked)} onClick={() => onPick(row)}>
            <b>{ttftText(row)}</b>
            <span class="clip">
              <Mark kind={kindOf(row)} /> {labelOf(row)}
            </span>
            <span class="clip soft">
              {joined(promptText(row), row.outcome !== 'ok' && row.outcome, row.tenant, row.model, row.replica)}
            </span>
            <span class="soft">{clock(row.startMs)}</span>
          </button>
        ))}
      </div>
      {shown.length === 0 && <p class="note">No request in view matches.</p>}
      {found.length > limit && (
        <button type="button" class="more" onClick={() => setLimit(limit + MORE_ROWS)}>
          Show more
        </button>
      )}
    </section>
  );
}
