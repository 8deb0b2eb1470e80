// An engine model takes its events in order of time, but a request's rank is found only after its first token, or at its
// end. So the events of all ranks wait in one line, whose head moves on when its rank is known or it has waited too long.

/** Most requests have had their first token by then. Spans, and alerts about one rank, come up to this much later. */
const MAX_DELAY_SECONDS = 5;
/** This bounds memory: it is that long at 40,000 chunks a second. */
const MAX_EVENTS = 200_000;

interface Delayed {
  at: number;
  run(): void;
  isReady?(): boolean;
}

export class DelayLine {
  #events: Delayed[] = [];
  #head = 0;

  add(event: Delayed): void {
    this.#events.push(event);
    this.advance(event.at);
  }

  advance(now: number): void {
    for (let next = this.#events[this.#head]; next; next = this.#events[this.#head]) {
      const mayWait = now - next.at < MAX_DELAY_SECONDS && this.#events.length - this.#head < MAX_EVENTS;
      if (mayWait && next.isReady?.() === false) break;
      this.#head++;
      next.run();
    }
    if (this.#head > this.#events.length / 2) [this.#events, this.#head] = [this.#events.slice(this.#head), 0];
  }
}
