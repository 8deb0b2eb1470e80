export { readGpuPage } from './gpu-page.ts';
export { type GpuSelector, parseGpuSelector } from './gpu-selector.ts';
export type { GpuReading, GpuValues } from './gpu-summary.ts';
export { readNvidiaSmi } from './nvidia-smi-csv.ts';
export type { Watch } from './poll.ts';
export { readSchedulerPage, type SchedulerValues } from './scheduler-page.ts';
export type { SourceStatus } from './status.ts';
export { type GpuWatchOptions, watchGpu } from './watch-gpu.ts';
export { type SchedulerWatchOptions, watchScheduler } from './watch-scheduler.ts';
