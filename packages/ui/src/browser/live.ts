import { type Finding, keyOf, type RequestRow, type WaitingRequest } from '@tokenwait/core';
import { useEffect, useState } from 'preact/hooks';
import { byStart } from './model/rows.ts';

export interface Now {
  waiting: WaitingRequest[];
  stuck: Record<string, number>;
  /** Those with no final verdict yet. */
  requests: RequestRow[];
  findings: Finding[];
}

export interface Live {
  /** `locked`: the proxy answers, but wants another token. */
  state: 'loading' | 'live' | 'lost' | 'locked';
  /** In order of start. */
  rows: readonly RequestRow[];
  /** Whether older requests have been dropped, by the proxy or here. */
  forgot: boolean;
  /** When each proxy that has answered this page began to keep requests. */
  startsMs: number[];
  now?: Now;
}

interface RequestsPage {
  requests: RequestRow[];
  next: number;
  total: number;
  forgotten: number;
  startedMs: number;
}

/** Beyond this, drawing the chart again takes long enough to be felt. */
const MAX_ROWS = 50_000;
const POLL_MS = 1000;

class TokenRefused extends Error {}

/** Only in memory. Without it, the browser sends what it was given when the page loaded. */
let authorization: string | undefined;

export function giveToken(token: string): void {
  // Basic, since a header cannot hold every character that a token can.
  authorization = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`:${token.trim()}`)))}`;
}

/** Follows the proxy that served the page. What it has read outlives a restart of that proxy. */
export function useLive(enabled: boolean): Live {
  const [live, setLive] = useState<Live>({ state: 'loading', rows: [], forgot: false, startsMs: [] });
  useEffect(() => {
    if (!enabled) return;
    const held = new Map<string, RequestRow>();
    let [after, changed, forgot, shownAt] = [0, false, false, Number.NEGATIVE_INFINITY];
    let rows: RequestRow[] = [];
    let startsMs: number[] = [];
    let touchedAt = 0;
    for (const type of ['pointermove', 'keydown']) addEventListener(type, () => (touchedAt = performance.now()));

    const catchUp = async (): Promise<void> => {
      for (let read = 0; read <= MAX_ROWS; ) {
        const page = await get<RequestsPage>(`api/requests?after=${after}`);
        // A new process numbers its requests from 0 again.
        const isNew = page.startedMs !== startsMs.at(-1);
        if (isNew) startsMs = [...startsMs.filter((ms) => ms !== page.startedMs), page.startedMs];
        if (isNew && after > 0) {
          [after, read] = [0, read + 1];
          continue;
        }
        after = page.next;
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
        // The more rows, the more a new picture costs and the less it differs: every 10 s when full.
        const age = performance.now() - shownAt;
        // And its cost would be felt in a drag, so it waits a while for the user's hand to rest.
        const isInUse = held.size > 5000 && performance.now() - touchedAt < POLL_MS && age < 30_000;
        if (changed && age >= held.size / 5 && !isInUse) {
          [rows, changed, shownAt] = [[...held.values(), ...provisional].sort(byStart), false, performance.now()];
        }
        setLive({ state: 'live', rows, forgot, startsMs, now });
      } catch (error) {
        setLive({ state: error instanceof TokenRefused ? 'locked' : 'lost', rows, forgot, startsMs });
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
  const response = await fetch(location.origin + folder + path, {
    // The proxy then refuses without a challenge, and the browser opens no dialog of its own.
    headers: { 'x-requested-with': 'tokenwait', ...(authorization && { authorization }) },
    signal: AbortSignal.timeout(10_000),
  });
  if (response.status === 401) throw new TokenRefused();
  if (!response.ok) throw new Error(`${path} answered ${response.status}.`);
  return response.json();
}
