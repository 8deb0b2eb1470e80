import { CAUSES, type Cause, formatSeconds, keyOf, type RequestRow, remedyFor } from '@tokenwait/core';
import type { Limit } from './occupancy.ts';

/** Where the tracker puts a limit that it cannot name, the likeliest first. */
const STAND_INS = ['queue_saturation', 'unexplained', 'blocked_by_prefill', 'baseline'] as const;
const LEAST_BLOCKER_SHARE = 0.1;
const NO_GAUGE = "vLLM's spans do not show the KV cache's use";

/**
 * Amends verdicts that were reached without a KV gauge or cached counts. The tracker then takes a full KV cache for full
 * slots or for others' prefills, and all of a request's own prefill for new tokens.
 */
export function keepWithinEvidence(rows: RequestRow[], limitOf: (row: RequestRow) => Limit | undefined): void {
  const harm = new Map<string, { requests: number; seconds: number }>();
  for (const row of rows) {
    const limit = limitOf(row);
    if (limit || row.wait.queue_saturation) chargeLimit(row, limit);
    if (row.cause === 'long_prompt') row.evidence += " vLLM's span does not say whether they should have been cached.";
    if (!row.blocker) continue;
    const { requests = 0, seconds = 0 } = harm.get(keyOf(row.blocker)) ?? {};
    harm.set(keyOf(row.blocker), { requests: requests + 1, seconds: seconds + (row.blocker.seconds ?? 0) });
  }
  for (const row of rows) row.blocked &&= harm.get(keyOf(row));
}

function chargeLimit(row: RequestRow, limit: Limit | undefined): void {
  const { wait, ttft = 0, blocker } = row;
  const blockedBefore = wait.blocked_by_prefill;
  const due = Math.max(limit?.seconds ?? 0, wait.queue_saturation ?? 0);
  let moved = 0;
  for (const part of STAND_INS) {
    const left = (wait[part] ?? 0) - (due - moved);
    moved += Math.min(wait[part] ?? 0, due - moved);
    if (left > 0) wait[part] = left;
    else delete wait[part];
  }
  const charged = limit?.cause ?? 'unexplained';
  wait[charged] = (wait[charged] ?? 0) + moved;
  if (!row.slow) return;

  if (blocker?.seconds && blockedBefore) blocker.seconds *= (wait.blocked_by_prefill ?? 0) / blockedBefore;
  if ((blocker?.seconds ?? 0) < LEAST_BLOCKER_SHARE * ttft) row.blocker = undefined;
  const [cause, second] = CAUSES.toSorted((a, b) => (wait[b] ?? 0) - (wait[a] ?? 0)) as [Cause, Cause];
  if (cause === row.cause && !(STAND_INS as readonly string[]).includes(cause)) return;
  const seconds = wait[cause] ?? 0;
  row.cause = cause;
  row.remedy = remedyFor(cause);
  // As the tracker scores a lead, with two doubts: no streams and no gauge.
  row.confidence = cause === 'unexplained' ? 0 : 0.64 * (1 - (wait[second] ?? 0) / seconds / 2);
  row.evidence = sentence(cause, `${formatSeconds(seconds)} of its ${formatSeconds(ttft)} wait`, limit);
}

function sentence(cause: Cause, part: string, limit: Limit | undefined): string {
  const held = `For ${part} the engine stepped without admitting it`;
  if (cause === 'queue_saturation')
    return `${held}, with a steady ${limit?.running} requests running. If --max-num-seqs is higher, the KV cache was the limit: ${NO_GAUGE}.`;
  if (cause === 'kv_pressure')
    return `${held}, mostly with ${limit?.running} requests running. It ran up to ${limit?.mostRunning}, and no fixed number, which points to the KV cache, though ${NO_GAUGE}.`;
  if (cause === 'blocked_by_prefill') return `Other requests' prefills took ${part}.`;
  if (cause === 'long_prompt') return `The prefill of its own prompt took ${part}.`;
  if (cause === 'unexplained') return `Nothing in vLLM's spans accounts for ${part}.`;
  return `${cause === 'slow_engine' ? "The engine's slowness" : 'The API server'} took ${part}.`;
}
