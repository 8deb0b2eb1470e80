import { highest, lowest } from './numbers.ts';
import type { GpuSample, SchedulerSample } from './samples.ts';
import type { Series } from './series.ts';

export interface Samples {
  scheduler: Series<SchedulerSample>;
  gpu: Series<GpuSample>;
}

/** The worst readings of an interval. `age` runs from the newest sample used to the interval's end. */
export interface State {
  scheduler?: Pick<SchedulerSample, 'running' | 'waiting' | 'kvCacheUsage'> & { preemptions?: number; age: number };
  gpu?: Omit<GpuSample, 'at'> & { age: number };
}

/** A queue changes by the second, so an older sample says nothing about it. */
const MAX_SCHEDULER_AGE = 60;

export function stateDuring(samples: Samples, from: number, to: number): State {
  return { scheduler: schedulerDuring(samples.scheduler, from, to), gpu: gpuDuring(samples.gpu, from, to) };
}

function schedulerDuring(series: Series<SchedulerSample>, from: number, to: number): State['scheduler'] {
  const newest = series.latest(to);
  if (!newest || to - newest.at > MAX_SCHEDULER_AGE) return undefined;
  const samples = newest.at > from ? series.between(from, to) : [newest];
  return {
    running: highest(samples.map((sample) => sample.running)),
    waiting: highest(samples.map((sample) => sample.waiting)),
    kvCacheUsage: highest(samples.map((sample) => sample.kvCacheUsage)),
    preemptions: preemptionsDuring(series, from, to),
    age: to - newest.at,
  };
}

function preemptionsDuring(series: Series<SchedulerSample>, from: number, to: number): number | undefined {
  const [before, newest] = [series.latest(from), series.latest(to)];
  if (before !== newest) return rise(before, newest);
  // No sample fell inside. Only a counter that stood still across the interval tells us anything.
  return rise(before, series.next(to)) === 0 ? 0 : undefined;
}

function rise(before?: SchedulerSample, after?: SchedulerSample): number | undefined {
  if (before?.preemptionsTotal === undefined || after?.preemptionsTotal === undefined) return undefined;
  const change = after.preemptionsTotal - before.preemptionsTotal;
  return change >= 0 ? change : undefined; // The server restarted.
}

function gpuDuring(series: Series<GpuSample>, from: number, to: number): State['gpu'] {
  const newest = series.latest(to);
  if (!newest) return undefined;
  const samples = newest.at > from ? series.between(from, to) : [newest];
  const reasons = samples.map((sample) => sample.throttleReasons).filter((list) => list !== undefined);
  return {
    utilization: highest(samples.map((sample) => sample.utilization)),
    memoryBandwidthUtilization: highest(samples.map((sample) => sample.memoryBandwidthUtilization)),
    tensorUtilization: highest(samples.map((sample) => sample.tensorUtilization)),
    smOccupancy: highest(samples.map((sample) => sample.smOccupancy)),
    smClockMhz: lowest(samples.map((sample) => sample.smClockMhz)),
    memoryClockMhz: lowest(samples.map((sample) => sample.memoryClockMhz)),
    throttleReasons: reasons.length > 0 ? [...new Set(reasons.flat())] : undefined,
    age: to - newest.at,
  };
}
