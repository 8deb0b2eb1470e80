/** vLLM sends a request to the data-parallel rank that this header names. It counts the ranks behind one port, from 0. */
export const RANK_HEADER = 'x-data-parallel-rank';

/** For --pick-rank: gives each request to the rank of one server with the fewest open, much as vLLM itself would. */
export class RankPicker {
  readonly #open: number[] = [];
  #last = -1;

  /** Ties rotate, so that light traffic warms every rank. */
  pick(ranks: number): number | undefined {
    if (ranks < 2) return undefined;
    const inTurn = Array.from({ length: ranks }, (_, index) => (this.#last + 1 + index) % ranks);
    this.#last = inTurn.reduce((best, rank) => ((this.#open[rank] ?? 0) < (this.#open[best] ?? 0) ? rank : best));
    return this.#last;
  }

  /** Counts a request as open on a rank, until the result is called. */
  hold(rank: number): () => void {
    this.#open[rank] = (this.#open[rank] ?? 0) + 1;
    return () => void (this.#open[rank] as number)--;
  }
}
