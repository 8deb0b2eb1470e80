// What must be known before any figure is believed.
import { outagesOf, outageWords, type RequestRow } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { PageData } from '../../page-data.ts';
import { giveToken, type Live } from '../live.ts';
import { clock } from '../model/format.ts';

export function Banners({
  data,
  live,
  rows,
}: {
  data: PageData;
  live: Live;
  rows: readonly RequestRow[];
}): JSX.Element {
  const outages = useMemo(() => data.analysis?.outages ?? outagesOf(rows), [rows]);
  return (
    <>
      {live.state === 'lost' && (
        <p class="banner" role="alert">
          <b>The proxy does not answer.</b> This is what the page last read. It keeps trying.
        </p>
      )}
      {live.state === 'locked' && <TokenForm />}
      {outages.map((outage) => {
        const [headline, detail] = outageWords(outage, clock);
        return (
          <p class="banner" key={outage.replica}>
            <b role="alert">{headline}</b> {detail}
          </p>
        );
      })}
      {Object.entries(live.now?.stuck ?? {}).map(([replica, seconds]) => (
        <p class="banner" key={replica}>
          <b role="alert">Replica {replica} is stuck.</b> Requests are waiting, and it has made no step for{' '}
          {Math.round(seconds)} s. Take it out of rotation and read vLLM's log.
        </p>
      ))}
      {Object.entries(data.coverage ?? {}).map(
        ([title, { complete, notes }]) =>
          !complete && (
            <p class="banner warning" key={title}>
              <b role="alert">{title}: incomplete.</b> {notes.join(' ')}
            </p>
          ),
      )}
      {data.warnings?.map((warning) => (
        <p class="banner warning" role="alert" key={warning}>
          {warning}
        </p>
      ))}
    </>
  );
}

function TokenForm(): JSX.Element {
  const [hasTried, setTried] = useState(false);
  const onSubmit = (event: SubmitEvent): void => {
    event.preventDefault();
    const form = event.target as HTMLFormElement;
    giveToken(String(new FormData(form).get('token')));
    form.reset();
    setTried(true);
  };
  return (
    <form class="banner warning" onSubmit={onSubmit}>
      <span>
        <b role="alert">The proxy asks for its admin token.</b>{' '}
        {hasTried ? 'If this stays, that was not the one.' : 'It may have been restarted with another.'}
      </span>
      <input type="password" name="token" aria-label="Admin token" maxLength={4096} required />
      <button type="submit">Connect</button>
    </form>
  );
}

/** What was read and what was skipped, where a banner does not say so already. */
export function Coverage({ coverage = {} }: Pick<PageData, 'coverage'>): JSX.Element {
  const complete = Object.entries(coverage).filter(([, each]) => each.complete);
  return (
    <>
      {complete.map(([title, { notes }]) => (
        <section class="card" aria-label={title} key={title}>
          <h2>{title}</h2>
          {notes.map((note) => (
            <p class="note" key={note}>
              {note}
            </p>
          ))}
        </section>
      ))}
    </>
  );
}
