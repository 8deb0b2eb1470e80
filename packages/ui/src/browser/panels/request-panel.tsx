import { engineNameOf, formatSeconds, holderWords, isOneLeg, placeWords, type RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { Mark } from '../mark.tsx';
import { kindOf, labelOf } from '../model/causes.ts';
import { clock, count, day, joined, percent, plural, promptText, traceLink, ttftText } from '../model/format.ts';
import { type Id, isSame } from '../model/rows.ts';
import { CauseBars, Waterfall } from './bars.tsx';
import { Remedy } from './prose.tsx';

interface Props {
  row: RequestRow;
  /** Unfiltered, since a blocker is often another tenant's. */
  all: readonly RequestRow[];
  traceUrl?: string;
  isLive: boolean;
  onPick(row: RequestRow): void;
}

export function RequestPanel(props: Props): JSX.Element {
  const { row, traceUrl } = props;
  const { blocker, blocked, decode } = row;
  const link = traceLink(traceUrl, row.traceId);
  return (
    <>
      <h2 class="verdict">
        <b>{ttftText(row)}</b>
        <span>
          <Mark kind={kindOf(row)} /> {labelOf(row)}
        </span>
      </h2>
      <p class="soft">{joined(`${day(row.startMs)}, ${clock(row.startMs, true)}`, promptText(row), row.tenant)}</p>
      {row.ttftLowerBound !== undefined && row.ttft === undefined && (
        <p class="callout">
          {row.outcome === 'open'
            ? 'It is still open with no token seen'
            : `It ended before its first token (${row.outcome})`}
          , so this wait is a lower bound.
        </p>
      )}
      {isOneLeg(row) && (
        <p class="callout">
          This is only its {row.leg} leg. For the client's wait, run <code>tokenwait explain --serve</code> on both
          engines' proxies.
        </p>
      )}
      {row.evidence && <p>{row.evidence}</p>}
      {row.holder?.tenant && <p class="callout">{holderWords(row.holder, row.cause)}.</p>}
      {blocker && <BlockerLink {...props} id={blocker} label="Go to the blocker" />}
      {blocked && blocked.requests > 0 && (
        <p class="callout">
          It held up {plural(blocked.requests, 'request')}, by {formatSeconds(blocked.seconds)} in all.
        </p>
      )}
      <h3>Waterfall</h3>
      <Waterfall row={row} />
      {Object.keys(row.wait).length > 0 && <h3>Its wait, by cause</h3>}
      <CauseBars label="Its wait, by cause" parts={row.wait} />
      {row.remedy && <h3>Remedy</h3>}
      {row.remedy && <Remedy text={row.remedy} />}
      {decode && decode.cause !== 'none' && (
        <>
          <h3>Decode: {decode.cause.replaceAll('_', ' ')}</h3>
          <p>{decode.evidence}</p>
          {decode.blocker && !isSame(decode.blocker, blocker) && (
            <BlockerLink {...props} id={decode.blocker} label="Go to what stalled its decode" />
          )}
          {decode.remedy && <Remedy text={decode.remedy} />}
        </>
      )}
      <h3>Request</h3>
      <dl>
        <dt>Trace</dt>
        <dd>
          <code>{row.traceId}</code> <TraceLink href={link} />
        </dd>
        {factsOf(row).map(([name, value]) => value && [<dt key={name}>{name}</dt>, <dd key={value}>{value}</dd>])}
      </dl>
      {!link && <p class="note">With --trace-url, this links to Jaeger or Tempo.</p>}
    </>
  );
}

function factsOf(row: RequestRow): [string, string | undefined][] {
  const say = (value: number | undefined, text: (value: number) => string): string | undefined =>
    value === undefined ? undefined : text(value);
  const counted = (value: number | undefined, word: string): string | undefined =>
    say(value, (known) => `${count(known)} ${word}`);
  const throttled = row.throttleReasons?.length ? `throttled: ${row.throttleReasons.join(', ')}` : undefined;
  const [running, waiting] = [counted(row.running, 'running'), counted(row.waiting, 'waiting')];
  const [kv, busy] = [say(row.kvCacheUsage, percent), say(row.gpuUtilization, percent)];
  const tokens = [
    counted(row.inputTokens, 'in'),
    counted(row.cachedTokens, 'cached'),
    counted(row.outputTokens, 'out'),
    say(row.acceptanceLength, (length) => `${length.toFixed(1)} a step`),
  ];
  return [
    ['Model', row.model],
    ['Replica', row.leg || row.legs ? placeWords(row) : engineNameOf(row)],
    ['Outcome', `${row.outcome}, after ${formatSeconds(row.duration)}`],
    ['Tokens', joined(...tokens)],
    ['At worst', joined(running, waiting, kv && `KV ${kv}`, busy && `GPU ${busy}`, throttled)],
    ['Confidence', row.slow ? say(row.confidence, (score) => `${score.toFixed(2)} of 1`) : undefined],
    ['Stands for', row.weight === 1 ? undefined : counted(row.weight, 'requests, by sampling')],
    ['Request id', row.requestId],
    ['vLLM id', row.responseId],
  ];
}

function BlockerLink({ id, label, all, traceUrl, isLive, onPick }: Props & { id: Id; label: string }): JSX.Element {
  const found = all.find((row) => isSame(row, id));
  if (found) {
    return (
      <button type="button" class="jump" onClick={() => onPick(found)}>
        <b>{label} →</b>
        <span class="clip">{joined(promptText(found), found.tenant)}</span>
      </button>
    );
  }
  return (
    <p class="callout">
      Held up by trace <code>{id.traceId}</code>, which{' '}
      {isLive ? 'is still running, or is older than what the proxy keeps.' : 'is not in this file.'}{' '}
      <TraceLink href={traceLink(traceUrl, id.traceId)} />
    </p>
  );
}

function TraceLink({ href }: { href?: string }): JSX.Element | null {
  return href ? (
    <a href={href} target="_blank" rel="noreferrer">
      Open the trace ↗
    </a>
  ) : null;
}
