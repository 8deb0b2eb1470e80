// Remembers which tenants held an engine's sequence slots, KV cache and adapter slots while requests were queued for them.
import { largest, sum } from '../numbers.ts';
import type { SchedulerSample } from '../samples.ts';
import { Series } from '../series.ts';
import { groupBy } from '../summary/weighted.ts';
import type { Interval } from './evidence.ts';
import type { Running } from './occupancy.ts';

/** What a request can queue for. */
export type Resource = 'slots' | 'kvCache' | 'adapterSlots';

/** One tenant's part of a resource. The requests that have no tenant count as one more. */
export interface Holding {
  tenant?: string;
  /** Of all that was in use. */
  share: number;
  requests: number;
  /** The means of those requests. Their answers were still growing. */
  promptTokens: number;
  outputTokens: number;
  /** Of those that held the most, in that order. */
  traceIds: string[];
}

/** Over eight minutes of queueing, at four scrapes a second. */
const MAX_SNAPSHOTS = 2048;
/** A tenant that is never among this many largest is not the largest over a whole wait. */
const MAX_TENANTS = 4;
/** As many traces as someone on call will open. */
const MAX_LARGEST_REQUESTS = 3;
/** A wait is judged by this many snapshots, evenly spread, so that a long one costs no more than a short one. */
const MAX_SNAPSHOTS_READ = 32;
/** The gauges are read four times a second, so a short wait can fall between two readings. */
const MARGIN_SECONDS = 0.25;

/** How much of a resource each of these requests holds, in any unit. */
const AMOUNTS: Record<Resource, (running: readonly Running[], sample: SchedulerSample) => number[]> = {
  slots: (running) => running.map(({ request }) => request.sequences),
  adapterSlots(running) {
    const users = groupBy(running, ({ request }) => request.adapter);
    return running.map(({ request: { adapter } }) => (adapter ? 1 / (users.get(adapter)?.length ?? 1) : 0));
  },
  // With prefix caching, requests that begin alike share those blocks. Our prefix index cuts prompts where their content
  // says, so two of one tenant whose served prefixes are equally long almost surely have the same one.
  kvCache(running, { prefixCaching = true }) {
    const prefixOf = ({ request: { tenant, prompt } }: Running): string => `${prompt?.reuse?.prefixHere} ${tenant}`;
    const sharers = groupBy(running, prefixOf);
    return running.map((each) => {
      const { prompt, sequences } = each.request;
      const prefixShare = prefixCaching && prompt?.reuse && prompt.bytes ? prompt.reuse.prefixHere / prompt.bytes : 0;
      const othersPart = prefixShare * (1 - 1 / (sharers.get(prefixOf(each))?.length ?? 1));
      return each.promptTokens * (1 - othersPart) + sequences * each.outputTokens;
    });
  },
};

export class Holdings {
  readonly #snapshots = new Series<{ at: number } & Record<Resource, Holding[]>>(MAX_SNAPSHOTS);

  add(sample: SchedulerSample, running: readonly Running[]): void {
    // What runs beyond our own requests belongs to nobody that we can name, and is taken to be of the same size.
    const ours = sum(running.map(({ request }) => request.sequences));
    const knownShare = Math.min(1, ours / (sample.running || ours));
    const of = (resource: Resource): Holding[] => holdingsOf(running, AMOUNTS[resource](running, sample), knownShare);
    this.#snapshots.add({
      at: sample.at,
      slots: of('slots'),
      kvCache: of('kvCache'),
      adapterSlots: of('adapterSlots'),
    });
  }

  /** The tenant that held the most on average. Its requests are as they were when their answers were longest. */
  largestDuring({ from, to }: Interval, resource: Resource): Holding | undefined {
    const all = this.#snapshots.between(from, to + MARGIN_SECONDS);
    const stride = Math.ceil(all.length / MAX_SNAPSHOTS_READ);
    const read = all.filter((_, index) => (all.length - 1 - index) % stride === 0);
    const byTenant = groupBy(
      read.flatMap((snapshot) => snapshot[resource]),
      ({ tenant }) => tenant ?? '',
    );
    const [[holdings, total] = [[], 0]] = largest(
      [...byTenant.values()].map((own) => [own, sum(own.map(({ share }) => share))]),
    );
    const share = total / read.length;
    const [[typical] = []] = largest(holdings.map((each) => [each, each.requests * each.outputTokens]));
    return typical && { ...typical, share };
  }
}

function holdingsOf(running: readonly Running[], amounts: readonly number[], knownShare: number): Holding[] {
  const total = sum(amounts);
  const holders = running.map((each, index) => ({ each, amount: amounts[index] ?? 0 })).filter(({ amount }) => amount);
  const byTenant = [...groupBy(holders, ({ each }) => each.request.tenant ?? '').values()];
  return largest(byTenant.map((own) => [own, sum(own.map(({ amount }) => amount))]))
    .slice(0, MAX_TENANTS)
    .map(([own, amount]) => ({
      tenant: own[0]?.each.request.tenant,
      share: (knownShare * amount) / total,
      requests: own.length,
      promptTokens: sum(own.map(({ each }) => each.promptTokens)) / own.length,
      outputTokens: sum(own.map(({ each }) => each.outputTokens)) / own.length,
      // Of requests that hold a slot each, the one with the longest answer has held it longest.
      traceIds: own
        .sort((a, b) => b.amount - a.amount || b.each.outputTokens - a.each.outputTokens)
        .slice(0, MAX_LARGEST_REQUESTS)
        .map(({ each }) => each.request.traceId),
    }));
}
