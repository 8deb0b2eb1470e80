import { type LookupAddress, lookup } from 'node:dns';
import type { LookupFunction } from 'node:net';

/** A resolver that works answers in a few milliseconds. */
const PATIENCE_MS = 100;

/**
 * Looks one upstream's name up, and takes the last answer where the new one is late. `dns.lookup` runs in libuv's thread
 * pool, where it can wait for ever behind our own telemetry: a disk that hangs, or lookups of a collector's name.
 */
export function steadyLookup(): LookupFunction {
  let known: LookupAddress[] | undefined;
  let pending: Set<(error: Error | null) => void> | undefined;
  return (hostname, options, done) => {
    const answer = (error: Error | null): void => {
      clearTimeout(timer);
      pending?.delete(answer);
      const [first] = known ?? [];
      if (error || !first) done(error, []);
      else done(null, options.all ? (known ?? []) : first.address, first.family);
    };
    const timer = known && setTimeout(answer, PATIENCE_MS, null);
    // One at a time, or a burst of connections would fill the pool's queue.
    if (pending) return void pending.add(answer);
    pending = new Set([answer]);
    lookup(hostname, { ...options, all: true }, (error, addresses) => {
      const waiting = pending ?? [];
      pending = undefined;
      if (!error) known = addresses;
      for (const each of waiting) each(error);
    });
  };
}
