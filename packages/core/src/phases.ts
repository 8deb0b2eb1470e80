import { clamp } from './numbers.ts';
import type { EngineTiming, RequestRecord } from './record.ts';

/** The chunks of one scheduler step come closer together than this, and few engines step faster. */
export const MIN_STEP_SECONDS = 0.002;

export const PHASES = ['ingress', 'tokenize', 'handoff', 'queue_wait', 'prefill', 'decode'] as const;
export type PhaseName = (typeof PHASES)[number];

export interface Phase {
  name: PhaseName;
  from: number;
  to: number;
}

/** vLLM's durations come from another process and clock, and its timestamps are taken up to a short step apart. */
export const CLOCK_TOLERANCE_SECONDS = 0.02;

/** Joins the engine's durations to what we saw, and with them settles when the first token came. */
export function withEngineTiming(record: RequestRecord, timing: EngineTiming): RequestRecord {
  if (record.sentAt === undefined) return record;
  const earliest = record.sentAt + timing.queue + timing.prefill;
  const candidates = record.streamed
    ? // An opening event with no output is the first token only if the engine could have had one by then.
      [record.firstEventAt, record.firstOutputAt]
    : [timing.decode === undefined ? undefined : record.endedAt - timing.decode];
  const fits = (at: number | undefined): at is number => at !== undefined && at >= earliest - CLOCK_TOLERANCE_SECONDS;
  const firstTokenAt = [record.firstTokenAt, ...candidates].filter(fits).sort((a, b) => a - b)[0];
  if (firstTokenAt === undefined) return record;
  return { ...record, timing, firstTokenAt: clamp(firstTokenAt, record.sentAt, record.endedAt) };
}

/** When the wait for a first token ended, with or without one. Unknown where a token may have come unseen. */
export function waitEndOf(record: RequestRecord): number | undefined {
  if (record.firstTokenAt !== undefined) return record.firstTokenAt;
  // A prefill leg is not streamed, but its reply is its one token.
  return record.generates && (record.streamed || record.leg === 'prefill') && !record.unobserved
    ? record.endedAt
    : undefined;
}

/** vLLM sends a stream's headers at least a step before its first token. A gateway can hold them back until then. */
export function headersCameLate(headersAt: number | undefined, firstTokenAt: number | undefined): boolean {
  return headersAt !== undefined && firstTokenAt !== undefined && firstTokenAt - headersAt < MIN_STEP_SECONDS;
}

/** In order, with no gap or overlap, from the request's start to its end. Empty where nothing splits the request. */
export function phasesOf(record: RequestRecord): Phase[] {
  const { startedAt, sentAt, headersAt, firstTokenAt, endedAt, timing } = record;
  if (sentAt === undefined) return record.generates ? [{ name: 'ingress', from: startedAt, to: endedAt }] : [];
  const waitEnd = waitEndOf(record);
  if (waitEnd === undefined) return [];

  const phases: Phase[] = [];
  let from = startedAt;
  const add = (name: PhaseName, until: number): void => {
    const to = clamp(until, from, endedAt);
    phases.push({ name, from, to });
    from = to;
  };
  const scheduledAt = waitEnd - (timing?.prefill ?? 0);
  const queuedAt = scheduledAt - (timing?.queue ?? 0);
  const accepted = firstTokenAt !== undefined || (headersAt !== undefined && record.outcome !== 'rejected');

  add('ingress', sentAt);
  // Headers can reach us after the engine has the request. Its own durations then win. Only vLLM's mark
  // the end of tokenizing: SGLang holds its own until the first token.
  const hasTokenize = record.streamed && !record.otherEngine;
  if (hasTokenize) add('tokenize', accepted ? Math.min(headersAt ?? sentAt, queuedAt) : endedAt);
  if (!accepted && hasTokenize) return phases;
  add('handoff', queuedAt);
  if (timing) add('queue_wait', scheduledAt);
  if (timing && (firstTokenAt !== undefined || timing.prefill > 0)) add('prefill', waitEnd);
  if (firstTokenAt !== undefined) add('decode', endedAt);
  return phases;
}

/** Of one sequence, taking a request's sequences to be equally long. */
export function secondsPerToken(record: RequestRecord): number | undefined {
  const tokens = (record.outputTokens ?? 0) / (record.sequences ?? 1);
  if (record.firstTokenAt === undefined || tokens < 2) return undefined;
  return ((record.lastTokenAt ?? record.endedAt) - record.firstTokenAt) / (tokens - 1) || undefined;
}
