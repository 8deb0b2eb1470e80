export interface Step {
  startAt: number;
  endAt: number;
  memorySeconds: number;
  computeSeconds: number;
}

/** Utilization is an average over this long. */
export const GPU_WINDOW_SECONDS = 1;
const CLOCK_MHZ = 1800;
/** Bits of NVML's clocks event reasons. */
const CLOCK_EVENTS = { none: 0, idle: 0x1, thermal: 0x20 };
const LABELS = 'gpu="0",UUID="GPU-simulated",device="nvidia0",modelName="Simulated GPU",Hostname="simulated"';

/** Simulated readings over the last second, in dcgm-exporter's format. A slowdown shows as thermal throttling. */
export function gpuPage(steps: readonly Step[], now: number, slowdown: number): string {
  let busy = 0;
  let memory = 0;
  let tensor = 0;
  for (const { startAt, endAt, memorySeconds, computeSeconds } of steps) {
    const share = Math.max(0, Math.min(endAt, now) - Math.max(startAt, now - GPU_WINDOW_SECONDS)) / GPU_WINDOW_SECONDS;
    busy += share;
    // No kernel reaches the hardware's peak. The two factors are invented.
    memory += (0.85 * share * memorySeconds) / (endAt - startAt);
    tensor += (0.6 * share * computeSeconds) / (endAt - startAt);
  }
  const throttled = slowdown > 1;
  const unthrottled = busy > 0 ? CLOCK_EVENTS.none : CLOCK_EVENTS.idle;
  const readings = {
    DEV_SM_CLOCK: Math.round(CLOCK_MHZ / slowdown),
    DEV_GPU_TEMP: throttled ? 91 : Math.round(35 + 30 * busy),
    DEV_GPU_UTIL: Math.round(100 * busy),
    DEV_MEM_COPY_UTIL: Math.round(100 * Math.min(1, memory)),
    DEV_CLOCKS_EVENT_REASONS: throttled ? CLOCK_EVENTS.thermal : unthrottled,
    PROF_GR_ENGINE_ACTIVE: busy.toFixed(6),
    PROF_SM_OCCUPANCY: (0.25 * busy).toFixed(6),
    PROF_PIPE_TENSOR_ACTIVE: Math.min(1, tensor).toFixed(6),
    PROF_DRAM_ACTIVE: Math.min(1, memory).toFixed(6),
  };
  return Object.entries(readings)
    .map(([name, value]) => `# TYPE DCGM_FI_${name} gauge\nDCGM_FI_${name}{${LABELS}} ${value}\n`)
    .join('');
}
