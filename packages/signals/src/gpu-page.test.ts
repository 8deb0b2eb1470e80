import { expect, test } from 'vitest';
import { type GpuReading, parseGpuSelector, readGpuPage } from './index.ts';

function rows(prefix: string, labels: string, values: Record<string, number | string>): string {
  return Object.entries(values)
    .map(([name, value]) => `${prefix}${name}{${labels}} ${value}\n`)
    .join('');
}
const dcgm = (labels: string, values: Record<string, number | string>): string => rows('DCGM_FI_', labels, values);
const pick = (page: string, selector: string): GpuReading => readGpuPage(page, parseGpuSelector(selector));

const TWO =
  dcgm('gpu="0",UUID="GPU-aaaa1111-0",pod="vllm-0",namespace="prod"', {
    DEV_GPU_UTIL: 90,
    DEV_MEM_COPY_UTIL: 99,
    PROF_DRAM_ACTIVE: 0.2,
    PROF_PIPE_TENSOR_ACTIVE: 0.5,
    PROF_SM_OCCUPANCY: 0.3,
    DEV_SM_CLOCK: 1900,
    DEV_MEM_CLOCK: 2600,
    DEV_CLOCK_THROTTLE_REASONS: 0x4,
  }) +
  dcgm('gpu="1",uuid="GPU-bbbb2222-0",pod_name="vllm-1",pod_namespace="prod"', {
    DEV_GPU_UTIL_RATIO: 40,
    PROF_DRAM_UTIL_RATIO: 0.7,
    PROF_TENSOR_UTIL_RATIO: 0.1,
    PROF_SM_OCCUPANCY_RATIO: 0.4,
    DEV_SM_CLOCK: 600,
    DEV_CLOCKS_EVENT_REASONS: 0x21,
  });

test.each([
  ['as served', TWO],
  ['in lower case', TWO.toLowerCase()],
  ['with a BOM and CRLF', `\uFEFF${TWO.replaceAll('\n', '\r\n')}`],
])('several GPUs give the worst of each reading, under old and new names: %s', (_, page) => {
  const { values, status } = readGpuPage(page);
  expect(values).toStrictEqual({
    utilization: 0.9,
    memoryBandwidthUtilization: 0.7,
    tensorUtilization: 0.5,
    smOccupancy: 0.4,
    smClockMhz: 600,
    memoryClockMhz: 2600,
    throttleReasons: ['power_cap', 'sw_thermal'],
  });
  expect(status).toEqual({
    ok: true,
    message: 'Reading the worst of 2 GPUs from dcgm-exporter; choose with --gpus if this replica uses only some.',
  });
});

test.each([
  ['0', 0.9, 1900],
  ['1', 0.4, 600],
  [' 0, 1 ', 0.9, 600],
  ['GPU-BBBB', 0.4, 600],
  ['POD=vllm-1', 0.4, 600],
  ['pod_name="vllm-0"', 0.9, 1900],
  ['pod=vllm-0,pod=vllm-1', 0.9, 600],
  ['namespace=prod,pod=vllm-1', 0.4, 600],
])('the selector %j chooses its GPUs', (selector, utilization, smClockMhz) => {
  expect(pick(TWO, selector).values).toMatchObject({ utilization, smClockMhz });
});

test.each([
  ['', /empty term.*Use indexes/],
  ['0,,1', /empty term/],
  ['0-3', /"0-3" does not name a GPU.*pod=vllm-0/],
  ['pod=', /does not name a GPU/],
  ['pod=~vllm.*', /does not name a GPU/],
  ['MIG-1234', /0,GPU_I_ID=7/],
])('the selector %j is refused with what would work', (selector, message) => {
  expect(() => parseGpuSelector(selector)).toThrow(message);
});

test('a selector that matches nothing lists the ids that are there, and no other page content', () => {
  expect(pick(TWO + dcgm('gpu="2\\n\u001b",pod="secret"', { DEV_GPU_UTIL: 1 }), '7')).toEqual({
    status: {
      ok: false,
      message: 'No GPU matches the selector; dcgm-exporter has GPU 0 (GPU-aaaa1111), GPU 1 (GPU-bbbb2222), GPU 2??.',
    },
  });
});

test.each(['2147483632', '140737488355329', '9223372036854775794', 'NaN'])('the blank %s is no reading', (blank) => {
  const blanks = { DEV_GPU_UTIL: blank, PROF_DRAM_ACTIVE: blank, DEV_SM_CLOCK: blank, DEV_CLOCKS_EVENT_REASONS: blank };
  expect(readGpuPage(dcgm('gpu="0"', { ...blanks, DEV_MEM_COPY_UTIL: 5 })).values).toStrictEqual({
    memoryBandwidthUtilization: 0.05,
  });
});

test.each([
  [0x113, []],
  [0xec, ['hw_power_brake', 'hw_slowdown', 'hw_thermal', 'power_cap', 'sw_thermal']],
])('only bits that slow a busy GPU are throttle reasons: %i', (mask, throttleReasons) => {
  expect(readGpuPage(dcgm('gpu="0"', { DEV_CLOCKS_EVENT_REASONS: mask })).values).toEqual({ throttleReasons });
});

test("a MIG instance has its own utilization and its card's clock", () => {
  const page =
    dcgm('gpu="0",UUID="GPU-a"', { DEV_SM_CLOCK: 1400 }) +
    dcgm('gpu="0",UUID="GPU-a",GPU_I_ID="7"', { PROF_GR_ENGINE_ACTIVE: 0.25 }) +
    dcgm('gpu="0",UUID="GPU-a",GPU_I_ID="8"', { PROF_GR_ENGINE_ACTIVE: 0.75 });
  expect(pick(page, '0,gpu_i_id=7').values).toStrictEqual({ utilization: 0.25, smClockMhz: 1400 });
});

test('the status names the counters that are off by default', () => {
  expect(readGpuPage(dcgm('gpu="0"', { PROF_PIPE_TENSOR_ACTIVE: 0.1 })).status.message).toContain(
    'add DCGM_FI_DEV_CLOCKS_EVENT_REASONS and DCGM_FI_PROF_SM_OCCUPANCY (off by default)',
  );
});

test.each(['gpu_', 'amd_gpu_'])("AMD's %s series give shares, and a partition's zeros are no readings", (prefix) => {
  const first = 'gpu_id="0",gpu_partition_id="0",serial_number="s"';
  const second = 'gpu_id="1",gpu_partition_id="1",serial_number="s"';
  const page =
    rows(prefix, first, {
      gfx_activity: 80,
      umc_activity: 30,
      prof_tensor_active_percent: 1,
      prof_occupancy_percent: 20,
      violation_ppt_residency_percentage: 12,
      violation_hbm_thermal_residency_percentage: 0,
    }) +
    rows(prefix, `${first},clock_type="system",clock_index="0"`, { clock: 2100 }) +
    rows(prefix, `${first},clock_type="system",clock_index="1"`, { clock: 2000 }) +
    rows(prefix, `${first},clock_type="GPU_CLOCK_TYPE_MEMORY"`, { clock: 1300 }) +
    rows(prefix, `${first},clock_type="video"`, { clock: 29 }) +
    rows(prefix, `${second},clock_type="system"`, { clock: 0 }) +
    rows(prefix, second, { gfx_activity: 0, violation_ppt_residency_percentage: 0 });
  const card = { smClockMhz: 2000, memoryClockMhz: 1300, throttleReasons: ['power_cap'] };
  expect(readGpuPage(page).values).toStrictEqual({
    ...card,
    utilization: 0.8,
    memoryBandwidthUtilization: 0.3,
    tensorUtilization: 0.01,
    smOccupancy: 0.2,
  });
  expect(pick(page, '1').values).toStrictEqual(card);
});

test('a page of something else is a failure that says what was expected', () => {
  expect(readGpuPage('node_load1 3')).toEqual({ status: { ok: false, message: expect.stringContaining('port 9400') } });
});
