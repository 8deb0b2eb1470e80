import { DIALECTS, METRICS, PATHS, replyOf, SSE, streamOf, text, usage } from '../kit/replies.ts';
import { randomFor } from './random.ts';

/** How many of every 1,000 requests meet each fault. The rest meet only what happens to the servers. */
export const FAULTS = {
  upstream_resets_at_once: 20,
  upstream_resets: 30,
  upstream_closes: 30,
  upstream_hangs_at_once: 5,
  upstream_hangs: 5,
  upstream_speaks_no_http: 20,
  upstream_breaks_framing: 20,
  upstream_sends_junk: 40,
  client_leaves_sending: 40,
  client_leaves_reading: 60,
  client_pauses: 1,
  client_stops_reading: 1,
};
export type Fault = keyof typeof FAULTS | 'none';

export interface Plan {
  id: number;
  fault: Fault;
  path: string;
  body: string;
  /** The body as the upstream must get it. */
  forwarded: string;
  contentType: string;
  /** What the upstream writes before it ends, or commits its fault. */
  writes: Buffer[];
  /** They leave together, with the head. That costs least, for the soak. */
  atOnce?: boolean;
  /** Where in the reply lies the usage event that the client must not get. */
  hidden?: { from: number; to: number };
  /** From 0 to 1: how far the client gets before it leaves. */
  leavesAt: number;
}

const DECK = Object.entries(FAULTS).flatMap(([fault, count]) => Array<Fault>(count).fill(fault as Fault));
const WORDS = ['a', ' é', '日本語', '🙂', '\n\n', '"usage"', 'data: ', ' word'.repeat(40)];
/** Several times what the sockets on the way can hold. */
const BULK = Array<Buffer>(100).fill(Buffer.from(text('x'.repeat(100_000))));
const CUT_SHORT: Fault[] = ['upstream_resets', 'upstream_closes', 'upstream_hangs', 'upstream_breaks_framing'];
const DECK_START = randomFor('deck').below(1000);

export const traceparentOf = (id: number): string => `00-f${id.toString(16).padStart(31, '0')}-${'1'.repeat(16)}-01`;
export const idOf = (traceId: string): number => Number.parseInt(traceId.slice(1), 16);

/** 387 shares no factor with 1,000, so each thousand draws every card. */
const faultOf = (id: number): Fault => DECK[(DECK_START + id * 387) % 1000] ?? 'none';

/** All about one request follows from its number. */
export function planOf(id: number, fault = faultOf(id)): Plan {
  const { below, pick, bytes } = randomFor(`request ${id}`);
  const bulky = fault === 'client_pauses' || fault === 'client_stops_reading';
  const dialect = bulky || below(2) ? 'chat' : pick(DIALECTS);
  const stream = bulky || below(5) > 0;
  const canAsk = stream && (dialect === 'chat' || dialect === 'completions');
  const asks = canAsk && below(2) === 0;
  const messages = [{ role: 'user', content: `${id} ${pick(WORDS).repeat(below(50))}` }];
  const body = JSON.stringify({
    model: 'm',
    messages,
    stream,
    ...(asks && { stream_options: { include_usage: true } }),
  });
  const forwarded = canAsk && !asks ? `{"stream_options":{"include_usage":true},${body.slice(1)}` : body;

  const words = Array.from({ length: 1 + below(8) }, () => pick(WORDS));
  const parts = stream ? streamOf(dialect, words, METRICS) : [JSON.stringify(replyOf(dialect, words.length, METRICS))];
  const whole = fault === 'upstream_sends_junk' ? bytes(1 + below(2000)) : Buffer.from(parts.join(''));
  const reply = CUT_SHORT.includes(fault) ? whole.subarray(0, below(whole.length)) : whole;
  const cuts = Array.from({ length: below(4) }, () => below(reply.length)).sort((a, b) => a - b);
  const pieces = [0, ...cuts].map((from, index) => reply.subarray(from, cuts[index])).filter(({ length }) => length);

  const event = Buffer.from(usage(words.length, METRICS));
  const at = forwarded === body ? -1 : reply.indexOf(event);
  const from = at + (bulky ? BULK.reduce((sum, { length }) => sum + length, 0) : 0);
  return {
    id,
    fault,
    path: PATHS[dialect],
    body,
    forwarded,
    contentType: stream ? SSE['content-type'] : 'application/json',
    writes: bulky ? [...BULK, ...pieces] : pieces,
    hidden: at < 0 ? undefined : { from, to: from + event.length },
    leavesAt: below(1000) / 1000,
  };
}
