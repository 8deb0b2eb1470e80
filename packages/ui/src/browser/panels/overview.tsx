import {
  type Advice,
  type Analysis,
  blockerWords,
  blockingTenantWords,
  countWords,
  formatSeconds,
  harmWords,
  keyOf,
  type RequestRow,
  slowReplicaWords,
  type TopBlocker,
  topHolderWords,
} from '@tokenwait/core';
import type { JSX } from 'preact';
import { Mark } from '../mark.tsx';
import { verdictLabel } from '../model/causes.ts';
import { clock, percent, plural } from '../model/format.ts';
import { isSame } from '../model/rows.ts';
import { CauseBars } from './bars.tsx';
import { Flags, Prose, Remedy } from './prose.tsx';

interface Picking {
  all: readonly RequestRow[];
  onPick(row: RequestRow): void;
}

/** In the order in which someone on call asks: what is wrong, who did it, and what to do. */
export function Overview({
  analysis,
  advice,
  ...picking
}: Picking & { analysis: Analysis; advice: Advice }): JSX.Element {
  const { tail, cause, blockers, holders, slowReplicas, targetResults } = analysis;
  const remedy = advice.remedy ?? analysis.remedy;
  return (
    <>
      {targetResults.failed > 0 && (
        <h2 class="verdict bad">
          <span>
            <Mark kind="failed" /> {plural(targetResults.failed, 'request')} failed
          </span>
        </h2>
      )}
      {tail && cause ? (
        <>
          <h2 class="verdict">
            <span>
              <Mark kind={cause} />{' '}
              {cause === 'none' ? 'No first token was slow' : verdictLabel(cause, analysis.confidence, tail.causes)}
            </span>
          </h2>
          <p class="soft">
            The slowest {percent(tail.share)} waited {formatSeconds(tail.ttft)} on average
            {cause === 'none' ? '.' : ', and this is the largest cause.'}
          </p>
          <CauseBars label="Their wait, by cause" parts={tail.causes} />
        </>
      ) : (
        <p class="soft">No request in view has a wait to explain.</p>
      )}
      {slowReplicas.length > 0 && <h3>Slow replicas</h3>}
      {slowReplicas.map((each) => (
        <p key={each.replica}>{slowReplicaWords(each)}</p>
      ))}
      {holders.length > 0 && <h3>Holders</h3>}
      {holders.map((holder) => (
        <p key={holder.tenant}>{topHolderWords(holder)}</p>
      ))}
      {remedy && <h3>{advice.option ? 'Computed remedy' : 'Remedy'}</h3>}
      {remedy && <Remedy text={remedy} />}
      <Flags flags={advice.option?.flags ?? ''} />
      <Blockers blockers={blockers} {...picking} />
      {analysis.blockingTenants.length > 0 && <p>{blockingTenantWords(analysis)}</p>}
      {countWords(analysis, clock).map((words) => (
        <p class="note" key={words}>
          <Prose text={words} />.
        </p>
      ))}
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
          const row = all.find((each) => isSame(each, blocker));
          return (
            <button type="button" key={keyOf(blocker)} disabled={!row} onClick={() => row && onPick(row)}>
              <span class="clip">{blockerWords(blocker) || blocker.traceId.slice(0, 8)}</span>
              <span class="soft">{harmWords(blocker)}</span>
            </button>
          );
        })}
      </div>
    </>
  );
}
