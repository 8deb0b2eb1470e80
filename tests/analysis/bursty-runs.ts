// The yardstick for diff's false alarms and misses. It was fixed before the statistics were written: do not change it.
import type { RequestRow } from '@tokenwait/core';

export const CORRELATIONS = [0, 0.5, 0.8, 0.9];

/** Two ways to double P99: every request takes twice as long, or only the slowest twentieth does. */
export type Doubling = 'all' | 'tail';

const MEDIAN = 0.2;
/** P99 is four times the median. */
const SPREAD = 0.6;
const SLOWEST_TWENTIETH = 1.645;

/** Poisson arrivals, 5 a second. The logarithm of TTFT is a Gaussian AR(1) series with this lag-1 correlation. */
export function burstyRun(seed: number, correlation: number, doubling?: Doubling, requests = 2000): RequestRow[] {
  let state = seed;
  const uniform = (): number => {
    state = (state + 0x9e3779b9) | 0;
    let mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return (((mixed ^ (mixed >>> 15)) >>> 0) + 0.5) / 2 ** 32;
  };
  const normal = (): number => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
  let [level, startMs] = [normal(), 1_800_000_000_000];
  return Array.from({ length: requests }, (_, index) => {
    level = correlation * level + Math.sqrt(1 - correlation ** 2) * normal();
    startMs -= 200 * Math.log(uniform());
    const healthy = MEDIAN * Math.exp(SPREAD * level);
    const added = doubling === 'all' || (doubling === 'tail' && level > SLOWEST_TWENTIETH) ? healthy : 0;
    return {
      traceId: (seed * requests + index + 1).toString(16).padStart(32, '0'),
      spanId: '0000000000000001',
      startMs,
      duration: healthy + added + 1,
      outcome: 'ok',
      ttft: healthy + added,
      phases: { queue_wait: added, prefill: healthy, decode: 1 },
      wait: { baseline: healthy / 4, long_prompt: (3 * healthy) / 4, queue_saturation: added },
    };
  });
}
