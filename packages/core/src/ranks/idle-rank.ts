// Says where a request was queued on one data-parallel rank while another had little to do. The remedy is then to spread
// the load, and not to raise a limit.
import type { EngineModel } from '../engine/engine-model.ts';
import { median } from '../numbers.ts';
import { waitEndOf } from '../phases.ts';
import type { Report } from '../report.ts';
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
  const usual = ({ gauges }: EngineModel, name: typeof gauge | 'waiting'): number =>
    median(gauges.samples.between(record.startedAt, waitEnd).flatMap((sample) => sample[name] ?? [])) ?? Number.NaN;
  for (const [rank, { model }] of ranks) {
    // What is unknown becomes NaN, which fails every comparison.
    if (!(usual(model, 'waiting') === 0 && usual(model, gauge) <= MAX_IDLE_SHARE * usual(own.model, gauge))) continue;
    const load =
      gauge === 'running'
        ? `${plural(usual(model, gauge), 'request')} running`
        : `its KV cache ${percent(usual(model, gauge))} full`;
    const evidence = `${verdict.evidence} That was on rank ${record.rank}, while rank ${rank} mostly had no queue, and ${load}.`;
    return { ...report, verdict: { ...verdict, evidence, remedy: REMEDY } };
  }
  return report;
}
