// vLLM's pool of KV blocks and its prefix cache (vllm/v1/core/block_pool.py).
//
// A request shares only the blocks that it hits when it is admitted. It computes the rest into blocks of its own, even
// while another request computes the same text, and vLLM never merges the two. So under a prefill threshold, where many
// prompts advance side by side, a popular prefix can fill the cache several times over.

/** A part of a prompt that other prompts have too. Equal keys mean equal text, from the prompt's start to `endToken`. */
export interface SharedPrefix {
  key: number | string;
  endToken: number;
}

/** A stretch of text: from one shared prefix's end to the next, or what only one sequence has. It stands in for hashes. */
class Passage {
  /** For each block's worth of it, the copy that was cached first. */
  readonly blocks: (Block | undefined)[] = [];
  cachedBlocks = 0;
  readonly key: SharedPrefix['key'] | undefined;

  constructor(key?: SharedPrefix['key']) {
    this.key = key;
  }
}

class Block {
  users = 0;
  /** What it holds, once it is full. */
  passage: Passage | undefined;
  place = 0;
  nextCopy: Block | undefined;
  /** Its neighbours in the list of cached blocks that nobody uses. */
  older: Block = this;
  newer: Block = this;
}

/** One sequence's blocks. */
export class BlockTable {
  readonly own = new Passage();
  blocks: Block[] = [];
  /** How many of them, from the first on, can be found in the cache. */
  cachedBlocks = 0;
  /** How many tokens fit in them. */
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
  /** The head of a circular list. The block after it was released longest ago. */
  readonly #unused = new Block();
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
    const inUse = hit.reduce((count, { users }) => count + Math.sign(users), 0);
    if (Math.ceil(tokens / this.#blockTokens) - inUse > this.#freeBlocks) return undefined;
    for (const block of hit) if (block.users++ === 0) unlink(block);
    this.#freeBlocks -= hit.length - inUse;
    table.blocks = hit;
    table.cachedBlocks = hit.length;
    table.capacityTokens = hit.length * this.#blockTokens;
    return table.capacityTokens;
  }

  /** Takes the blocks for a sequence's first `tokens`, or nothing if they do not all fit. Those that it fills are cached at once. */
  grow(table: BlockTable, tokens: number): boolean {
    const added = Math.ceil(tokens / this.#blockTokens) - table.blocks.length;
    if (added > this.#freeBlocks) return false;
    for (let count = 0; count < added; count++) table.blocks.push(this.#take());
    table.capacityTokens = table.blocks.length * this.#blockTokens;
    this.#cacheFullBlocks(table, tokens);
    return true;
  }

  release(table: BlockTable, computedTokens: number): void {
    this.#cacheFullBlocks(table, Math.min(computedTokens, table.capacityTokens));
    // The tail is evicted first, because it is of no use without the head.
    for (const block of table.blocks.reverse()) {
      if (--block.users > 0) continue;
      this.#freeBlocks++;
      if (block.passage) append(this.#unused, block);
      else this.#emptyBlocks++;
    }
    table.blocks = [];
    table.cachedBlocks = table.capacityTokens = 0;
  }

  /** The longest run of cached blocks from the start. */
  #hitOf(table: BlockTable, atMostBlocks: number): Block[] {
    const hit: Block[] = [];
    for (let index = 0; hit.length < atMostBlocks; index++) {
      const prefix = table.prefixes[index];
      const passage = prefix ? this.#byKey.get(prefix.key) : table.own;
      const end = Math.min(atMostBlocks, this.#endBlockOf(prefix));
      for (let place = 0; hit.length < end; place++) {
        const block = passage?.blocks[place];
        if (!block) return hit;
        hit.push(block);
      }
    }
    return hit;
  }

  #cacheFullBlocks(table: BlockTable, tokens: number): void {
    const fullBlocks = Math.floor(tokens / this.#blockTokens);
    for (let index = 0, start = 0; table.cachedBlocks < fullBlocks; index++) {
      const prefix = table.prefixes[index];
      const end = Math.min(fullBlocks, this.#endBlockOf(prefix));
      if (table.cachedBlocks < end) {
        const passage = prefix ? (this.#byKey.get(prefix.key) ?? new Passage(prefix.key)) : table.own;
        if (prefix) this.#byKey.set(prefix.key, passage);
        for (; table.cachedBlocks < end; table.cachedBlocks++)
          addCopy(passage, table.cachedBlocks - start, table.blocks[table.cachedBlocks] as Block);
      }
      start = end;
    }
  }

  #endBlockOf(prefix: SharedPrefix | undefined): number {
    return prefix ? Math.floor(prefix.endToken / this.#blockTokens) : Infinity;
  }

  #take(): Block {
    const block = this.#emptyBlocks > 0 ? new Block() : this.#unused.newer;
    const { passage } = block;
    if (passage) {
      unlink(block);
      removeCopy(passage, block);
      if (passage.cachedBlocks === 0 && passage.key !== undefined) this.#byKey.delete(passage.key);
    } else this.#emptyBlocks--;
    this.#freeBlocks--;
    block.users = 1;
    return block;
  }
}

function addCopy(passage: Passage, place: number, block: Block): void {
  block.passage = passage;
  block.place = place;
  passage.cachedBlocks++;
  let last = passage.blocks[place];
  while (last?.nextCopy) last = last.nextCopy;
  if (last) last.nextCopy = block;
  else passage.blocks[place] = block;
}

function removeCopy(passage: Passage, block: Block): void {
  let before = passage.blocks[block.place] as Block;
  if (before === block) passage.blocks[block.place] = block.nextCopy;
  else {
    while (before.nextCopy !== block) before = before.nextCopy as Block;
    before.nextCopy = block.nextCopy;
  }
  passage.cachedBlocks--;
  block.passage = block.nextCopy = undefined;
}

function append(head: Block, block: Block): void {
  block.older = head.older;
  block.newer = head;
  head.older.newer = block;
  head.older = block;
}

function unlink(block: Block): void {
  block.older.newer = block.newer;
  block.newer.older = block.older;
}
