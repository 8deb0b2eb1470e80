import type { RequestRow } from '../row.ts';
import { meanOf, weightOf } from './weighted.ts';

/** Whether a request met all of its targets, or else the first way in which it missed them. */
export const TARGET_RESULTS = ['met', 'failed', 'slow_ttft', 'slow_decode'] as const;
export type TargetResult = (typeof TARGET_RESULTS)[number];

export interface Goodput {
  /** Of the requests that can be judged, the share that met all of their targets. */
  goodput?: number;
  targetResults: Record<TargetResult, number>;
}

const FAILED_OUTCOMES = new Set<RequestRow['outcome']>(['upstream_error', 'truncated', 'timeout', 'rejected']);

/** The client got an error, or a broken answer. A refusal counts: a smaller `--max-model-len` shows as nothing else. */
export const hasFailed = ({ outcome }: RequestRow): boolean => FAILED_OUTCOMES.has(outcome);

export const failureShareOf = (rows: readonly RequestRow[]): number | undefined =>
  meanOf(rows, (row) => Number(hasFailed(row)));

/** `long_output` is the one decode cause that is given to a request within its target. */
export const decodedSlowly = ({ decode }: RequestRow): boolean =>
  decode !== undefined && decode.cause !== 'none' && decode.cause !== 'long_output';

/** Absent where that cannot be told: the TTFT is unknown, or the client left before the target had passed. */
export function targetResultOf(row: RequestRow): TargetResult | undefined {
  if (hasFailed(row)) return 'failed';
  if (row.slow) return 'slow_ttft';
  if (row.ttft === undefined) return undefined;
  return decodedSlowly(row) ? 'slow_decode' : 'met';
}

export function goodputOf(rows: readonly RequestRow[]): Goodput {
  const targetResults = { met: 0, failed: 0, slow_ttft: 0, slow_decode: 0 };
  let judged = 0;
  for (const row of rows) {
    const result = targetResultOf(row);
    if (!result) continue;
    targetResults[result] += weightOf(row);
    judged += weightOf(row);
  }
  const goodput = judged > 0 ? targetResults.met / judged : undefined;
  for (const result of TARGET_RESULTS) targetResults[result] = Math.round(targetResults[result]);
  return { goodput, targetResults };
}
