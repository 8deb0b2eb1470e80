// What a recording holds that the simulator does not, and whether a replay came close enough to predict from.
import { valueIn } from '../engine/saved-model.ts';
import { parseFingerprints } from '../fingerprints.ts';
import { formatCount, formatSeconds, median } from '../numbers.ts';
import { endMsOf, type RequestRow } from '../row.ts';
import type { Simulated } from '../simulator/simulate.ts';
import { percent, plural } from '../summary/format.ts';
import { groupBy, weightOf } from '../summary/weighted.ts';
import { type Figures, factorsBetween, MAX_HEADROOM } from './figures.ts';
import type { Model } from './present.ts';
import { engineOf, hasSize } from './traffic.ts';

/** Fewer requests than this cannot fix the costs. */
const MIN_REQUESTS = 30;
/** For the figure that is furthest off, and the next two. Two real runs can differ by a third in one, but seldom in most. */
const MAX_FACTORS = [1.5, 1.3, 1.2];
/**
 * Percentiles can agree by luck. So at most this share of the single decodes may be off by this factor, and at most this
 * share of the waits may be on the wrong side of their target by it.
 */
const MAX_TIME_FACTOR = 1.5;
const MAX_STRAY_SHARE = 0.15;
/** More traffic is the same requests in less time. A queue settles in a few times a request's duration and its target. */
const MIN_STAYS_TO_SETTLE = 5;
/** Waits that the simulator leaves out, by the cause that names them. */
const UNMODELLED: Record<string, string> = {
  adapter_wait: 'waits for LoRA adapters',
  grammar_compile: 'the compiling of grammars',
  kv_transfer: 'KV transfers',
  engine_stalled: 'a stalled engine',
  slow_engine: 'an engine that slows down',
};

/** Why these requests cannot be simulated at all. */
export function obstacleIn(rows: readonly RequestRow[]): string | undefined {
  if (rows.some((row) => row.leg || row.legs)) return 'Disaggregated prefill is not simulated.';
  const server = valueIn(rows.findLast((row) => row.replicaConfig)?.replicaConfig, 'server');
  if (server) return `The server is ${server}, and only vLLM's scheduler is simulated.`;
  const usable = rows.filter((row) => hasSize(row) && row.ttft).length;
  if (usable < Math.max(MIN_REQUESTS, rows.length / 4))
    return `At least ${MIN_REQUESTS} requests, and a quarter of all, must have a TTFT and token counts. That holds for ${formatCount(usable)} of ${plural(rows.length, 'request')}.`;
  const engines = [...groupBy(rows, engineOf).values()];
  const models = engines.map((own) => new Set(own.flatMap((row) => row.model ?? []))).filter(({ size }) => size > 0);
  if (models.some((own) => ![...own].some((model) => models[0]?.has(model))))
    return 'The replicas serve different models. Take one, with --model or --replica.';
  return undefined;
}

export const lacksFingerprints = (rows: readonly RequestRow[]): boolean => !rows.some((row) => row.fingerprints);

export function keysIn(rows: readonly RequestRow[]): number {
  return new Set(rows.flatMap((row) => parseFingerprints(row.fingerprints ?? '')?.keyId ?? [])).size;
}

export function caveatsOf(rows: readonly RequestRow[], { calls, targets }: Model): string[] {
  const count = (test: (row: RequestRow) => unknown): number => rows.filter(test).length;
  const unsized = count((row) => !hasSize(row));
  const estimated = count((row) => row.ttftEstimated);
  const following = calls.filter((call) => call.follows).length;
  const unmodelled = [
    ...Object.keys(UNMODELLED).flatMap((name) =>
      count((row) => row.cause === name || row.decode?.cause === name) ? (UNMODELLED[name] as string) : [],
    ),
    ...(count((row) => row.acceptanceLength) ? ['speculative decoding, but for its mean effect on a step'] : []),
    ...(count((row) => Number(valueIn(row.replicaConfig, 'kv_offloading_size'))) ? ['KV offloading'] : []),
  ];
  const sampled = count((row) => weightOf(row) > 1) > 0;
  const seconds = calls.at(-1)?.at ?? 0;
  const staySeconds = (median(rows.map((row) => row.duration)) ?? 0) + (median(targets.map(({ ttft }) => ttft)) ?? 0);
  const settlingFactor = Math.max(1, seconds / (MIN_STAYS_TO_SETTLE * staySeconds));
  return [
    settlingFactor < MAX_HEADROOM &&
      `The recording lasts ${formatSeconds(seconds)}. With ${settlingFactor < 1.05 ? 'more' : `over ${+settlingFactor.toFixed(1)} times the`} traffic, it ends before a queue has built up, so a load that stays may do worse than the headroom or a prediction says.`,
    sampled && 'The spans are sampled. Copies of those that were kept stand in for the others, at random times.',
    !sampled && seesOtherTraffic(rows) && 'vLLM ran more requests than these spans show. The others are not simulated.',
    unsized > 0 && `${plural(unsized, 'request')} had no token counts, and took the size of others.`,
    count((row) => row.ttft === undefined && row.outcome === 'client_closed') > 0 &&
      'Clients that gave up do so after the same wait. The others never do.',
    estimated > 0 && `The measured TTFT of ${plural(estimated, 'request')} is itself an estimate.`,
    following > 0 &&
      `${plural(following, 'request')} came as another's answer ended, so their clients are simulated as waiting for each answer.`,
    lacksFingerprints(rows) &&
      'The spans have no fingerprints, so cache hits stay as they were, whatever the cache, the replicas and the routing.',
    unmodelled.length > 0 && `Not simulated: ${unmodelled.join('; ')}.`,
  ].filter((note) => typeof note === 'string');
}

/** Whether vLLM's gauge of running requests is clearly over the number of ours that were open, for many of them. */
function seesOtherTraffic(rows: readonly RequestRow[]): boolean {
  const excess = [...groupBy(rows, engineOf).values()].flatMap((own) => {
    const probes = own.filter((row, index) => row.running && index % Math.ceil(own.length / MIN_REQUESTS) === 0);
    return probes.map((row) => {
      const near = own.filter((other) => other.startMs <= endMsOf(row) && endMsOf(other) >= row.startMs);
      const openAt = (ms: number): number => near.filter((other) => other.startMs <= ms && ms <= endMsOf(other)).length;
      const arrivals = near.filter((other) => other.startMs >= row.startMs).slice(0, 10 * MIN_REQUESTS);
      return (row.running as number) - Math.max(...arrivals.map((other) => openAt(other.startMs)));
    });
  });
  return (median(excess) ?? 0) >= 1;
}

/** Why a replay of the present is too far from the recording to predict from, if it is. */
export function misfitOf(
  measured: Figures,
  baseline: Figures,
  { calls, targets, counted }: Model,
  { ttft, decode }: Simulated,
): string | undefined {
  const factors = factorsBetween(measured, baseline).sort((a, b) => b - a);
  if (MAX_FACTORS.some((most, index) => (factors[index] ?? 1) > most))
    return `A simulation of the present is off by up to ${percent((factors[0] as number) - 1)} from what was measured. Stating the settings with --current may help.`;
  const shareOver = (factor: number): number =>
    counted.filter((index) => (ttft[index] as number) > factor * (targets[index]?.ttft ?? 0)).length / counted.length;
  const [least, most] = [shareOver(MAX_TIME_FACTOR), shareOver(1 / MAX_TIME_FACTOR)];
  if (measured.slow < least - MAX_STRAY_SHARE || measured.slow > most + MAX_STRAY_SHARE)
    return `In a simulation of the present, ${percent(baseline.slow)} of the requests miss their TTFT target, where ${percent(measured.slow)} did. Stating the settings with --current may help.`;
  const strays = calls.flatMap(({ row, measured, outputTokens }, index) => {
    const factor = (decode[index] as number) / (outputTokens - 1) / (row.itl ?? Number.NaN);
    return measured && !row.ttftEstimated && factor > 0 ? Number(Math.max(factor, 1 / factor) > MAX_TIME_FACTOR) : [];
  });
  const share = strays.filter(Boolean).length / strays.length;
  return share > MAX_STRAY_SHARE
    ? `In a simulation of the present, ${percent(share)} of the requests decode much faster or slower than they did, as if the engine's speed changed or the replicas differ.`
    : undefined;
}
