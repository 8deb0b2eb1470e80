import { openRequestsOf, percentileWords, precisePercent, type RequestRow, type Summary, sum } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import type { Choice, Choose } from './address.ts';
import type { Live } from './live.ts';
import { clock, count, day, joined, percent, short } from './model/format.ts';
import { namesOf } from './model/rows.ts';

interface FiltersProps {
  all: readonly RequestRow[];
  choice: Choice;
  isLive: boolean;
  onChoose: Choose;
}

const FACETS = ['replica', 'model', 'tenant'] as const;
/** Clients choose tenant and model names, and a longer menu is of no use. */
const MAX_MENU_NAMES = 100;

export function Filters({ all, choice, isLive, onChoose }: FiltersProps): JSX.Element {
  const { lastMs, zoom } = choice;
  const facets = useMemo(() => FACETS.map((facet) => ({ facet, names: namesOf(all, facet, MAX_MENU_NAMES) })), [all]);
  return (
    <>
      {facets.map(({ facet, names }) => {
        const chosen = choice[facet];
        if (names.length < 2 && !chosen) return null;
        return (
          <select
            key={facet}
            aria-label={facet}
            value={chosen ?? ''}
            onChange={(event) => onChoose({ [facet]: event.currentTarget.value || undefined })}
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

export function Figures(props: { summary: Summary; live: Live; isSelection: boolean }): JSX.Element {
  const { requests, recorded, counts, ttft, rate, fromMs, toMs, goodput, targetResults } = props.summary;
  const { forgot, now } = props.live;
  const open = now && openRequestsOf(now.requests);
  const openAt = (stage: 'waiting' | 'unknown'): number => sum((open?.tenants ?? []).map((each) => each[stage]));
  const share = (part: number): string[] => [count(part), requests > 0 ? percent(part / requests) : ''];
  const figures = [
    ['Requests', count(requests), joined(rate !== undefined && `${short(rate)}/s`, recorded !== requests && 'sampled')],
    targetResults.failed > 0 && ['Failed', ...share(targetResults.failed), 'bad'],
    ['Slow', ...share(counts.slow)],
    counts.abandoned > 0 && ['Abandoned', ...share(counts.abandoned)],
    goodput !== undefined && ['Goodput', precisePercent(goodput)],
    ['P50 TTFT', percentileWords(ttft, 'p50')],
    ['P99 TTFT', percentileWords(ttft, 'p99')],
    now && [
      'Waiting now',
      count(openAt('waiting')),
      joined(
        open?.overdue && `with ${count(open.overdue.requests)} past the target`,
        openAt('unknown') > 0 && `maybe ${count(openAt('unknown'))} more`,
      ),
      open?.overdue && 'bad',
    ],
  ].filter((figure) => Array.isArray(figure));
  return (
    <section class="figures" aria-label="Figures">
      {figures.map(([name, value, aside, tone]) => (
        <p key={name} class={tone}>
          <span class="name">{name}</span> <b>{value}</b> <span class="soft">{aside}</span>
        </p>
      ))}
      {fromMs !== undefined && toMs !== undefined && (
        <p class="soft span">
          {props.isSelection && <span class="badge">selected</span>} {day(fromMs)}, {clock(fromMs)} to{' '}
          {day(toMs) === day(fromMs) ? '' : `${day(toMs)}, `}
          {clock(toMs)}
          {forgot && '. Older requests are no longer kept.'}
        </p>
      )}
    </section>
  );
}
