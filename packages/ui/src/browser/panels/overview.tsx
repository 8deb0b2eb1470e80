import { formatSeconds, holderWords, keyOf, type RequestRow, type Summary, type TopBlocker } from '@tokenwait/core';
import type { JSX } from 'preact';
import { Mark } from '../mark.tsx';
import { verdictLabel } from '../model/causes.ts';
import { joined, percent, plural } from '../model/format.ts';
import { isSame } from '../model/rows.ts';
import { CauseBars } from './bars.tsx';
import { Remedy } from './request-panel.tsx';

interface Picking {
  all: readonly RequestRow[];
  onPick(row: RequestRow): void;
}

export function Overview({ summary, ...picking }: Picking & { summary: Summary }): JSX.Element {
  const { tail, cause, remedy, blockers, holders } = summary;
  if (!tail || !cause) return <p class="soft">No request in view has a wait to explain.</p>;
  return (
    <>
      <h2 class="verdict">
        <span>
          <Mark kind={cause} />{' '}
          {cause === 'none' ? 'No request was slow' : verdictLabel(cause, summary.confidence, tail.causes)}
        </span>
      </h2>
      <p class="soft">
        The slowest {percent(tail.share)} waited {formatSeconds(tail.ttft)} on average
        {cause === 'none' ? '.' : ', and this is the largest cause.'}
      </p>
      <h3>Their wait, by cause</h3>
      <CauseBars label="Their wait, by cause" parts={tail.causes} />
      {holders.length > 0 && <h3>Holders</h3>}
      {holders.map((holder) => (
        <p key={holder.tenant}>
          {holderWords(holder, holder.cause)}, and held up {plural(holder.requests, 'request')}.
        </p>
      ))}
      {remedy && <h3>Remedy</h3>}
      {remedy && <Remedy text={remedy} />}
      <Blockers blockers={blockers} {...picking} />
    </>
  );
}

export function Blockers({ blockers, all, onPick }: Picking & { blockers: TopBlocker[] }): JSX.Element | null {
  if (blockers.length === 0) return null;
  return (
    <>
      <h3>Top blockers</h3>
      <div class="list blockers">
        {blockers.map((blocker) => {
          const { inputTokens, tenant, traceId, requests, seconds } = blocker;
          const row = all.find((each) => isSame(each, blocker));
          return (
            <button type="button" key={keyOf(blocker)} disabled={!row} onClick={() => row && onPick(row)}>
              <span class="clip">
                {joined(inputTokens === undefined ? traceId.slice(0, 8) : plural(inputTokens, 'token'), tenant)}
              </span>
              <span class="soft">held up {Math.round(requests)}</span>
              <b>{formatSeconds(seconds)}</b>
            </button>
          );
        })}
      </div>
    </>
  );
}
