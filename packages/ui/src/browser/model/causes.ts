import { CAUSES, type Cause, type RequestRow } from '@tokenwait/core';

export type Kind = Cause | 'none';

/** A shape for each, as a path round the origin in a box of 12, so that colour is never the only sign. */
export const KINDS: Record<Kind, { label: string; path: string }> = {
  none: { label: 'Not slow', path: 'M-2.4 0a2.4 2.4 0 1 0 4.8 0a2.4 2.4 0 1 0-4.8 0z' },
  blocked_by_prefill: { label: 'Blocked by prefill', path: 'M0-5.4 5.4 4.2H-5.4z' },
  queue_saturation: { label: 'Queue saturation', path: 'M-4-4h8v8h-8z' },
  kv_pressure: { label: 'KV pressure', path: 'M0 5.4 5.4-4.2H-5.4z' },
  cache_miss: { label: 'Cache miss', path: 'M-3-5 0-2 3-5 5-3 2 0 5 3 3 5 0 2-3 5-5 3-2 0-5-3z' },
  long_prompt: { label: 'Long prompt', path: 'M0-5.8 5.2 0 0 5.8-5.2 0z' },
  slow_engine: { label: 'Slow engine', path: 'M0-6 1.8-2 6-1.7 2.8 1.2 3.8 5.4 0 3.1-3.8 5.4-2.8 1.2-6-1.7-1.8-2z' },
  frontend: { label: 'Frontend', path: 'M-1.7-5.2h3.4v3.5h3.5v3.4H1.7v3.5h-3.4V1.7h-3.5v-3.4h3.5z' },
  proxy: { label: 'Proxy or upload', path: 'M-5-4.8 0-1.2 5-4.8v9.6L0 1.2-5 4.8z' },
  unexplained: {
    label: 'Unexplained',
    path: 'M-4.8 0a4.8 4.8 0 1 0 9.6 0a4.8 4.8 0 1 0-9.6 0zM-2.6 0a2.6 2.6 0 1 1 5.2 0a2.6 2.6 0 1 1-5.2 0z',
  },
};

/** Drawn above a mark: the request ended with no token, so its true wait is somewhere higher. */
export const LOWER_BOUND_PATH = 'M0-6v-7M-2.6-10.2 0-13l2.6 2.8';

const KNOWN = new Set<string | undefined>(CAUSES);

/** A file from a later release may hold a cause that this one has no name for. */
export function kindOf({ cause, slow }: RequestRow): Kind {
  if (KNOWN.has(cause)) return cause as Cause;
  return slow ? 'unexplained' : 'none';
}

export function labelOf(row: RequestRow): string {
  const unjudged = row.slow === undefined && kindOf(row) === 'none';
  return unjudged ? 'No verdict' : KINDS[kindOf(row)].label;
}
