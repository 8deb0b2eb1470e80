import { keyOf, type RequestRow, type WaitingRequest } from '@tokenwait/core';
import { useEffect, useState } from 'preact/hooks';
import { byStart } from './model/rows.ts';

export interface Now {
  waiting: WaitingRequest[];
  stuck: Record<string, number>;
  /** Those with no final verdict yet. */
  requests: RequestRow[];
}

export interface Live {
  state: 'loading' | 'live' | 'lost';
  /** In order of start. */
  rows: readonly RequestRow[];
  /** Whether older requests have been dropped, by the proxy or here. */
  forgot: boolean;
  now?: Now;
}

interface RequestsPage {
  requests: RequestRow[];
  next: number;
  total: number;
  forgotten: number;
}

/** Beyond this, drawing the chart again takes long enough to be felt. */
const MAX_ROWS = 50_000;
const POLL_MS = 1000;

/** Follows the proxy that served the page. What it has read outlives a restart of that proxy. */
export function useLive(enabled: boolean): Live {
  const [live, setLive] = useState<Live>({ state: 'loading', rows: [], forgot: false });
  useEffect(() => {
    if (!enabled) return;
    const held = new Map<string, RequestRow>();
    let [after, changed, forgot, shownAt] = [0, false, false, Number.NEGATIVE_INFINITY];
    let rows: RequestRow[] = [];
    let touchedAt = 0;
    for (const type of ['pointermove', 'keydown']) addEventListener(type, () => (touchedAt = performance.now()));

    const catchUp = async (): Promise<void> => {
      for (let read = 0; read <= MAX_ROWS; ) {
        const page = await get<RequestsPage>(`api/requests?after=${after}`);
        const restarted = page.total < after;
        after = restarted ? 0 : page.next;
        for (const row of page.requests) held.set(keyOf(row), row);
        changed ||= page.requests.length > 0;
        forgot ||= page.forgotten > 0 || held.size > MAX_ROWS;
        for (const key of held.keys()) if (held.size <= MAX_ROWS || !held.delete(key)) break;
        if (after >= page.total) return;
        read += page.requests.length || 1;
      }
    };
    const poll = async (): Promise<void> => {
      try {
        // In this order, a request that gets its verdict meanwhile is in both lists, and not in neither.
        const now = await get<Now>('api/now');
        await catchUp();
        const provisional = now.requests.filter((row) => !held.has(keyOf(row)));
        changed ||= provisional.length > 0 || rows.length !== held.size;
        // The more rows, the more a new picture costs and the less it differs: every 5 s when full.
        const age = performance.now() - shownAt;
        // And its cost would be felt in a drag, so it waits a while for the user's hand to rest.
        const isInUse = held.size > 5000 && performance.now() - touchedAt < POLL_MS && age < 30_000;
        if (changed && age >= held.size / 10 && !isInUse) {
          [rows, changed, shownAt] = [[...held.values(), ...provisional].sort(byStart), false, performance.now()];
        }
        setLive({ state: 'live', rows, forgot, now });
      } catch {
        after = 0; // The next to answer may be a new process, which counts from 0 again.
        setLive({ state: 'lost', rows, forgot });
      }
      setTimeout(poll, POLL_MS);
    };
    void poll();
  }, [enabled]);
  return live;
}

async function get<Body>(path: string): Promise<Body> {
  // Behind a gateway the page may be at /tokenwait, with no slash after it.
  const folder = location.pathname.replace(/\/?$/, '/');
  const response = await fetch(location.origin + folder + path, { signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(`${path} answered ${response.status}.`);
  return response.json();
}
