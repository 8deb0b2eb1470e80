// All that the user has chosen lives in the address, so that it outlasts a reload, can be shared, and Back undoes it.
import { FILTERS, type FilterName, type TimeRange } from '@tokenwait/core';
import { useEffect, useState } from 'preact/hooks';

export interface Choice extends Partial<Record<FilterName, string>> {
  /** The key of the picked request. */
  request?: string;
  /** Of a report of two runs. */
  side?: 'before' | 'after';
  lastMs?: number;
  zoom?: TimeRange;
  selection?: TimeRange;
}

/** With `replace`, Back skips what was chosen before, as for each step of a held key. */
export type Choose = (change: Choice, replace?: boolean) => void;

export function useChoice(): [Choice, Choose] {
  const [choice, setChoice] = useState(() => choiceIn(location.hash));
  useEffect(() => addEventListener('hashchange', () => setChoice(choiceIn(location.hash))), []);
  const choose: Choose = (change, replace = false) => {
    const next = { ...choice, ...change };
    if (hashOf(next) === hashOf(choice)) return;
    setChoice(next);
    try {
      history[replace ? 'replaceState' : 'pushState'](null, '', hashOf(next));
    } catch {
      // Sandboxed previews refuse, and so do some browsers while a key is held down. The choice stands.
    }
  };
  return [choice, choose];
}

export function hashOf({ lastMs, zoom, selection, ...names }: Choice): string {
  const rangeText = (range?: TimeRange): string | undefined => range && `${range.from}-${range.to}`;
  const all = { ...names, last: lastMs?.toString(), zoom: rangeText(zoom), range: rangeText(selection) };
  const given = Object.entries(all).filter((pair): pair is [string, string] => Boolean(pair[1]));
  return `#${new URLSearchParams(given.sort())}`;
}

/** What makes no sense is left out, since links get cut and edited. */
export function choiceIn(hash: string): Choice {
  // The links of 0.1.0 hold only the key of a request.
  const params = new URLSearchParams(hash.slice(1).replace(/^[\da-f]+-[\da-f]+$/, 'request=$&'));
  const text = (name: string): string | undefined => params.get(name) || undefined;
  const range = (name: string): TimeRange | undefined => {
    const [from = 0, to = 0] =
      /^(\d{1,14})-(\d{1,14})$/
        .exec(text(name) ?? '')
        ?.slice(1)
        .map(Number) ?? [];
    return from < to ? { from, to } : undefined;
  };
  return {
    ...Object.fromEntries(FILTERS.map((name) => [name, text(name)])),
    request: text('request'),
    side: (['before', 'after'] as const).find((side) => side === text('side')),
    lastMs: Number(text('last')) > 0 ? Number(text('last')) : undefined,
    zoom: range('zoom'),
    selection: range('range'),
  };
}
