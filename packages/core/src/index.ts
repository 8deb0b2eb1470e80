export type { GpuSample, SchedulerSample } from './samples.ts';
