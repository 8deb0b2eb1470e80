/** One reading of vLLM's `/metrics`. Over several engines, counts are summed and KV usage is the highest. */
export interface SchedulerSample {
  /** Seconds on the monotonic clock, like every time in this package. */
  at: number;
  running?: number;
  waiting?: number;
  kvCacheUsage?: number;
  preemptionsTotal?: number;
  generationTokensTotal?: number;
  /** Data-parallel engines behind this one server. */
  engines?: number;
  /** Of one engine. */
  kvCacheTokens?: number;
  prefixCaching?: boolean;
}

/** One reading of a replica's GPUs. Over several, it is the worst: the highest share and the lowest clock. */
export interface GpuSample {
  /** When these values were first seen. Exporters repeat old values, and a repeat is no newer. */
  at: number;
  utilization?: number;
  memoryBandwidthUtilization?: number;
  tensorUtilization?: number;
  smOccupancy?: number;
  smClockMhz?: number;
  memoryClockMhz?: number;
  /** Only reasons that slow a busy GPU, such as `power_cap` or `sw_thermal`. Empty means none; absent, unknown. */
  throttleReasons?: string[];
}
