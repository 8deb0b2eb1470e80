// Each data-parallel rank has a prefix cache of its own. The prefix index knows only replicas, because a request's rank
// may be found long after its prompt was hashed. But it links each prompt to the last one that had its prefix, and
// following those links leads to the longest prefix that one rank has served.
import type { Prompt, PromptReuse } from '../record.ts';

/** Ten minutes of a busy server's prompts, in a few megabytes. */
const MAX_PROMPTS = 65_536;
/** With this many links to follow, even one rank among sixteen is nearly always reached. */
const MAX_LINKS = 64;

export class ServedPrefixes {
  readonly #bySerial = new Map<
    number | undefined,
    Pick<PromptReuse, 'follows' | 'prefixAnywhere'> & { rank: number }
  >();

  served({ reuse }: Prompt, rank: number): void {
    if (reuse?.serial === undefined) return;
    this.#bySerial.set(reuse.serial, { rank, follows: reuse.follows, prefixAnywhere: reuse.prefixAnywhere });
    if (this.#bySerial.size <= MAX_PROMPTS) return;
    // In bulk, because finding the first key of a map takes longer with each one that was deleted before it.
    for (const serial of [...this.#bySerial.keys()].slice(0, MAX_PROMPTS / 4)) this.#bySerial.delete(serial);
  }

  /** Adds `prefixOnRank`, where the links tell it. */
  onRank(prompt: Prompt, rank: number): Prompt {
    if (!prompt.reuse) return prompt;
    const reuse = this.#withPendingElsewhere(prompt.reuse, rank);
    let [bytes, earlier] = [reuse.prefixHere, this.#bySerial.get(reuse.follows)];
    for (let links = 0; earlier && earlier.rank !== rank && links < MAX_LINKS; links++)
      [bytes, earlier] = [Math.min(bytes, earlier.prefixAnywhere), this.#bySerial.get(earlier.follows)];
    // Where the links end, `bytes` is an upper bound. That will do if most of the prefix was only on other ranks.
    const known = earlier?.rank === rank || bytes <= reuse.prefixHere / 2;
    return known ? { ...prompt, reuse: { ...reuse, prefixOnRank: bytes } } : prompt;
  }

  /** A prefix that another rank was still computing would have been found there too, so it counts as served. */
  #withPendingElsewhere({ pending, ...reuse }: PromptReuse, rank: number): PromptReuse {
    if (!pending || (this.#bySerial.get(pending.follows)?.rank ?? rank) === rank) return { ...reuse, pending };
    const { bytes, follows } = pending;
    const [prefixAnywhere, seen] = [Math.max(bytes, reuse.prefixAnywhere), Math.max(bytes, reuse.seen)];
    return { ...reuse, prefixHere: bytes, prefixAnywhere, seen, follows, tokensAnywhere: undefined };
  }
}
