import type { Part } from './waits.ts';

/** Each reads well after a duration. */
export const PART_NAMES: Record<Part, string> = {
  blocked_by_prefill: 'blocked by prefill',
  queue_saturation: 'queue saturation',
  kv_pressure: 'KV pressure',
  cache_miss: 'cache misses',
  long_prompt: 'long prompts',
  slow_engine: 'slow engine',
  frontend: 'API server',
  proxy: 'upload and proxy',
  unexplained: 'unexplained',
  baseline: 'ordinary steps',
};

export const count = (value: number): string => String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ',');

/** A small share does not round to nothing. */
export const percent = (share: number): string =>
  `${share < 0.095 ? Number((share * 100).toPrecision(1)) : Math.round(share * 100)}%`;
