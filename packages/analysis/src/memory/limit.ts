// Running out of memory aborts a process with no word of why, so reading stops a little before that.
import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { getHeapStatistics } from 'node:v8';

/** For the text that is being parsed, the garbage that it leaves, and the table of fingerprints. */
const RESERVE_BYTES = 96 * 2 ** 20;
/** What `ulimit -d` and `ulimit -v` set, with the figure that Linux holds against each. See proc(5). */
const ULIMITS = { 'Max data size': 'VmData', 'Max address space': 'VmSize' };

/** The limit, in bytes, that would be passed if the heap were to hold `heapBytes`. Nothing where there is room. */
export function limitPassedBy(heapBytes: number): number | undefined {
  const [limits, status] = [ownProcFile('limits'), ownProcFile('status')];
  const numberAfter = (text: string, name: string): number =>
    Number(new RegExp(`^${name}:?\\s+(\\d+)`, 'm').exec(text)?.[1]);
  const heap = getHeapStatistics();
  const toCome = Math.max(0, heapBytes - heap.used_heap_size) + RESERVE_BYTES;
  const usage: [limit: number, needed: number][] = [
    [heap.heap_size_limit, heapBytes + RESERVE_BYTES],
    [Math.min(process.constrainedMemory() || Number.POSITIVE_INFINITY, totalmem()), process.memoryUsage.rss() + toCome],
    ...Object.entries(ULIMITS).map(([limit, used]): [number, number] => [
      numberAfter(limits, limit),
      1024 * numberAfter(status, used) + toCome,
    ]),
  ];
  return usage.find(([limit, needed]) => needed > limit)?.[0];
}

/** Empty on other systems than Linux. */
function ownProcFile(name: string): string {
  try {
    return readFileSync(`/proc/self/${name}`, 'latin1');
  } catch {
    return '';
  }
}
