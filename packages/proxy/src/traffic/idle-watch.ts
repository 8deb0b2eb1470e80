/** Calls `onIdle` once nothing has moved for `limitMs`. Setting a timer anew for each chunk would cost far more. */
export class IdleWatch {
  readonly #limitMs: number;
  readonly #onIdle: () => void;
  #movedAt = performance.now();
  #timer: NodeJS.Timeout;

  constructor(limitMs: number, onIdle: () => void) {
    this.#limitMs = limitMs;
    this.#onIdle = onIdle;
    this.#timer = setTimeout(() => this.#check(), limitMs);
  }

  moved(): void {
    this.#movedAt = performance.now();
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  /** After our own loop has stood still, timers come before the reads that piled up. So those get a turn first. */
  #check(again = false): void {
    const leftMs = this.#movedAt + this.#limitMs - performance.now();
    if (leftMs <= 0 && again) this.#onIdle();
    else this.#timer = setTimeout(() => this.#check(leftMs <= 0), Math.max(1, Math.ceil(leftMs)));
  }
}
