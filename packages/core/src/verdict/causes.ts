import type { Neighbour } from '../evidence/evidence.ts';
import { promptTokens } from '../evidence/tokens.ts';
import type { RequestId } from '../record.ts';

export const CAUSES = [
  'blocked_by_prefill',
  'queue_saturation',
  'kv_pressure',
  'cache_miss',
  'long_prompt',
  'slow_engine',
  'frontend',
  'proxy',
  'unexplained',
] as const;
export type Cause = (typeof CAUSES)[number];

/** What a wait is split into. */
export const PARTS = [...CAUSES, 'baseline'] as const;
export const WAIT_ATTRIBUTES = PARTS.map((part) => [part, `tokenwait.wait.${part}`] as const);

export type DecodeLoss = 'stalled_by_prefill' | 'preempted' | 'slow_engine' | 'slow_client' | 'unexplained';
export type DecodeCause = DecodeLoss | 'none' | 'long_output';

export interface Blocker extends RequestId {
  tenant?: string;
  /** Of the victim's time. */
  seconds: number;
  tokens?: number;
}

export interface Targets {
  /** Seconds. */
  ttft: number;
  tokensPerSecond: number;
  /** Name no blocker of another tenant. */
  isolateTenants: boolean;
}

/** A named blocker cost its victim at least this share of the time, and a cause is at least this share of it. */
export const LEAST_SHARE = 0.1;

export function largest<Key>(parts: Iterable<[Key, number]>): [Key, number][] {
  return [...parts].sort((a, b) => b[1] - a[1]);
}

export function blockerOf(
  work: Map<Neighbour, number>,
  victimSeconds: number,
  tokensPerByte: number,
): Blocker | undefined {
  const [[request, seconds] = []] = largest(work);
  if (!request || seconds === undefined || seconds < LEAST_SHARE * victimSeconds) return undefined;
  const { traceId, spanId, tenant } = request;
  return { traceId, spanId, tenant, seconds, tokens: promptTokens(request, tokensPerByte) };
}

export function mayName(
  blocker: Blocker | undefined,
  tenant: string | undefined,
  targets: Targets,
): Blocker | undefined {
  return targets.isolateTenants && blocker?.tenant !== tenant ? undefined : blocker;
}
