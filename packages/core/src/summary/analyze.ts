import type { RequestRow } from '../row.ts';
import type { Advice } from '../whatif/advise.ts';
import { type Outage, outagesOf } from './outages.ts';
import { type SlowReplica, slowReplicasOf } from './slow-replicas.ts';
import { type Summary, summarize } from './summarize.ts';
import { type Waste, wasteOf } from './waste.ts';

/** What `explain` prints, and the page shows. */
export interface Analysis extends Summary, Advice {
  waste?: Waste;
  slowReplicas: SlowReplica[];
  outages: Outage[];
}

/** `rows` are those of `all` that passed the filters. An engine is judged by all of its requests. */
export function analyze(rows: readonly RequestRow[], all: readonly RequestRow[]): Analysis {
  return { ...summarize(rows), waste: wasteOf(rows, all), slowReplicas: slowReplicasOf(all), outages: outagesOf(all) };
}
