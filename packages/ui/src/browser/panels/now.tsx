import { formatSeconds, keyOf, openRequestsOf, overdueWords } from '@tokenwait/core';
import type { JSX } from 'preact';
import type { Now } from '../live.ts';
import { count, joined } from '../model/format.ts';

const MAX_LISTED_REQUESTS = 100;
/** Those after them run the fewest requests. */
const MAX_LISTED_TENANTS = 8;

export function WaitingNow({ now }: { now?: Now }): JSX.Element {
  // An unstreamed request shows nothing until it ends. Where vLLM's gauges do not show that it runs, it may be waiting.
  const unknown = (now?.requests ?? []).filter(({ outcome, stage }) => outcome === 'open' && !stage);
  const waiting = [
    ...(now?.waiting ?? []).map((request) => ({ ...request, isUnsure: false })),
    ...unknown.map((row) => ({ ...row, seconds: row.duration, isUnsure: true })),
  ].sort((a, b) => b.seconds - a.seconds);
  const { tenants = [], overdue } = openRequestsOf(now?.requests ?? []) ?? {};
  const stages = (['running', 'waiting', 'unknown'] as const).slice(0, unknown.length > 0 ? 3 : 2);
  return (
    <section class="card" aria-label="Waiting now">
      <header>
        <h2>Waiting now</h2>
      </header>
      {overdue && <p class="callout warning">{overdueWords(overdue)}</p>}
      {waiting.length === 0 ? (
        <p class="soft">
          {now ? 'No request is known to be waiting for its first token.' : 'Unknown until the proxy answers.'}
        </p>
      ) : (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls.
        <ul class="waiting" tabIndex={0}>
          {waiting.slice(0, MAX_LISTED_REQUESTS).map((request) => (
            <li key={keyOf(request)}>
              <b>{`${request.isUnsure ? '≤ ' : ''}${formatSeconds(request.seconds)}`}</b>
              <span class="clip">{joined(request.tenant, request.model, request.replica)}</span>
              <code title={request.traceId}>{request.traceId.slice(0, 8)}</code>
            </li>
          ))}
        </ul>
      )}
      {unknown.length > 0 && (
        <p class="note">≤ No token of it can be seen, as where it is not streamed. It may be running.</p>
      )}
      {tenants.length > 0 && (
        <table>
          <thead>
            <tr>
              <td />
              {stages.map((stage) => (
                <th key={stage}>{stage}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {tenants.slice(0, MAX_LISTED_TENANTS).map((each) => (
              <tr key={each.tenant}>
                <th>{each.tenant ?? '(no tenant)'}</th>
                {stages.map((stage) => (
                  <td key={stage}>{count(each[stage])}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </section>
  );
}
