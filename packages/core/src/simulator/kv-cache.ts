// vLLM's pool of KV blocks and its prefix cache (vllm/v1/core/block_pool.py). Blocks that belong to the same requests
// are kept as one run with a count, so the work for a request does not grow with the length of its prompt.

/** A part of a prompt that other prompts have too. Equal keys mean equal text, from the prompt's start to `endToken`. */
export interface SharedPrefix {
  key: number | string;
  endToken: number;
}

class Run {
  /** How many of its blocks, from the first on, are in the cache. */
  blocks = 0;
  users = 0;
  /** Its neighbours in the list of unused runs. */
  older: Run = this;
  newer: Run = this;
  readonly key: SharedPrefix['key'] | undefined;

  constructor(key?: SharedPrefix['key']) {
    this.key = key;
  }
}

/** One sequence's blocks: a run for each of its shared prefixes, and then one of its own. */
export class BlockTable {
  readonly own = new Run();
  held: Run[] = [];
  /** How many tokens fit in the blocks that it holds. */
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
  readonly #byKey = new Map<SharedPrefix['key'], Run>();
  /** The head of a circular list of the unused runs. The one after it was released longest ago. */
  readonly #unused = new Run();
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

  /** The longest run of whole blocks from the start. The last token is always computed: the next one is sampled from it. */
  cachedTokens(table: BlockTable, tokens: number): number {
    let found = 0;
    for (let index = 0; index <= table.prefixes.length; index++) {
      const end = this.#endBlock(table, index);
      found = Math.min(end, found + (this.#runOf(table, index)?.blocks ?? 0));
      if (found < end) break;
    }
    return Math.min(found, Math.floor((tokens - 1) / this.#blockTokens)) * this.#blockTokens;
  }

  fits(table: BlockTable, tokens: number): boolean {
    const blocks = Math.ceil(tokens / this.#blockTokens);
    let needed = 0;
    for (let index = Math.max(0, table.held.length - 1); this.#endBlock(table, index - 1) < blocks; index++) {
      const run = this.#runOf(table, index);
      const wanted = this.#blocksIn(table, index, blocks);
      needed += run?.users ? Math.max(0, wanted - run.blocks) : Math.max(wanted, run?.blocks ?? 0);
    }
    return needed <= this.#freeBlocks;
  }

  /** Takes the blocks for a sequence's first `tokens`, or nothing if they do not all fit. */
  grow(table: BlockTable, tokens: number): boolean {
    if (!this.fits(table, tokens)) return false;
    const blocks = Math.ceil(tokens / this.#blockTokens);
    let added = 0;
    for (let index = Math.max(0, table.held.length - 1); this.#endBlock(table, index - 1) < blocks; index++) {
      const run = table.held[index] ?? this.#hold(table, index);
      const more = Math.max(0, this.#blocksIn(table, index, blocks) - run.blocks);
      run.blocks += more;
      added += more;
    }
    while (this.#emptyBlocks < added) this.#evict(this.#unused.newer, added - this.#emptyBlocks);
    this.#emptyBlocks -= added;
    this.#freeBlocks -= added;
    table.capacityTokens = blocks * this.#blockTokens;
    return true;
  }

  release(table: BlockTable, computedTokens: number): void {
    const last = table.held.at(-1);
    // The tail is evicted first, because it is of no use without the head.
    for (const run of table.held.reverse()) {
      if (--run.users > 0) continue;
      this.#freeBlocks += run.blocks;
      [run.older, run.newer] = [this.#unused.older, this.#unused];
      run.older.newer = run.newer.older = run;
    }
    // Only whole blocks are cached.
    if (last === table.own && computedTokens < table.capacityTokens) this.#evict(last, 1);
    table.held = [];
    table.capacityTokens = 0;
  }

  #endBlock({ prefixes }: BlockTable, index: number): number {
    if (index < 0) return 0;
    return index < prefixes.length ? Math.floor((prefixes[index]?.endToken ?? 0) / this.#blockTokens) : Infinity;
  }

  /** How many of a sequence's first `blocks` lie in one of its runs. */
  #blocksIn(table: BlockTable, index: number, blocks: number): number {
    return Math.min(blocks, this.#endBlock(table, index)) - this.#endBlock(table, index - 1);
  }

  #runOf(table: BlockTable, index: number): Run | undefined {
    const prefix = table.prefixes[index];
    return prefix ? this.#byKey.get(prefix.key) : table.own;
  }

  #hold(table: BlockTable, index: number): Run {
    const run = this.#runOf(table, index) ?? new Run(table.prefixes[index]?.key);
    if (run.key !== undefined) this.#byKey.set(run.key, run);
    if (run.users++ === 0) {
      this.#freeBlocks -= run.blocks;
      unlink(run);
    }
    table.held.push(run);
    return run;
  }

  #evict(run: Run, atMostBlocks: number): void {
    const blocks = Math.min(run.blocks, atMostBlocks);
    run.blocks -= blocks;
    this.#emptyBlocks += blocks;
    if (run.blocks > 0) return;
    unlink(run);
    if (run.key !== undefined) this.#byKey.delete(run.key);
  }
}

function unlink(run: Run): void {
  run.older.newer = run.newer;
  run.newer.older = run.older;
  run.older = run.newer = run;
}
