// vLLM's pool of KV blocks and its prefix cache (vllm/v1/core/block_pool.py).
//
// A request shares only the blocks that it hits when it is admitted. It computes the rest into blocks of its own, even
// while another request computes the same text, and vLLM never merges the two. So under a prefill threshold, where many
// prompts advance side by side, a popular prefix can fill the cache several times over.
//
// Neighbouring blocks with the same users are kept as one run, so a long prompt mostly costs no more than a short one.
import { sum } from '../numbers.ts';

/** A part of a prompt that other prompts have too. Equal keys mean equal text, from the prompt's start to `endToken`. */
export interface SharedPrefix {
  key: number | string;
  endToken: number;
}

/** A stretch of text: from one shared prefix's end to the next, or what only one sequence has. It stands in for hashes. */
interface Passage {
  key?: SharedPrefix['key'];
  /** In the order in which they were cached. Where two overlap, a hit takes the earlier. */
  runs: Run[];
}

/** Full blocks, from `start` to before `end`, counted from the beginning of the prompt. */
class Run {
  readonly passage: Passage;
  readonly start: number;
  end: number;
  readonly users: Set<BlockTable>;
  /** Its neighbours in the list of the runs that nobody uses. */
  older: Run = this;
  newer: Run = this;

  constructor(passage: Passage, start: number, end: number, users: Iterable<BlockTable>) {
    this.passage = passage;
    this.start = start;
    this.end = end;
    this.users = new Set(users);
  }
}

/** One sequence's blocks: its runs in order, and then any block that is not full yet. */
export class BlockTable {
  readonly own: Passage = { runs: [] };
  runs: Run[] = [];
  /** How many tokens fit in all of them. */
  capacityTokens = 0;
  readonly prefixes: readonly SharedPrefix[];

  constructor(prefixes: readonly SharedPrefix[] = []) {
    this.prefixes = prefixes;
  }
}

/** A block that nobody uses counts as free, but keeps its content until it is taken again. */
export class KvCache {
  readonly #blockTokens: number;
  readonly #size: number;
  readonly #byKey = new Map<SharedPrefix['key'], Passage>();
  /** The head of a circular list of the unused runs. The one after it was released longest ago. */
  readonly #unused = new Run({ runs: [] }, 0, 0, []);
  #freeBlocks: number;
  /** Of the free blocks, those with no content. They are taken first. */
  #emptyBlocks: number;

  constructor(blocks: number, blockTokens: number) {
    this.#size = this.#freeBlocks = this.#emptyBlocks = blocks;
    this.#blockTokens = blockTokens;
  }

  get usage(): number {
    return 1 - this.#freeBlocks / this.#size;
  }

  /** Takes the blocks that a sequence hits, and returns their tokens. Undefined if the rest of its `tokens` would not fit. */
  admit(table: BlockTable, tokens: number): number | undefined {
    // The last token is always computed: the next one is sampled from it.
    const hit = this.#hitOf(table, Math.floor((tokens - 1) / this.#blockTokens));
    const unused = hit.filter(({ users }) => users.size === 0);
    const unusedBlocks = sum(unused.map(({ start, end }) => end - start));
    if (Math.ceil(tokens / this.#blockTokens) - endOf(hit) + unusedBlocks > this.#freeBlocks) return undefined;
    for (const run of unused) unlink(run);
    for (const run of hit) run.users.add(table);
    this.#freeBlocks -= unusedBlocks;
    table.runs = hit;
    table.capacityTokens = endOf(hit) * this.#blockTokens;
    return table.capacityTokens;
  }

  /** Takes the blocks for a sequence's first `tokens`, or nothing if they do not all fit. Those that it fills are cached at once. */
  grow(table: BlockTable, tokens: number): boolean {
    const added = Math.ceil(tokens / this.#blockTokens) - table.capacityTokens / this.#blockTokens;
    if (added > this.#freeBlocks) return false;
    while (this.#emptyBlocks < added) this.#evict(this.#unused.newer, added - this.#emptyBlocks);
    this.#emptyBlocks -= added;
    this.#freeBlocks -= added;
    table.capacityTokens += added * this.#blockTokens;
    this.#cacheFullBlocks(table, tokens);
    return true;
  }

  release(table: BlockTable, computedTokens: number): void {
    this.#cacheFullBlocks(table, Math.min(computedTokens, table.capacityTokens));
    const uncached = table.capacityTokens / this.#blockTokens - endOf(table.runs);
    this.#freeBlocks += uncached;
    this.#emptyBlocks += uncached;
    // The tail is evicted first, because it is of no use without the head.
    for (const run of table.runs.reverse()) {
      run.users.delete(table);
      if (run.users.size > 0) continue;
      this.#freeBlocks += run.end - run.start;
      linkBefore(this.#unused, run);
    }
    table.runs = [];
    table.capacityTokens = 0;
  }

  /** All the cached blocks in a row from the start. */
  #hitOf(table: BlockTable, atMostBlocks: number): Run[] {
    const hit: Run[] = [];
    for (let index = 0; endOf(hit) < atMostBlocks; index++) {
      const prefix = table.prefixes[index];
      const runs = (prefix ? this.#byKey.get(prefix.key) : table.own)?.runs ?? [];
      const end = Math.min(atMostBlocks, this.#endBlockOf(prefix));
      for (const run of firstCopies(runs, endOf(hit), end)) hit.push(run);
      if (endOf(hit) < end) break;
    }
    return hit;
  }

  #cacheFullBlocks(table: BlockTable, tokens: number): void {
    const fullBlocks = Math.floor(tokens / this.#blockTokens);
    for (let index = 0, start = endOf(table.runs); start < fullBlocks; index++) {
      const prefix = table.prefixes[index];
      const end = Math.min(fullBlocks, this.#endBlockOf(prefix));
      if (end <= start) continue;
      const passage = prefix ? (this.#byKey.get(prefix.key) ?? { key: prefix.key, runs: [] }) : table.own;
      if (prefix) this.#byKey.set(prefix.key, passage);
      const last = table.runs.at(-1);
      if (last?.users.size === 1 && last === passage.runs.at(-1)) last.end = end;
      else {
        const run = new Run(passage, start, end, [table]);
        passage.runs.push(run);
        table.runs.push(run);
      }
      start = end;
    }
  }

  #endBlockOf(prefix: SharedPrefix | undefined): number {
    return prefix ? Math.floor(prefix.endToken / this.#blockTokens) : Infinity;
  }

  #evict(run: Run, atMostBlocks: number): void {
    const blocks = Math.min(run.end - run.start, atMostBlocks);
    run.end -= blocks;
    this.#emptyBlocks += blocks;
    if (run.end > run.start) return;
    unlink(run);
    const { key, runs } = run.passage;
    runs.splice(runs.indexOf(run), 1);
    if (runs.length === 0 && key !== undefined) this.#byKey.delete(key);
  }
}

const endOf = (runs: readonly Run[]): number => runs.at(-1)?.end ?? 0;

/**
 * The copy that was cached first of each block from `start` to `end`, up to the first that has none. A run that serves only
 * in part is split. Prompts that advance side by side leave a run for each chunk, so the runs are swept once, by position.
 */
function firstCopies(runs: readonly Run[], start: number, end: number): Run[] {
  const found: Run[] = [];
  // The nearest is last.
  const ahead = runs.map((run, order) => ({ run, order })).sort((a, b) => b.run.start - a.run.start);
  let here: typeof ahead = [];
  for (let block = start; block < end; block = endOf(found)) {
    here.push(...ahead.splice(ahead.findLastIndex(({ run }) => run.start > block) + 1));
    here = here.filter(({ run }) => run.end > block);
    if (here.length === 0) break;
    const { run: copy, order } = here.reduce((a, b) => (b.order < a.order ? b : a));
    // It serves until it ends, or until a copy that was cached before it begins.
    const next = ahead.findLast((other) => other.order < order || other.run.start >= copy.end);
    const until = Math.min(end, copy.end, next?.run.start ?? end);
    const run = copy.start < block ? split(copy, block) : copy;
    if (until < run.end) here.push({ run: split(run, until), order });
    found.push(run);
  }
  return found;
}

/** Returns the run's tail, which takes its place beside the head in every list. */
function split(head: Run, atBlock: number): Run {
  const tail = new Run(head.passage, atBlock, head.end, head.users);
  head.end = atBlock;
  for (const { runs } of [head.passage, ...head.users]) runs.splice(runs.indexOf(head) + 1, 0, tail);
  if (head.users.size === 0) linkBefore(head, tail);
  return tail;
}

function linkBefore(newer: Run, run: Run): void {
  run.older = newer.older;
  run.newer = newer;
  run.older.newer = newer.older = run;
}

function unlink(run: Run): void {
  run.older.newer = run.newer;
  run.newer.older = run.older;
}
