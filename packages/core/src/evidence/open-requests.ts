import { Series } from '../series.ts';
import type { Interval, Neighbour } from './evidence.ts';
import type { Ours } from './gauge-watch.ts';
import type { Load } from './step-baseline.ts';
import type { Beat } from './step-log.ts';
import { promptTokens } from './tokens.ts';

/** A neighbour, with what only matters while it is open. */
export interface Followed extends Neighbour {
  sequences: number;
  outputs: number;
  beat: Beat;
  /** Steps before it arrived. */
  arrivedInStep?: number;
  paused?: boolean;
  everPaused?: boolean;
  /** In which other streams had tokens and it had none. */
  absences: Interval[];
}

/** How long after its end the gauges may count a request, beyond the running step. */
const GAUGE_LAG = 0.15;

/** The requests that a replica has now, and the counts that the learners ask of them. */
export class OpenRequests {
  readonly streams = new Set<Followed>();
  /** Streams that the engine has, and that have no token yet. In order of arrival. */
  readonly waitingStreams = new Set<Followed>();
  readonly decoding = new Set<Followed>();
  readonly unstreamed = new Set<Followed>();
  readonly #endings = new Series<{ at: number; sequences: number }>(1024);
  #sequences = 0;

  add(request: Followed): void {
    this.#sequences += request.sequences;
    (request.streamed ? this.streams : this.unstreamed).add(request);
  }

  remove(request: Followed, at: number): void {
    this.#sequences -= request.sequences;
    this.#endings.add({ at, sequences: request.sequences });
    for (const set of [this.streams, this.waitingStreams, this.decoding, this.unstreamed]) set.delete(request);
  }

  load(tokensPerByte: number): Load {
    const load = { sequences: 0, contextTokens: 0 };
    for (const request of [...this.decoding, ...this.unstreamed]) {
      load.sequences += request.sequences;
      load.contextTokens += request.sequences * ((promptTokens(request, tokensPerByte) ?? 0) + request.outputs);
    }
    return { sequences: Math.max(1, load.sequences), contextTokens: Math.max(1, load.contextTokens) };
  }

  /** `gaugesSetAt` is the earliest that the gauges of a sample taken `at` were last set. */
  ours(at: number, gaugesSetAt: number, tokensPerByte: number): Ours {
    const ours: Ours = { atMost: this.#sequences, atLeast: 0, decoding: 0, waiting: this.waitingStreams.size };
    for (const { sequences } of this.#endings.between(gaugesSetAt - GAUGE_LAG, at)) ours.atMost += sequences;
    for (const { sequences, firstTokenAt = at, beat, everPaused } of this.decoding) {
      ours.decoding += sequences;
      if (firstTokenAt < gaugesSetAt - 1 && (beat.at ?? 0) >= gaugesSetAt && !everPaused) ours.atLeast++;
    }
    const [head] = this.waitingStreams;
    return { ...ours, nextPrompt: head && promptTokens(head, tokensPerByte) };
  }
}
