// Says where a request was queued on one data-parallel rank while another had little to do. The remedy is then to spread
// the load, and not to raise a limit.
import type { EngineModel } from '../engine/engine-model.ts';
import { waitEndOf } from '../phases.ts';
import type { Report } from '../report.ts';
import { stateDuring } from '../state.ts';
import { percent, plural } from '../summary/format.ts';

/** A balancer keeps ranks within a few requests of each other, so half of the load or less is no accident of timing. */
const MAX_IDLE_SHARE = 0.5;
const GAUGES = new Map<string | undefined, 'running' | 'kvCacheUsage'>([
  ['queue_saturation', 'running'],
  ['kv_pressure', 'kvCacheUsage'],
]);
const REMEDY =
  'Spread the load over the data-parallel ranks. Check what sets X-data-parallel-rank; without that header vLLM balances the number of requests, and not their lengths.';

export function withIdleRank(report: Report, ranks: ReadonlyMap<number, { model: EngineModel }>): Report {
  const { record, verdict } = report;
  const [gauge, waitEnd, own] = [GAUGES.get(verdict?.cause), waitEndOf(record), ranks.get(record.rank ?? -1)];
  if (!verdict || !gauge || waitEnd === undefined || !own) return report;
  const during = ({ gauges, gpu }: EngineModel) =>
    stateDuring({ scheduler: gauges.samples, gpu }, record.startedAt, waitEnd).scheduler;
  const most = MAX_IDLE_SHARE * (during(own.model)?.[gauge] ?? Number.NaN);
  for (const [rank, { model }] of ranks) {
    const state = during(model);
    if (state?.waiting !== 0 || !((state[gauge] ?? Infinity) <= most)) continue;
    const cache = state.kvCacheUsage === undefined ? '' : ` and its KV cache ${percent(state.kvCacheUsage)} full`;
    const load = `at most ${plural(state.running ?? 0, 'request')} running${cache}`;
    const evidence = `${verdict.evidence} That was on rank ${record.rank}, while rank ${rank} had no queue, with ${load}.`;
    return { ...report, verdict: { ...verdict, evidence, remedy: REMEDY } };
  }
  return report;
}
