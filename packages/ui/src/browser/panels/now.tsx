import { formatSeconds, keyOf, openRequestsOf, overdueWords } from '@tokenwait/core';
import type { JSX } from 'preact';
import type { Live, Now } from '../live.ts';
import { count, joined } from '../model/format.ts';

export function Banners({ live }: { live: Live }): JSX.Element {
  return (
    <>
      {live.state === 'lost' && (
        <p class="banner" role="alert">
          <b>The proxy does not answer.</b> This is what the page last read. It keeps trying.
        </p>
      )}
      {Object.entries(live.now?.stuck ?? {}).map(([replica, seconds]) => (
        <p class="banner" key={replica}>
          <b role="alert">Replica {replica} is stuck.</b> Requests are waiting, and it has made no step for{' '}
          {Math.round(seconds)} s. Take it out of rotation and read vLLM's log.
        </p>
      ))}
    </>
  );
}

/** The most that the proxy lists for one replica. */
const MAX_LISTED_REQUESTS = 100;

export function WaitingNow({ now }: { now?: Now }): JSX.Element {
  const waiting = now?.waiting ?? [];
  const { tenants = [], overdue } = openRequestsOf(now?.requests ?? []) ?? {};
  const running = tenants.filter((each) => each.running > 0).slice(0, MAX_LISTED_REQUESTS);
  return (
    <section class="card" aria-label="Waiting now">
      <header>
        <h2>Waiting now</h2>
        {waiting.length > 0 && (
          <span class="soft">
            {waiting.length < MAX_LISTED_REQUESTS ? waiting.length : `${MAX_LISTED_REQUESTS} or more`}
          </span>
        )}
      </header>
      {overdue && <p class="callout">{overdueWords(overdue)}</p>}
      {waiting.length === 0 ? (
        <p class="soft">
          {now ? 'No request is known to be waiting for its first token.' : 'Unknown until the proxy answers.'}
        </p>
      ) : (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls.
        <ul class="waiting" tabIndex={0}>
          {waiting.slice(0, MAX_LISTED_REQUESTS).map((request) => (
            <li key={keyOf(request)}>
              <b>{formatSeconds(request.seconds)}</b>
              <span class="clip">{joined(request.tenant, request.model, request.replica)}</span>
              <code title={request.traceId}>{request.traceId.slice(0, 8)}</code>
            </li>
          ))}
        </ul>
      )}
      {running.length > 0 && <h3>Running now</h3>}
      <ul class="waiting">
        {running.map((each) => (
          <li key={each.tenant}>
            <b>{count(each.running)}</b>
            <span class="clip">{each.tenant ?? 'with no tenant'}</span>
          </li>
        ))}
      </ul>
    </section>
  );
}
