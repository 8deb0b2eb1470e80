import type { Evidence } from '../evidence/evidence.ts';
import { highest, lowest, formatSeconds as time } from '../numbers.ts';
import type { RequestRecord } from '../record.ts';
import type { CacheMiss } from './cache-miss.ts';
import type { Blocker, Cause, DecodeCause } from './causes.ts';
import type { WaitSplit } from './split-wait.ts';

/** An exporter that has said nothing new for longer than this may be frozen. */
const FRESH_GPU = 45;

const count = (value: number): string => String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ',');
const percent = (share: number): string => `${Math.round(share * 100)}%`;

interface WaitFacts {
  record: RequestRecord;
  waitEnd: number;
  split: WaitSplit;
  blocker: Blocker | undefined;
  evidence: Evidence;
}

/** One sentence, from this request's own numbers. It holds no text of any client's. */
export function waitEvidence(cause: Cause, { record, waitEnd, split, blocker, evidence }: WaitFacts): string {
  const part = `${time(split.seconds[cause])} of its ${time(waitEnd - record.startedAt)} wait`;
  const { sample, neededTokens } =
    (cause === 'queue_saturation' || cause === 'kv_pressure' ? split.holds[cause] : undefined) ?? {};
  const kv = sample?.kvCacheUsage === undefined ? '' : ` and the KV cache ${percent(sample.kvCacheUsage)} full`;
  switch (cause) {
    case 'blocked_by_prefill':
      return `Other requests' prefills took ${part}${blockerClause(blocker, evidence)}.`;
    case 'queue_saturation':
      return `For ${part} the engine stepped without admitting it, with ${evidence.learned.slots ?? sample?.running} requests running${kv}.`;
    case 'kv_pressure': {
      const head = neededTokens ? `, and the next prompt needed about ${count(neededTokens)} tokens` : '';
      return `For ${part} the engine stepped without admitting it: it had ${sample?.running} requests running${kv}${head}.`;
    }
    case 'cache_miss':
      return `Computing about ${count(split.miss?.tokens ?? 0)} tokens again took ${part}: ${missClause(split.miss)}.`;
    case 'long_prompt': {
      const tokens = split.newTokens
        ? `${record.cachedTokens === undefined ? 'about ' : ''}${count(split.newTokens)} new tokens`
        : 'prompt';
      return `The prefill of its own ${tokens} took ${part}.`;
    }
    case 'slow_engine':
      return split.stalled > split.seconds.slow_engine / 2
        ? `The engine made no step for ${part}${gpuClause(evidence)}.`
        : `Steps took ${slowdownClause(split.spent / split.atOwnPace, evidence)}, which cost ${part}${gpuClause(evidence)}.`;
    case 'frontend':
      return `The API server took ${part} to ${record.prompt ? `pass on ${count(record.prompt.bytes)} bytes of prompt` : 'pass it on'}.`;
    case 'proxy':
      if ((split.lag ?? 0) > split.seconds.proxy / 2)
        return `The process that observes it was too busy to read the engine's reply for ${part}.`;
      return `The client's upload and the connection to vLLM took ${part}.`;
    case 'unexplained': {
      const why = evidence.severalEngines
        ? 'the upstream is several engines, so its steps cannot be told apart'
        : split.holds.unexplained
          ? 'the engine stepped without admitting it, and no gauge shows a full limit'
          : `${time(split.seconds.baseline)} went on ordinary steps`;
      return `No cause accounts for ${part}; ${why}.`;
    }
  }
}

interface DecodeFacts {
  record: RequestRecord;
  duration: number;
  rate: number;
  lost: number;
  blocker?: Blocker;
  evidence?: Evidence;
}

export function decodeEvidence(cause: Exclude<DecodeCause, 'none'>, facts: DecodeFacts): string {
  const { record, duration, rate, lost, blocker, evidence } = facts;
  const pace = `${count(record.outputTokens ?? 0)} tokens came at ${rate.toFixed(1)} a second`;
  const part = `${time(lost)} of ${time(duration)}`;
  switch (cause) {
    case 'long_output':
      return `${pace}, which meets the target, so only their number made it ${time(duration)}.`;
    case 'stalled_by_prefill':
      return `${pace}: other requests' prefills took ${part}${blockerClause(blocker, evidence)}.`;
    case 'preempted':
      return `${pace}: it got none for ${part}, while the engine served others and counted preemptions.`;
    case 'slow_engine':
      return `${pace}: the engine's own slowness cost ${part}${evidence ? gpuClause(evidence) : ''}.`;
    case 'slow_client':
      return `${pace}: the client did not read for ${part}.`;
    case 'unexplained':
      return `${pace}, and no stall, preemption or slowdown accounts for it: this may be the engine's usual speed at this load.`;
  }
}

function blockerClause(blocker: Blocker | undefined, evidence: Evidence | undefined): string {
  if (!blocker) return evidence?.unseenTraffic ? ', some from traffic that does not pass this proxy' : '';
  return `, ${time(blocker.seconds)} of that for one prompt${blocker.tokens ? ` of about ${count(blocker.tokens)} tokens` : ''}`;
}

function missClause(miss: CacheMiss | undefined): string {
  if (miss?.reason === 'evicted') return 'this replica had served them before, but no longer had them';
  if (miss?.reason === 'other_replica') return 'another replica had served them';
  if (!miss?.at) return 'they had been served before';
  const place = miss.at.message < 0 ? 'the tools and instructions' : `message ${miss.at.message}`;
  return `they had been served before, but the prompt changed near byte ${count(miss.at.offset)} of ${place}`;
}

function slowdownClause(own: number, { learned: { sibling } }: Evidence): string {
  return sibling
    ? `${(own * sibling.slowdown).toFixed(1)} times as long as on ${sibling.name} at like load`
    : `${own.toFixed(1)} times as long as they did before at like load`;
}

function gpuClause({ gpu, from }: Evidence): string {
  const fresh = gpu.filter((sample) => sample.at > from - FRESH_GPU);
  const reasons = [...new Set(fresh.flatMap((sample) => sample.throttleReasons ?? []))];
  const throttled = fresh.filter((sample) => sample.throttleReasons?.length);
  const clock = lowest(throttled.map((sample) => sample.smClockMhz));
  // A healthy GPU reaches its power cap under any heavy load, so that reason alone must not read as the fault.
  if (reasons.join() === 'power_cap')
    return `; the GPU was at its power cap${clock ? ` and ${count(clock)} MHz` : ''}, as busy GPUs often are`;
  if (reasons.length > 0)
    return `; the GPU was throttled (${reasons.join(', ')})${clock ? ` to ${count(clock)} MHz` : ''}`;
  const busiest = highest(fresh.map((sample) => sample.utilization));
  return busiest === undefined ? '' : `; the GPU was at most ${percent(busiest)} busy`;
}
