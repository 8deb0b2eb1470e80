import type { JSX } from 'preact';
import type { Live } from '../live.ts';

export function Empty({ state }: { state: Live['state'] | 'file' }): JSX.Element {
  return (
    <section class="card empty">
      {state === 'loading' && <h2>Reading the proxy's requests…</h2>}
      {(state === 'lost' || state === 'locked') && <h2>Nothing to show until the proxy answers</h2>}
      {state === 'file' && (
        <>
          <h2>This report holds no requests</h2>
          <p>Check the source and the filters of the command that wrote it.</p>
        </>
      )}
      {state === 'live' && (
        <>
          <h2>No request has come yet</h2>
          <p>
            Point your clients at the proxy's <code>--port</code>, not at this one or at vLLM's. Each request appears
            here as soon as it is sent on.
          </p>
          <p>
            To see the page full first, run <code>tokenwait demo</code>.
          </p>
        </>
      )}
    </section>
  );
}
