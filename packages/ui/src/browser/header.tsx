import { formatSeconds, percentileSign, precisePercent, type RequestRow, type Summary } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { clock, count, day, joined, percent, short } from './model/format.ts';
import { FACETS, namesOf } from './model/rows.ts';
import type { Choice } from './view.ts';

interface FiltersProps {
  all: readonly RequestRow[];
  choice: Choice;
  isLive: boolean;
  onChoose(change: Partial<Choice>): void;
}

/** Clients choose tenant and model names, and a longer menu is of no use. */
const MAX_MENU_NAMES = 100;

export function Filters({ all, choice: { filter, lastMs, zoom }, isLive, onChoose }: FiltersProps): JSX.Element {
  const facets = useMemo(() => FACETS.map((facet) => ({ facet, names: namesOf(all, facet, MAX_MENU_NAMES) })), [all]);
  return (
    <>
      {facets.map(({ facet, names }) => {
        const chosen = filter[facet];
        if (names.length < 2 && !chosen) return null;
        return (
          <select
            key={facet}
            aria-label={facet}
            value={chosen ?? ''}
            onChange={(event) => onChoose({ filter: { ...filter, [facet]: event.currentTarget.value || undefined } })}
          >
            <option value="">All {facet}s</option>
            {[...new Set([...names, ...(chosen ? [chosen] : [])])].map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        );
      })}
      {zoom && (
        <button type="button" onClick={() => onChoose({ zoom: undefined })}>
          Zoom out
        </button>
      )}
      {isLive && !zoom && (
        <select
          aria-label="time"
          value={lastMs ?? ''}
          onChange={(event) => onChoose({ lastMs: Number(event.currentTarget.value) || undefined })}
        >
          <option value="">All that is kept</option>
          {[1, 5, 15, 60].map((minutes) => (
            <option key={minutes} value={minutes * 60_000}>
              Newest {minutes} min
            </option>
          ))}
        </select>
      )}
    </>
  );
}

export function percentileText(ttft: Summary['ttft'], name: 'p50' | 'p90' | 'p99'): string {
  const seconds = ttft[name];
  return seconds === undefined ? '–' : `${percentileSign(ttft, name)}${formatSeconds(seconds)}`;
}

export function Figures({ summary, forgot }: { summary: Summary; forgot: boolean }): JSX.Element {
  const { requests, recorded, counts, ttft, rate, fromMs, toMs, goodput } = summary;
  const lost = (['abandoned', 'rejected', 'failed'] as const).filter((fate) => counts[fate] > 0);
  const figures = [
    ['Requests', count(requests), joined(rate !== undefined && `${short(rate)}/s`, recorded !== requests && 'sampled')],
    ['Slow', count(counts.slow), requests > 0 ? percent(counts.slow / requests) : ''],
    ...(goodput === undefined ? [] : [['Goodput', precisePercent(goodput)]]),
    ['P50 TTFT', percentileText(ttft, 'p50')],
    ['P99 TTFT', percentileText(ttft, 'p99')],
    ...lost.map((fate) => [fate, count(counts[fate]), percent(counts[fate] / requests)]),
  ];
  return (
    <section class="figures" aria-label="Figures">
      {figures.map(([name, value, aside]) => (
        <p key={name}>
          <span class="name">{name}</span> <b>{value}</b> <span class="soft">{aside}</span>
        </p>
      ))}
      {fromMs !== undefined && toMs !== undefined && (
        <p class="soft span">
          {day(fromMs)}, {clock(fromMs)} to {day(toMs) === day(fromMs) ? '' : `${day(toMs)}, `}
          {clock(toMs)}
          {forgot && '. Older requests are no longer kept.'}
        </p>
      )}
    </section>
  );
}
