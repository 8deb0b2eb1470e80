import { expect, test } from 'vitest';
import { parseGpuSelector, readNvidiaSmi } from './index.ts';

const BARE = `0, GPU-aaaa, 97, 40, 1980, 2619, 0x0000000000000001
1, GPU-bbbb, [N/A], [Not Supported], 1100, , 0x0000000000000040
`;
const FULL = `name, clocks_throttle_reasons.active, index, uuid, utilization.gpu [%], utilization.memory [%], clocks.current.sm [MHz], clocks.current.memory [MHz]
H100, 0x0000000000000001, 0, GPU-aaaa, 97 %, 40 %, 1980 MHz, 2619 MHz
H100, 0x0000000000000040, 1, GPU-bbbb, N/A, [N/A], 1100 MHz, [N/A]
`;

test.each([
  ['bare', BARE],
  ['with a header and units', FULL],
  ['with a BOM and CRLF', `\uFEFF${FULL.replaceAll('\n', '\r\n')}`],
  ['after a warning', `WARNING: the infoROM is corrupted, sorry\n${BARE}`],
])('output is read %s, and N/A is no reading', (_, text) => {
  expect(readNvidiaSmi(text).values).toStrictEqual({
    utilization: 0.97,
    memoryBandwidthUtilization: 0.4,
    smClockMhz: 1100,
    memoryClockMhz: 2619,
    throttleReasons: ['hw_thermal'],
  });
  for (const selector of ['1', 'GPU-bb']) {
    expect(readNvidiaSmi(text, parseGpuSelector(selector)).values).toStrictEqual({
      smClockMhz: 1100,
      throttleReasons: ['hw_thermal'],
    });
  }
});

test.each(['', 'No devices were found', '0, 97, 40'])('%j gives no values', (text) => {
  expect(readNvidiaSmi(text)).toEqual({ status: { ok: false, message: 'nvidia-smi listed no GPUs.' } });
});
