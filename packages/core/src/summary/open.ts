import type { Cause } from '../causes/index.ts';
import { largest } from '../numbers.ts';
import type { RequestRow } from '../row.ts';
import { plural } from './format.ts';
import { holdersOf, holderWords, type TopHolder } from './holders.ts';
import { causeWords } from './verdict-words.ts';
import { groupBy, meanOf, totalWeight } from './weighted.ts';

/** The requests that a live proxy still has open. */
export interface OpenRequests {
  /** The one with the most running first. `unknown` ones are not streamed, and vLLM's gauges do not show their stage. */
  tenants: { tenant?: string; running: number; waiting: number; unknown: number }[];
  /** Those that are waiting past their target: their commonest provisional cause, and its holder. */
  overdue?: { requests: number; cause: Cause; confidence?: number; holder?: TopHolder };
}

export function openRequestsOf(rows: readonly RequestRow[]): OpenRequests | undefined {
  const open = rows.filter(({ outcome }) => outcome === 'open');
  if (open.length === 0) return undefined;
  const tenants = [...groupBy(open, (row) => row.tenant ?? '')].map(([tenant, own]) => {
    const count = (stage: RequestRow['stage']): number => countOf(own.filter((row) => row.stage === stage));
    const [running, waiting, unknown] = [count('running'), count('waiting'), count(undefined)];
    return { tenant: tenant || undefined, running, waiting, unknown };
  });
  return {
    tenants: tenants.sort((a, b) => b.running - a.running || b.waiting - a.waiting),
    overdue: overdueOf(open.filter(({ stage, slow }) => stage === 'waiting' && slow)),
  };
}

/** How the terminal and the page say what is wrong at this moment. */
export function overdueWords({ requests, cause, confidence, holder }: NonNullable<OpenRequests['overdue']>): string {
  const held = holder ? ` ${holderWords(holder, cause)}.` : '';
  return `${plural(requests, 'request is', 'requests are')} waiting past the target. So far: ${causeWords(cause, confidence, {})}.${held}`;
}

function overdueOf(rows: RequestRow[]): OpenRequests['overdue'] {
  const [[main] = []] = largest([...groupBy(rows, (row) => row.cause).values()].map((own) => [own, totalWeight(own)]));
  if (!main) return undefined;
  const [cause, confidence] = [main[0]?.cause as Cause, meanOf(main, (row) => row.confidence)];
  return { requests: countOf(rows), cause, confidence, holder: holdersOf(main)[0] };
}

function countOf(rows: RequestRow[]): number {
  return Math.round(totalWeight(rows));
}
