import type { Analysis, RequestRow, TargetRules } from '@tokenwait/core';

/** What the HTML hands to the browser code. Without `rows`, the page is live and asks the proxy for them. */
export interface PageData {
  title?: string;
  rows?: readonly RequestRow[];
  before?: readonly RequestRow[];
  /** What `explain` printed for all of `rows`. It may rest on requests that its filters kept out of the page. */
  analysis?: Analysis;
  /** The rows are only some of what their engines ran, so they cannot be simulated. */
  isPartOfLoad?: boolean;
  /** Those that were given to the command, in place of the spans' own. */
  targets?: TargetRules;
  /** What was read, under the headings that the terminal gives it. */
  coverage?: Record<string, { complete: boolean; notes: string[] }>;
  warnings?: string[];
  /** When the sources were read, where loading the page again reads them again. */
  readMs?: number;
  /** Of a trace in the user's backend, with `{traceId}` in it. */
  traceUrl?: string;
}
