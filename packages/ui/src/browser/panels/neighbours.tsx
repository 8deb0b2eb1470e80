import { endMsOf, formatSeconds, keyOf, legsOf, placedPhases, type RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { Mark } from '../mark.tsx';
import { kindOf } from '../model/causes.ts';
import { count, joined, plural, promptText, ttftText } from '../model/format.ts';
import { byStart, isSame, neighboursOf, top } from '../model/rows.ts';
import { shareOf } from '../model/scales.ts';
import { across } from './bars.tsx';

interface Props {
  picked: RequestRow;
  all: readonly RequestRow[];
  onPick(row: RequestRow): void;
}

/** As many as fit without scrolling. */
const FIRST_ROWS = 14;
const MORE_ROWS = 100;

/** The timeline of everything else on the picked request's replica. */
export function Neighbours({ picked, all, onPick }: Props): JSX.Element {
  const [limit, setLimit] = useState(FIRST_ROWS);
  const { during, others } = useMemo(() => neighboursOf(all, picked), [all, picked]);
  const roleOf = (row: RequestRow): string | undefined => {
    if (row === picked) return 'picked';
    if (isSame(row, picked.blocker)) return 'blocker';
    if (isSame(row, picked.decode?.blocker)) return 'stalled it';
    return isSame(picked, row.blocker) ? 'victim' : undefined;
  };
  const rank = (row: RequestRow): number => {
    const role = roleOf(row);
    return (role ? (role === 'victim' ? 1e10 : 1e11) : 0) - Math.abs(row.startMs - picked.startMs);
  };
  const isPinned = (row: RequestRow): number => Number((roleOf(row) ?? 'victim') !== 'victim');
  const shown = [picked, ...top(others, rank, limit)].sort((a, b) => isPinned(b) - isPinned(a) || byStart(a, b));
  const length = Math.max(during.to - during.from, 50);
  const blockerStart = others.find((row) => isSame(row, picked.blocker))?.startMs ?? during.from;
  const window = {
    from: Math.max(Math.min(during.from, blockerStart), during.from - 3 * length) - length * 0.2,
    to: during.to + length * 0.4,
  };
  const place = (from: number, to: number): ReturnType<typeof across> =>
    across(shareOf(window, from), shareOf(window, to));

  return (
    <section class="card" aria-label="On the same replica">
      <header>
        <h2 class="clip">
          Meanwhile on{' '}
          {legsOf(picked)
            .map((leg) => leg.replica || 'its replica')
            .join(' and ')}
        </h2>
        <span class="key soft">
          <i class="phase queue_wait" /> waiting <i class="phase prefill" /> prefill <i class="phase decode" /> decode
          {shown.some((row) => row.phaseSource === 'estimated') && [
            <i key="swatch" class="phase prefill estimated" />,
            ' estimated',
          ]}
          <i class="during" /> the {formatSeconds((during.to - during.from) / 1000)} in question
        </span>
      </header>
      <div class="timeline">
        {shown.map((row) => {
          const phases = placedPhases(row);
          const role = roleOf(row);
          return (
            <button type="button" key={keyOf(row)} data-role={role} onClick={() => onPick(row)}>
              <span class="clip">
                <Mark kind={kindOf(row)} /> {joined(promptText(row), row.tenant) || row.traceId.slice(0, 8)}
              </span>
              <span>{role && <span class="badge">{role}</span>}</span>
              <span class="track">
                <i class="during" style={place(during.from, during.to)} />
                {phases.length === 0 && <i class="phase" style={place(row.startMs, endMsOf(row))} />}
                {phases.map(({ name, leg, from, seconds, estimated }) => (
                  <i
                    key={`${leg} ${name}`}
                    class={`phase ${name}${estimated && name === 'prefill' ? ' estimated' : ''}`}
                    style={place(row.startMs + from * 1000, row.startMs + (from + seconds) * 1000)}
                  />
                ))}
              </span>
              <b>{ttftText(row)}</b>
            </button>
          );
        })}
      </div>
      {others.length === 0 && <p class="note">No other finished request here overlaps it on this replica.</p>}
      {others.length > limit && (
        <button type="button" class="more" onClick={() => setLimit(limit + MORE_ROWS)}>
          Show more: {count(limit)} of {plural(others.length, 'other')} shown
        </button>
      )}
    </section>
  );
}
