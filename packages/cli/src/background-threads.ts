import { readdirSync } from 'node:fs';
import { availableParallelism, constants, getPriority, setPriority } from 'node:os';

const NICER_BY = 10;

/**
 * On one core, V8's four threads for garbage and compiling would take four fifths of it while they run, and streams
 * would stall for a step or two. Linux has a priority for each thread. Node 20 does not name them, so its pool
 * for files, names and zlib is lowered too.
 */
export function putStreamsFirst(): void {
  if (process.platform !== 'linux' || availableParallelism() > 1) return;
  try {
    const priority = Math.min(getPriority() + NICER_BY, constants.priority.PRIORITY_LOW);
    for (const thread of readdirSync('/proc/self/task').map(Number)) {
      if (thread !== process.pid) setPriority(thread, priority);
    }
  } catch {
    // A sandbox may forbid it, which costs only smoothness.
  }
}
