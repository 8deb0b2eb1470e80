export type Level = 'info' | 'warn' | 'error';

/** Without a level, it is `info`. `repeats` is how often the line came again and was held back. */
export type Log = (line: string, level?: Level, repeats?: number) => void;

/** Counts come after this. While a line keeps repeating the wait doubles, so that a night's outage fills no screen. */
const FIRST_WAIT_MS = 10_000;
const MAX_WAIT_MS = 600_000;
/** A line can quote a receiver, so there is no end to their kinds. Past this many, the oldest is forgotten. */
const MAX_REMEMBERED_LINES = 100;

interface Seen {
  level?: Level;
  /** Those not yet logged. */
  repeats: number;
  /** Whether it has come since its timer was set. */
  cameAgain?: boolean;
  timer?: NodeJS.Timeout;
}

/** Logs a line at once the first time, and from then on only says now and then how often it came again. */
export class RepeatCounter {
  readonly #write: Log;
  /** In the order in which they last came. */
  readonly #recent = new Map<string, Seen>();

  constructor(write: Log) {
    this.#write = write;
  }

  readonly log: Log = (line, level) => {
    const seen = this.#recent.get(line);
    if (seen) {
      seen.repeats++;
      seen.cameAgain = true;
      this.#recent.delete(line);
      this.#recent.set(line, seen);
      return;
    }
    // Otherwise the count of a failure would come after the line which says that it is over.
    this.flush();
    this.#write(line, level);
    const [oldest] = this.#recent.keys();
    if (oldest !== undefined && this.#recent.size >= MAX_REMEMBERED_LINES) this.#forget(oldest);
    this.#recent.set(line, { level, repeats: 0, timer: this.#watch(line, FIRST_WAIT_MS) });
  };

  /** Logs every count, in order, so that the log ends on the present state of a link that comes and goes. */
  flush(): void {
    for (const [line, seen] of this.#recent) {
      if (seen.repeats > 0) this.#write(line, seen.level, seen.repeats);
      seen.repeats = 0;
    }
  }

  #watch(line: string, waitMs: number): NodeJS.Timeout {
    return setTimeout(() => {
      const seen = this.#recent.get(line);
      if (!seen?.cameAgain) return this.#forget(line);
      this.flush();
      seen.cameAgain = false;
      seen.timer = this.#watch(line, Math.min(2 * waitMs, MAX_WAIT_MS));
    }, waitMs).unref();
  }

  #forget(line: string): void {
    clearTimeout(this.#recent.get(line)?.timer);
    this.#recent.delete(line);
  }
}
