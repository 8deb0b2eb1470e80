import { formatSeconds, placedPhases, type RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { Mark } from '../mark.tsx';
import { KINDS, type Kind, labelOfPart } from '../model/causes.ts';
import { joined } from '../model/format.ts';
import { clamp } from '../model/scales.ts';

/** Places an element in its track, between two shares of the track's width. */
export function across(from: number, to: number): { left: string; width: string } {
  const [left, right] = [clamp(from, 0, 1), clamp(to, 0, 1)];
  return { left: `${left * 100}%`, width: `${(right - left) * 100}%` };
}

export function Waterfall({ row }: { row: RequestRow }): JSX.Element {
  const phases = placedPhases(row);
  if (phases.length === 0) return <p class="soft">Nothing splits its {formatSeconds(row.duration)} into phases.</p>;
  // A long answer would squeeze the wait to nothing, so the scale stops short of it.
  const whole = Math.max(...phases.map(({ from, seconds }) => from + seconds));
  const total = Math.min(whole, (whole - (row.phases.decode ?? 0)) * 2) || whole || 1;
  return (
    <>
      <ul class="bars" aria-label="Waterfall">
        {phases.map(({ name, leg, from, seconds, estimated }, index) => [
          leg && leg !== phases[index - 1]?.leg && (
            <li key={leg} class="leg clip">
              {joined(`On the ${leg} engine`, row.legs?.find((each) => each.leg === leg)?.replica)}
            </li>
          ),
          <li key={`${leg} ${name}`}>
            <span>{name}</span>
            <span class="track">
              <i
                class={`phase ${name}${estimated ? ' estimated' : ''}${from + seconds > total * 1.001 ? ' cut' : ''}`}
                style={across(from / total, (from + seconds) / total)}
              />
            </span>
            <b>{`${estimated ? '≈ ' : ''}${formatSeconds(seconds)}`}</b>
          </li>,
        ])}
      </ul>
      {phases.some(({ name }) => name === 'kv_transfer') && (
        <p class="note">≈ vLLM counts a KV transfer as queue wait, so the line between them is an estimate.</p>
      )}
      {row.phaseSource === 'estimated' && <p class="note">≈ Estimated, not measured: vLLM gave no timings for it.</p>}
      {row.phaseSource === undefined && row.phases.handoff !== undefined && (
        <p class="note">Queue wait and prefill are unknown, so handoff contains them.</p>
      )}
    </>
  );
}

interface CauseBarsProps {
  label: string;
  /** Seconds by cause. They may be negative. */
  parts: Partial<Record<string, number>>;
  text?: (seconds: number) => string;
}

export function CauseBars({ label, parts, text = formatSeconds }: CauseBarsProps): JSX.Element {
  const shown = Object.entries(parts)
    .flatMap(([cause, seconds = 0]) => (Math.abs(seconds) >= 0.0005 ? [{ cause, seconds }] : []))
    .sort((a, b) => Math.abs(b.seconds) - Math.abs(a.seconds));
  const all = shown.map(({ seconds }) => seconds);
  const [low, high] = [Math.min(0, ...all), Math.max(0, ...all)];
  const share = (seconds: number): number => (seconds - low) / (high - low);
  return (
    <ul class="bars causes" aria-label={label}>
      {shown.map(({ cause, seconds }) => {
        const kind = Object.hasOwn(KINDS, cause) ? (cause as Kind) : 'none';
        const place = across(share(Math.min(0, seconds)), share(Math.max(0, seconds)));
        return (
          <li key={cause}>
            <span class="clip">
              <Mark kind={kind} /> {labelOfPart(cause)}
            </span>
            <span class="track">
              <i style={{ ...place, background: `var(--${kind})` }} />
            </span>
            <b>{text(seconds)}</b>
          </li>
        );
      })}
    </ul>
  );
}
