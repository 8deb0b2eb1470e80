import type { GpuSelector } from './gpu-selector.ts';
import { type Device, failure, type GpuReading, type GpuSource, summarize } from './gpu-summary.ts';
import { fromMhz, fromPercent, fromThrottleMask } from './gpu-units.ts';
import { parseNumber } from './numbers.ts';

export const THROTTLE_FIELD = 'clocks_event_reasons.active';
export const OLD_THROTTLE_FIELD = 'clocks_throttle_reasons.active';

/** What we ask for, and so the columns of output that has no header. */
export const FIELDS: readonly string[] = [
  'index',
  'uuid',
  'utilization.gpu',
  'utilization.memory',
  'clocks.sm',
  'clocks.mem',
  THROTTLE_FIELD,
];

const HEADER_ALIASES = new Map([
  ['clocks.current.sm', 'clocks.sm'],
  ['clocks.current.memory', 'clocks.mem'],
  [OLD_THROTTLE_FIELD, THROTTLE_FIELD],
]);

const SOURCE: GpuSource = {
  name: 'nvidia-smi',
  advice: (values) =>
    `dcgm-exporter would add ${values.utilization === undefined ? 'utilization under MIG' : 'tensor activity and occupancy'}`,
};

/** Reads the output of `nvidia-smi --query-gpu=… --format=csv`, with or without a header and units. */
export function readNvidiaSmi(text: string, select?: GpuSelector): GpuReading {
  const devices: Device[] = [];
  let columns = FIELDS;
  for (const line of text.split(/[\r\n]+/)) {
    const cells = line.split(',').map((cell) => cell.trim());
    const names = cells.map(fieldName);
    if (names.some((name) => FIELDS.includes(name))) {
      columns = names;
    } else if (line.trim() && cells.length === columns.length) {
      const device = readRow(new Map(columns.map((name, index) => [name, cells[index] ?? ''])));
      if (device) devices.push(device);
    }
  }
  return devices.length > 0 ? summarize(SOURCE, devices, select) : failure('nvidia-smi listed no GPUs.');
}

function fieldName(cell: string): string {
  const name = (cell.split('[')[0] ?? '').trim().toLowerCase();
  return HEADER_ALIASES.get(name) ?? name;
}

function readRow(cells: Map<string, string>): Device | undefined {
  // Warnings share the output with the rows, and can hold as many commas.
  if (!/^\d+$/.test(cells.get('index') ?? '0')) return undefined;
  const number = (field: string): number | undefined =>
    parseNumber(
      cells
        .get(field)
        ?.replace(/(?:%|MHz)$/i, '')
        .trim(),
    );
  const mask = cells.get(THROTTLE_FIELD) ?? '';
  return {
    labelSets: [cells],
    values: {
      utilization: fromPercent(number('utilization.gpu')),
      memoryBandwidthUtilization: fromPercent(number('utilization.memory')),
      smClockMhz: fromMhz(number('clocks.sm')),
      memoryClockMhz: fromMhz(number('clocks.mem')),
      throttleReasons: /^0x[\da-f]+$/i.test(mask) ? fromThrottleMask(Number(mask)) : undefined,
    },
  };
}
