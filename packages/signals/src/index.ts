export { readGpuPage } from './gpu-page.ts';
export { type GpuSelector, parseGpuSelector } from './gpu-selector.ts';
export type { GpuReading } from './gpu-summary.ts';
export { readNvidiaSmi } from './nvidia-smi-csv.ts';
export type { Watch } from './poll.ts';
export { readSchedulerPage } from './scheduler-page.ts';
export type { SourceStatus } from './status.ts';
export { watchGpu } from './watch-gpu.ts';
export { watchScheduler } from './watch-scheduler.ts';
