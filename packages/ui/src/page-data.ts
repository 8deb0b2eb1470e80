import type { RequestRow } from '@tokenwait/core';

/** What the HTML hands to the browser code. Without `rows`, the page is live and asks the proxy for them. */
export interface PageData {
  title?: string;
  rows?: readonly RequestRow[];
  before?: readonly RequestRow[];
  /** The remedy that `explain` computed for all of `rows`. */
  remedy?: string;
  /** Of a trace in the user's backend, with `{traceId}` in it. */
  traceUrl?: string;
}
