/** It says that the trace id is random, so it must go on with that id: https://www.w3.org/TR/trace-context-2/#random-trace-id-flag */
export const RANDOM_TRACE_ID = 2;
const SAMPLED = 1;

/** The W3C trace flags of a sampled span whose parent has these. Flags that are not defined yet must be cleared. */
export function sampledFlags(parentFlags = 0): number {
  return SAMPLED | (parentFlags & RANDOM_TRACE_ID);
}
