/** A spell of work with one set of settings: a restart ends it. */
interface Spell {
  mostRunning: number;
  /** Seconds in which requests were held, in all and with the most running. */
  held: number;
  heldAtMost: number;
}

/** A time in which the engine only decoded, though requests were queued. */
interface Hold {
  from: number;
  to: number;
  /** Seconds of it, by the number of requests that were running. */
  running: Map<number, number>;
  spell: Spell;
}

export interface Limit {
  cause: 'queue_saturation' | 'kv_pressure';
  /** From the first hold to the last. The limit stood in between, while others were let in. */
  seconds: number;
  /** For most of that time. */
  running: number;
  mostRunning: number;
}

/** Spans place an event to within a step or two, so a shorter state may never have been. */
const LEAST_SECONDS = 0.1;
/** vLLM does not restart in less. */
const RESTART_SECONDS = 20;

/** Follows how many of one engine's sequences are at each stage, to learn what kept requests in its queue. */
export class Occupancy {
  waiting = 0;
  prefilling = 0;
  running = 0;
  readonly #holds: Hold[] = [];
  #spell: Spell = { mostRunning: 0, held: 0, heldAtMost: 0 };
  #open: Hold | undefined;
  #at = 0;

  /** Call it before each change of the counts. */
  advance(at: number): void {
    const [seconds, { running, waiting, prefilling }] = [at - this.#at, this];
    if (running + waiting === 0 && seconds > RESTART_SECONDS) this.#spell = { mostRunning: 0, held: 0, heldAtMost: 0 };
    const spell = this.#spell;
    if (running > spell.mostRunning && seconds >= LEAST_SECONDS) [spell.mostRunning, spell.heldAtMost] = [running, 0];
    if (waiting > 0 && prefilling === 0 && running > 0) {
      this.#open ??= { from: this.#at, to: at, running: new Map(), spell };
      this.#open.to = at;
      this.#open.running.set(running, (this.#open.running.get(running) ?? 0) + seconds);
      spell.held += seconds;
      if (running >= spell.mostRunning) spell.heldAtMost += seconds;
    } else if (this.#open) {
      if (this.#open.to - this.#open.from >= LEAST_SECONDS) this.#holds.push(this.#open);
      this.#open = undefined;
    }
    this.#at = at;
  }

  /** A limit on sequences always holds the same number, and the KV cache as many as happen to fit. Ask at the end. */
  limitDuring(from: number, to: number): Limit | undefined {
    let [low, high] = [0, this.#holds.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#holds[middle] as Hold).to <= from) low = middle + 1;
      else high = middle;
    }
    const first = this.#holds[low];
    const byRunning = new Map<number, number>();
    let end = from;
    for (let hold = first; hold && hold.from < to; hold = this.#holds[++low]) {
      end = Math.min(to, hold.to);
      for (const [running, seconds] of hold.running) byRunning.set(running, (byRunning.get(running) ?? 0) + seconds);
    }
    const seconds = end - Math.max(from, first?.from ?? end);
    if (!first || seconds < LEAST_SECONDS) return undefined;
    const [[running] = [0]] = [...byRunning].sort((a, b) => b[1] - a[1]);
    const { mostRunning, held, heldAtMost } = first.spell;
    const steady = running >= mostRunning && heldAtMost > held / 2;
    return { cause: steady ? 'queue_saturation' : 'kv_pressure', seconds, running, mostRunning };
  }
}
