import { type Finding, LINKS, linkCountWords } from '@tokenwait/core';
import type { JSX } from 'preact';
import { joined } from '../model/format.ts';

/** What the proxy has found of its links, in the words of `tokenwait check`. A broken one is never folded away. */
export function Links({ findings }: { findings?: readonly Finding[] }): JSX.Element | null {
  if (!findings) return null;
  return (
    <section class="card" aria-label="Links">
      <header>
        <h2>Links</h2>
        <span class="soft">{linkCountWords(findings)}</span>
      </header>
      {findings.filter(({ state }) => state === 'broken').map(paragraphOf)}
      <details>
        <summary>What works, and what is missing</summary>
        {findings.filter(({ state }) => state !== 'broken').map(paragraphOf)}
      </details>
    </section>
  );
}

function paragraphOf({ link, replica, state, found, impact, remedy }: Finding): JSX.Element {
  return (
    <p key={`${link} ${replica} ${found}`} class={state === 'broken' ? 'callout warning' : 'finding'}>
      <b>{joined(LINKS[link], replica, state)}:</b> {found} <span class="soft">{impact}</span> {remedy}
    </p>
  );
}
