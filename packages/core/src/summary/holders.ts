import { type Cause, resourceOf } from '../causes/index.ts';
import { largest, sum } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { percent } from './format.ts';
import { groupBy, totalWeight, weightOf } from './weighted.ts';

/** A tenant that held what slow requests were queued for. Without `tenant`, the requests that have none. */
export interface TopHolder extends NonNullable<RequestRow['holder']> {
  /** The cause of most of those waits, which says what it held. `share` is its mean share of that. */
  cause: Cause;
  /** The slow requests that name it, and its share of their time in the queue. */
  requests: number;
  seconds: number;
}

/** As in "Tenant batch held 94% of the slots (32 requests with long answers)". */
export function holderWords({ tenant, share, description }: NonNullable<RequestRow['holder']>, cause?: string): string {
  const held = `held ${percent(share)} of ${resourceOf(cause)?.words ?? 'the engine'}`;
  if (tenant === undefined) return `${description ?? 'Requests with no tenant'} ${held}`;
  return `Tenant ${tenant} ${held}${description ? ` (${description})` : ''}`;
}

/** The most costly first. Each is described as by the request that it held up longest. */
export function holdersOf(rows: readonly RequestRow[]): TopHolder[] {
  const queuedSeconds = (row: RequestRow): number => row.wait[row.cause as Cause] ?? 0;
  const queued = (some: RequestRow[]): number => sum(some.map((row) => queuedSeconds(row) * weightOf(row)));
  const charged = (some: RequestRow[]): number =>
    sum(some.map((row) => queuedSeconds(row) * weightOf(row) * (row.holder?.share ?? 0)));
  return [...groupBy(rows, ({ holder }) => holder && (holder.tenant ?? '')).values()]
    .flatMap((own) => {
      const byCause = [...groupBy(own, (row) => row.cause).values()];
      const [[main, seconds] = [own, 0]] = largest(byCause.map((some) => [some, charged(some)]));
      const { holder, cause } = main.reduce((worst, row) => (queuedSeconds(row) > queuedSeconds(worst) ? row : worst));
      if (!holder || seconds === 0) return [];
      const harm = { requests: Math.round(totalWeight(own)), seconds: charged(own) };
      return { ...holder, share: seconds / queued(main), cause: cause as Cause, ...harm };
    })
    .sort((a, b) => b.seconds - a.seconds);
}
