import type { Outcome } from '@tokenwait/core';
import type { Ending } from '@tokenwait/wire';
import type { ReplyReader } from './reply-reader.ts';

/** The finish reasons of an answer that the server gave up. The Responses API and TensorRT-LLM have the last two. */
const CUT_SHORT = new Set(['abort', 'error', 'cancelled', 'timeout']);

interface Exchange {
  ending: Ending;
  status: number | undefined;
  streamed: boolean;
  sequences: number;
  reply: ReplyReader | undefined;
}

/** A stream can fail inside a 200, so the status, the events and the way in which the connection ended all count. */
export function outcomeOf({ ending, status, streamed, sequences, reply }: Exchange): {
  outcome: Outcome;
  errorType?: string;
} {
  if (status !== undefined && status >= 400) return { outcome: outcomeOfStatus(status), errorType: String(status) };
  if (reply?.error) {
    return { outcome: outcomeOfStatus(reply.error.code ?? 500), errorType: reply.error.type ?? 'stream_error' };
  }
  const aborted = reply?.finishReasons.find((reason) => CUT_SHORT.has(reason));
  if (aborted) return { outcome: aborted === 'timeout' ? 'timeout' : 'upstream_error', errorType: aborted };
  if ('errorType' in ending) return { outcome: ending.kind, errorType: ending.errorType };

  const finished = reply !== undefined && reply.finishes >= (reply.sawDone ? 1 : sequences);
  // Many clients hang up as soon as they have the last token.
  if (ending.kind === 'client_closed') return { outcome: streamed && finished ? 'ok' : 'client_closed' };
  if (!streamed || !reply || finished || reply.skipped === 'oversized') return { outcome: 'ok' };
  return { outcome: 'truncated', errorType: 'stream_unfinished' };
}

/** vLLM refuses with 503 when its queue is full. 529 is the same in Anthropic's API, and so from gateways. */
function outcomeOfStatus(status: number): Outcome {
  return (status >= 400 && status < 500) || status === 503 || status === 529 ? 'rejected' : 'upstream_error';
}
