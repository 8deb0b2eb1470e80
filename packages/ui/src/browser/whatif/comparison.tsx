import { FIGURE_WORDS, type Figures, type Prediction } from '@tokenwait/core';
import type { JSX } from 'preact';
import { across } from '../panels/bars.tsx';
import { Prose } from '../panels/prose.tsx';

const DRAWN = { 'P50 TTFT': 'p50', 'P90 TTFT': 'p90', 'P99 TTFT': 'p99' } as const;

/** Measured and predicted TTFT on one scale, and the other figures beneath. */
export function Comparison(props: { measured: Figures; prediction: Prediction; change: string }): JSX.Element {
  const { measured, prediction } = props;
  const { predicted, range } = prediction;
  const longest = Math.max(measured.ttft.p99 ?? 0, range.high.ttft.p99 ?? 0) || 1;
  return (
    <figure class="comparison" aria-label="Measured and predicted">
      <figcaption class="key soft">
        <i class="phase" /> measured <i class="phase estimated" /> predicted with <Prose text={props.change} />
        <i class="likely" /> likely range
      </figcaption>
      {Object.entries(FIGURE_WORDS).map(([name, show]) => {
        const percentile = DRAWN[name as keyof typeof DRAWN];
        const share = ({ ttft }: Figures): number => (ttft[percentile] ?? 0) / longest;
        const likely = `Likely ${show(range.low)} to ${show(range.high)}`;
        return percentile ? (
          <div class="pair" key={name}>
            <span>{name}</span>
            <span class="track">
              <i class="phase" style={across(0, share(measured))} />
            </span>
            <span class="soft">{show(measured)}</span>
            <span class="track" title={likely}>
              <i class="phase estimated" style={across(0, share(predicted))} />
              <i class="likely" style={across(share(range.low), share(range.high))} />
            </span>
            <b title={likely}>{show(predicted)}</b>
          </div>
        ) : (
          <p key={name}>
            <span>{name}</span>
            <span class="soft">
              {show(measured)} → <b title={likely}>{show(predicted)}</b>
            </span>
          </p>
        );
      })}
    </figure>
  );
}
