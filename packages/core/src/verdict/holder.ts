// Adds to a verdict who held what the request was queued for.
import { resourceOf } from '../causes/index.ts';
import type { Holding, Holdings } from '../engine/holdings.ts';
import { waitEndOf } from '../phases.ts';
import type { RequestRecord } from '../record.ts';
import { percent, plural } from '../summary/format.ts';
import type { Targets, WaitVerdict } from './verdict.ts';

export interface Holder extends Pick<Holding, 'tenant' | 'share' | 'traceIds'> {
  /** As in "32 requests with long answers". */
  description: string;
}

/** Taking away a tenant that held less would make no difference that anyone notices. */
const MIN_HOLDER_SHARE = 0.1;
/** Several pages of text, where a chat message is a few hundred tokens. */
const LONG_PROMPT_TOKENS = 2000;
/** Answers are seen halfway on average, so they end at twice this, and keep their slots for several seconds. */
const LONG_ANSWER_TOKENS_SO_FAR = 100;

export function withHolder(
  verdict: WaitVerdict,
  record: RequestRecord,
  holdings: Holdings,
  { isolateTenants }: Targets,
): WaitVerdict {
  const resource = resourceOf(verdict.cause);
  // Nobody holds an adapter that is being loaded.
  if (!resource || verdict.rule === 'adapter_loading') return verdict;
  const from = record.sentAt ?? record.startedAt;
  const admittedAt = (waitEndOf(record) ?? from) - ((record.timing ?? verdict.estimate)?.prefill ?? 0);
  const holding = holdings.largestDuring({ from, to: admittedAt }, resource.kind);
  if (!holding || holding.share < MIN_HOLDER_SHARE) return verdict;
  const { tenant, share, traceIds } = holding;
  if (isolateTenants && tenant !== record.tenant) return verdict;
  const description = describe(holding);
  // The tenant's name is a client's text, so it has an attribute of its own and stays out of the sentence.
  const whose = tenant === undefined ? '' : tenant === record.tenant ? "its own tenant's " : "another tenant's ";
  const sentence = `Meanwhile ${whose}${description} held ${percent(share)} of ${resource.words}.`;
  return { ...verdict, holder: { tenant, share, traceIds, description }, evidence: `${verdict.evidence} ${sentence}` };
}

function describe({ requests, promptTokens, outputTokens }: Holding): string {
  const long = [
    ...(promptTokens >= LONG_PROMPT_TOKENS ? ['prompt'] : []),
    ...(outputTokens >= LONG_ANSWER_TOKENS_SO_FAR ? ['answer'] : []),
  ];
  if (long.length === 0) return plural(requests, 'request');
  if (requests === 1) return `1 request with a long ${long.join(' and ')}`;
  return `${plural(requests, 'request')} with long ${long.join('s and ')}s`;
}
