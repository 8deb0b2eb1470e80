import { type Analysis, goodputWords, precisePercent, TARGET_RESULTS, wasteWords } from '@tokenwait/core';
import type { JSX } from 'preact';
import { joined } from '../model/format.ts';
import { Remedy } from './prose.tsx';

/** How much of the engines' work was of use. */
export function Goodput({ analysis }: { analysis: Analysis }): JSX.Element | null {
  const { goodput, targetResults, waste } = analysis;
  const wasted = waste ? wasteWords(waste) : [];
  if (goodput === undefined && wasted.length === 0) return null;
  return (
    <section class="card" aria-label="Goodput and waste">
      <header>
        <h2>Goodput</h2>
        <b>{goodput === undefined ? 'unknown' : precisePercent(goodput)}</b>
      </header>
      <div class="shares">
        {TARGET_RESULTS.filter((result) => targetResults[result] > 0).map((result) => (
          <i key={result} class={result} style={{ flexGrow: targetResults[result] }} />
        ))}
      </div>
      {goodput !== undefined && <p>{goodputWords(analysis)}.</p>}
      {wasted.length > 0 && <h3>Waste</h3>}
      {wasted.map(([label, tokens, share]) => (
        <p class="waste" key={label}>
          {label} <span class="soft">{joined(tokens, share)}</span>
        </p>
      ))}
      {waste?.remedy && <Remedy text={waste.remedy} />}
    </section>
  );
}
