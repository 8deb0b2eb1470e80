import type { Evidence } from '../evidence/evidence.ts';
import { promptTokens } from '../evidence/tokens.ts';
import type { SchedulerSample } from '../samples.ts';
import { partitionPoint } from '../series.ts';
import type { Placement } from './placements.ts';
import type { Slice } from './slices.ts';
import type { Timeline } from './timeline.ts';

export type Limit = 'queue_saturation' | 'kv_pressure';

export interface Hold {
  cause: Limit | 'unexplained';
  sample?: SchedulerSample;
  /** Of the request at the head of the queue. */
  neededTokens?: number;
}

/** A step with less prefill than this share of a full one had budget left for the next in the queue. */
const NOT_FULL = 0.7;
const NEARLY_FULL_KV = 0.95;
/** Token counts of waiting requests are guesses. */
const TOKEN_DOUBT = 1.25;
const MAX_SAMPLE_DISTANCE = 5;

/**
 * The slices in which a limit kept a request out. A step with token budget to spare would have admitted it otherwise,
 * and the gauges say which limit. Prefills between two such steps count too: the limit stood while others were let in.
 */
export function heldSlices(timeline: Timeline, own: Placement | undefined, evidence: Evidence): Map<number, Hold> {
  const { slices, placements, unclaimed } = timeline;
  const { fullStepWork = 0, slots, tokensPerByte } = evidence.learned;
  const held = new Map<number, Hold>();
  let [head, previous] = [0, undefined as number | undefined];

  const admitted = own ? Math.min(own.first, own.last + 1) : slices.length;
  for (let index = own?.earliest ?? 0; index < admitted; index++) {
    const slice = slices[index] as Slice;
    const seconds = slice.to - slice.from;
    const bare = slice.isStep ? slice.room <= slice.usualStep / 2 : (unclaimed[index] ?? 0) > seconds / 2;
    const samples = samplesAround(evidence.scheduler, slice);
    const spare = bare || (slice.isStep && slice.room < NOT_FULL * fullStepWork * slice.slowdown);
    const slotsTaken =
      samples.length > 0 && samples.every(({ running = 0 }) => running >= (slots ?? Number.POSITIVE_INFINITY));
    if (!spare && !slotsTaken) continue;

    for (let next = placements[head]; next && next !== own && Math.min(next.first, next.last + 1) <= index; ) {
      next = placements[++head];
    }
    const neededTokens = promptTokens((placements[head] ?? own)?.request ?? {}, tokensPerByte);
    const certain = bare && slice.isStep;
    const cause = limitOf(samples, neededTokens ?? 0, evidence, certain || (bare && !evidence.unseenTraffic));
    if (!cause && !certain) continue;
    const hold: Hold = { cause: cause ?? 'unexplained', sample: samples.at(-1), neededTokens };
    for (let each = cause ? (previous ?? index - 1) + 1 : index; each <= index; each++) held.set(each, hold);
    if (cause) previous = index;
  }
  return held;
}

function samplesAround(samples: readonly SchedulerSample[], { from, to }: Slice): SchedulerSample[] {
  const middle = (from + to) / 2;
  const next = partitionPoint(samples, (sample) => sample.at < middle);
  return samples.slice(Math.max(0, next - 1), next + 1).filter(({ at }) => Math.abs(at - middle) < MAX_SAMPLE_DISTANCE);
}

/** `wasHeld` says that the steps alone show a limit, so that the gauges need only say which. */
function limitOf(
  samples: SchedulerSample[],
  neededTokens: number,
  evidence: Evidence,
  wasHeld: boolean,
): Limit | undefined {
  const { slots, mostRunning } = evidence.learned;
  const running = Math.max(...samples.map((sample) => sample.running ?? -1));
  const usage = Math.max(...samples.map((sample) => sample.kvCacheUsage ?? -1));
  const capacity = samples[0]?.kvCacheTokens ?? Number.POSITIVE_INFINITY;
  if (running <= 0 || (!wasHeld && !samples.some((sample) => sample.waiting))) return undefined;
  if (slots !== undefined && running >= slots) return 'queue_saturation';
  // The whole prompt must fit, so the cache can be the limit well below 100%.
  if (usage >= NEARLY_FULL_KV || (1 - usage) * capacity < neededTokens * TOKEN_DOUBT) return 'kv_pressure';
  if (!wasHeld) return undefined;
  if (running >= (mostRunning ?? 0) - 1 && samples.some((sample) => sample.waiting)) return 'queue_saturation';
  // Slots are free, and the head of the queue may be one that we cannot size: preempted, or not ours.
  return usage > 0.5 ? 'kv_pressure' : undefined;
}
