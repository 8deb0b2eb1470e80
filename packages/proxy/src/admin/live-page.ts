import type { RequestRow, WaitingRequest } from '@tokenwait/core';
import type { FastifyInstance } from 'fastify';

export interface LivePageOptions {
  waiting(): WaitingRequest[];
  /** For how many seconds each stuck replica has been so. */
  stuck(): Record<string, number>;
  /** Of a trace in the user's backend, with `{traceId}` in it. */
  traceUrl?: string;
}

const RING = 50_000;
const PAGE = 500;

/** The newest requests, in memory, for the page and for `explain`. */
export class LivePage {
  readonly #options: LivePageOptions;
  readonly #ring: RequestRow[] = [];
  #total = 0;

  constructor(options: LivePageOptions) {
    this.#options = options;
  }

  add(row: RequestRow): void {
    this.#ring[this.#total++ % RING] = row;
  }

  routes(app: FastifyInstance): void {
    // In small pages, because encoding one runs on the loop that carries the streams.
    app.get<{ Querystring: { after?: string } }>('/api/requests', ({ query }) => {
      const forgotten = Math.max(0, this.#total - RING);
      const from = Math.min(Math.max(Math.floor(Number(query.after)) || 0, forgotten), this.#total);
      const next = Math.min(from + PAGE, this.#total);
      const requests = Array.from({ length: next - from }, (_, index) => this.#ring[(from + index) % RING]);
      return { requests, next, total: this.#total, forgotten };
    });
    app.get('/api/now', () => ({ waiting: this.#options.waiting(), stuck: this.#options.stuck() }));
  }
}
