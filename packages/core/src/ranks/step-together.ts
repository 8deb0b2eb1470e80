// Tells from the times of their chunks whether streams step together. The streams of one data-parallel rank get their
// tokens from the same scheduler steps, so their chunks arrive together, and stall together. The ranks of a dense model
// step independently, so theirs drift apart. Those of a mixture-of-experts (MoE) model do not, because every layer
// exchanges tokens between them. See `DPEngineCoreProc` in vllm/v1/engine/core.py.
import { clamp, highest, lowest, median, quantile } from '../numbers.ts';
import { partitionPoint } from '../series.ts';
import type { Scrape } from './counters.ts';

interface Stream {
  ranks: readonly number[];
  chunks: readonly number[];
}

/** Two ranks can be in phase by chance for a few steps. */
const MIN_COMPARED_CHUNKS = 12;
/** This bounds the time of a comparison. */
const MAX_COMPARED_CHUNKS = 32;
/** The share of chunks that must be close. A token with no text makes no chunk, and a busy host delays a few. */
const CLOSE_SHARE = 0.75;
/** The chunks of neighbours in one batch come within this share of a step. */
const MAX_TOGETHER_OFFSET = 0.1;
/**
 * Those of independent ranks are anywhere up to half a step apart, so three quarters of them within 0.375. This leaves
 * room for chance.
 */
const MIN_APART_OFFSET = 0.25;
/** MoE ranks on a busy host come as far apart as that too, so only an offset clearly above it speaks against them. */
const MIN_DENSE_OFFSET = 0.3;
/** The API server takes a while to send a large batch. Of this many of its streams, one is near any other. */
const MAX_COMPARED_STREAMS = 8;
/** For how long the streams must have shown one thing more than the other. Dense ranks stay in phase for less. */
const MIN_BALANCE_SECONDS = 1;
/** The limit lets the finding change when a restart brings another model. */
const MAX_BALANCE_SECONDS = 10;

/** Whether two streams are on one rank of a dense model. Absent where their chunks do not tell. */
export function stepTogether(own: Stream, other: Stream): boolean | undefined {
  const offset = offsetBetween(own.chunks, other.chunks) ?? Number.NaN;
  if (offset >= MIN_APART_OFFSET) return false;
  // With no other rank to set it against, only a long time in step rules out chance.
  return (
    (offset <= MAX_TOGETHER_OFFSET && offsetBetween(own.chunks, other.chunks, 2 * MIN_COMPARED_CHUNKS) === offset) ||
    undefined
  );
}

/** The ranks of a dense model that a stream can be on, by those other streams whose rank is known. */
export function ranksInStep(stream: Stream, others: readonly Stream[]): number[] {
  const offsets = stream.ranks.map((rank) =>
    nearest(stream, others, ({ ranks }) => ranks.length === 1 && ranks[0] === rank),
  );
  const least = lowest(offsets) ?? Infinity;
  // Beside a rank that it is in step with, one that is twice as far off is out as well.
  const limit = least <= MAX_TOGETHER_OFFSET ? 2 * MAX_TOGETHER_OFFSET : MIN_APART_OFFSET;
  return stream.ranks.filter((_, index) => (offsets[index] ?? 0) < limit);
}

/** Finds whether a server's ranks step together. No metric says so. */
export class Lockstep {
  found: boolean | undefined;
  #balance = 0;

  /** The best guess, also before there is a finding. */
  get likely(): boolean {
    return this.found ?? this.#balance > 0;
  }

  scraped(flowing: readonly Stream[], previous: Scrape, scrape: Scrape): void {
    const first = flowing.find(({ ranks }) => ranks.length === 1) ?? flowing[0];
    if (!first) return;
    const mostRunning = highest([...previous.samples, ...scrape.samples].map(({ running = Infinity }) => running));
    let offset = nearest(first, flowing, ({ ranks }) => !ranks.some((rank) => first.ranks.includes(rank)));
    // Before any rank is known: more streams than one rank runs must be on several, and the farthest is on another.
    const all = offset === undefined ? flowing.flatMap(({ chunks }) => offsetBetween(first.chunks, chunks) ?? []) : [];
    if (all.length > (mostRunning ?? Infinity)) offset = highest(all);
    if (offset === undefined || (offset >= MIN_APART_OFFSET && offset < MIN_DENSE_OFFSET)) return;
    // A busy API server sends one rank's chunks and then the next one's, so they lie as far apart as those of one rank.
    if (this.found && offset >= MIN_DENSE_OFFSET && offset < MIN_DENSE_OFFSET + spreadOf(first, flowing)) return;
    // Being in phase can be chance, but a stall that another rank runs through cannot. So a larger offset counts for more.
    const vote = offset < MIN_APART_OFFSET ? 1 : -offset / MIN_DENSE_OFFSET;
    const seconds = vote * Math.min(scrape.at - previous.at, MIN_BALANCE_SECONDS / 2);
    this.#balance = clamp(this.#balance + seconds, -MAX_BALANCE_SECONDS, MAX_BALANCE_SECONDS);
    if (Math.abs(this.#balance) >= MIN_BALANCE_SECONDS) this.found = this.#balance > 0;
  }
}

/** The offset of the farthest stream that is known to be on the same rank. */
function spreadOf(own: Stream, streams: readonly Stream[]): number {
  const sameRank = streams.filter(({ ranks }) => ranks.length === 1 && ranks[0] === own.ranks[0]);
  return highest(sameRank.map(({ chunks }) => offsetBetween(own.chunks, chunks))) ?? 0;
}

function nearest(own: Stream, streams: readonly Stream[], counts: (stream: Stream) => boolean): number | undefined {
  const flowsWith = (a: Stream, b: Stream): boolean =>
    (a.chunks.at(-MIN_COMPARED_CHUNKS) ?? 0) > (b.chunks[0] ?? Infinity);
  const all = streams.filter((other) => counts(other) && flowsWith(own, other) && flowsWith(other, own));
  const stride = Math.ceil(all.length / MAX_COMPARED_STREAMS);
  // Counted from the newest, which is nearest in the batch to a stream that has just begun.
  const some = all.filter((_, index) => (all.length - 1 - index) % stride === 0);
  return lowest(some.map(({ chunks }) => offsetBetween(own.chunks, chunks)));
}

/** How far apart the chunks of two streams come while both flow, as a share of a step. */
function offsetBetween(
  chunks: readonly number[],
  other: readonly number[],
  leastChunks = MIN_COMPARED_CHUNKS,
): number | undefined {
  const shared = partitionPoint(chunks, (time) => time <= (other.at(-1) ?? 0));
  const own = chunks.slice(Math.max(0, shared - MAX_COMPARED_CHUNKS), shared);
  const offsets = own.flatMap((at) => {
    const next = partitionPoint(other, (time) => time < at);
    const [before, after] = [other[next - 1], other[next]];
    return before === undefined || after === undefined ? [] : Math.min(at - before, after - at);
  });
  if (offsets.length < leastChunks) return undefined;
  const stepSeconds = median(own.slice(1).map((at, index) => at - (own[index] as number)));
  return (quantile(offsets, CLOSE_SHARE) as number) / (stepSeconds as number);
}
