/** Cancelling a request takes about 0.1 ms, so this many delay a token by a millisecond or two. */
const TASKS_PER_TURN = 16;

/** Spreads a burst of work over turns of the event loop, so that streams flow in between. A lone task runs at once. */
export class TurnBudget {
  readonly #waiting: (() => void)[] = [];
  #used = 0;

  run(task: () => void): void {
    if (this.#used === 0) setImmediate(() => this.#nextTurn());
    if (this.#used++ < TASKS_PER_TURN) task();
    else this.#waiting.push(task);
  }

  #nextTurn(): void {
    const due = this.#waiting.splice(0, TASKS_PER_TURN);
    this.#used = 0;
    for (const task of due) this.run(task);
  }
}
