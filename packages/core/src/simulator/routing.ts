import type { Job } from './scheduler.ts';

export const ROUTINGS = ['round-robin', 'least-requests', 'prefix'] as const;
export type Routing = (typeof ROUTINGS)[number];

/** A shorter match saves less than it computes, and a system prompt that all share would draw all to one replica. */
const MIN_FOLLOWED_PREFIX_SHARE = 0.5;

/**
 * Picks a replica for each request. `prefix` sends a request where its prefix went last, unless that replica has
 * `maxImbalance` requests more than another. Any other request it treats as `least-requests` does.
 */
export class Router {
  /** The caller keeps these counts. */
  readonly openRequests: number[];
  readonly #routing: Routing;
  readonly #maxImbalance: number;
  readonly #byPrefix = new Map<number | string, number>();
  #last = -1;

  constructor(routing: Routing, replicas: number, maxImbalance: number) {
    this.openRequests = Array(replicas).fill(0);
    this.#routing = routing;
    this.#maxImbalance = maxImbalance;
  }

  choose({ prefixes = [], promptTokens }: Job): number {
    const open = (replica: number): number => this.openRequests[replica] as number;
    const replicas = this.openRequests.length;
    let chosen = (this.#last + 1) % replicas;
    if (this.#routing === 'round-robin') return chosen;
    for (let turn = 2; turn <= replicas; turn++)
      if (open((this.#last + turn) % replicas) < open(chosen)) chosen = (this.#last + turn) % replicas;
    const match = prefixes.findLast(({ key }) => this.#byPrefix.has(key));
    if (!match || match.endToken < MIN_FOLLOWED_PREFIX_SHARE * promptTokens) return chosen;
    const home = this.#byPrefix.get(match.key) as number;
    return open(home) - open(chosen) < this.#maxImbalance ? home : chosen;
  }

  sent({ prefixes = [] }: Job, replica: number): void {
    this.#last = replica;
    if (this.#routing === 'prefix') for (const { key } of prefixes) this.#byPrefix.set(key, replica);
  }
}
