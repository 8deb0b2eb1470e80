// Tells from the times of their chunks whether streams step together. The streams of one data-parallel rank get their
// tokens from the same scheduler steps, so their chunks arrive together, and stall together. The ranks of a dense model
// step independently, so theirs drift apart. Those of a mixture-of-experts (MoE) model do not, because every layer
// exchanges tokens between them. See `DPEngineCoreProc` in vllm/v1/engine/core.py.
import { clamp, highest, median, quantile } from '../numbers.ts';
import { partitionPoint } from '../series.ts';
import type { Scrape } from './counters.ts';

interface Stream {
  ranks: readonly number[];
  chunks: readonly number[];
}

/** Two ranks can be in phase by chance for a few steps. */
const MIN_COMPARED_CHUNKS = 8;
/** The share of chunks that must be close. A token with no text makes no chunk, and a busy host delays a few. */
const CLOSE_SHARE = 0.75;
/** The chunks of one step mostly come within this share of a step. */
const MAX_TOGETHER_OFFSET = 0.1;
/** Those of independent ranks are anywhere up to half a step apart. */
const MIN_APART_OFFSET = 0.25;
/** A few streams of a rank show its steps as well as all of them do. */
const MAX_COMPARED_STREAMS = 4;
/** Each scrape moves the balance by one. Dense ranks can be in phase for a scrape or two, but seldom longer. */
const MIN_BALANCE = 4;
/** The limit lets the finding change when a restart brings another model. */
const MAX_BALANCE = 32;

/** Absent where the chunks do not tell. */
export function stepTogether(own: readonly number[], other: readonly number[]): boolean | undefined {
  return judged(offsetBetween(own, other));
}

/** The ranks of a dense model that a stream can be on, given some streams whose rank is known. */
export function ranksInStep(stream: Stream, known: readonly Stream[]): number[] {
  return stream.ranks.filter((rank) => {
    const others = known.filter(({ ranks }) => ranks[0] === rank).slice(0, MAX_COMPARED_STREAMS);
    return judged(median(others.flatMap(({ chunks }) => offsetBetween(stream.chunks, chunks) ?? []))) !== false;
  });
}

/** Finds whether a server's ranks step together. No metric says so. */
export class Lockstep {
  found: boolean | undefined;
  #balance = 0;

  scraped(flowing: readonly Stream[], previous: Scrape | undefined, scrape: Scrape): void {
    const [first, ...rest] = flowing;
    if (!first || !previous) return;
    const samples = [...previous.samples, ...scrape.samples];
    // More streams than any one rank runs must be on several.
    const spread = flowing.length > (highest(samples.map(({ running = Infinity }) => running)) ?? Infinity);
    const elsewhere = rest.filter(({ ranks }) => !ranks.some((rank) => first.ranks.includes(rank)));
    const others = elsewhere.length > 0 ? elsewhere.slice(0, MAX_COMPARED_STREAMS) : spread ? rest : [];
    const offsets = others.map(({ chunks }) => offsetBetween(first.chunks, chunks));
    const together = judged(elsewhere.length === 0 && offsets.includes(undefined) ? undefined : highest(offsets));
    if (together === undefined) return;
    this.#balance = clamp(this.#balance + (together ? 1 : -1), -MAX_BALANCE, MAX_BALANCE);
    if (Math.abs(this.#balance) >= MIN_BALANCE) this.found = this.#balance > 0;
  }
}

function judged(offset: number | undefined): boolean | undefined {
  if (offset === undefined || (offset > MAX_TOGETHER_OFFSET && offset < MIN_APART_OFFSET)) return undefined;
  return offset <= MAX_TOGETHER_OFFSET;
}

/** How far apart the chunks of two streams come while both flow, as a share of a step. */
function offsetBetween(own: readonly number[], other: readonly number[]): number | undefined {
  const offsets = own.flatMap((at) => {
    const next = partitionPoint(other, (time) => time < at);
    const [before, after] = [other[next - 1], other[next]];
    return before === undefined || after === undefined ? [] : Math.min(at - before, after - at);
  });
  if (offsets.length < MIN_COMPARED_CHUNKS) return undefined;
  const stepSeconds = median(own.slice(1).map((at, index) => at - (own[index] as number)));
  return (quantile(offsets, CLOSE_SHARE) as number) / (stepSeconds as number);
}
