import type { RequestRow, WaitingRequest } from '@tokenwait/core';
import type { FastifyInstance } from 'fastify';
import { RowRing } from './row-ring.ts';

export interface LivePageOptions {
  waiting(): WaitingRequest[];
  /** For how many seconds each stuck replica has been so. */
  stuck(): Record<string, number>;
  /** Served at `/`. */
  html?: string;
}

const RING = { maxRows: 50_000, maxBytes: 20 * 1024 * 1024 };
const PAGE = 500;

/** The newest requests, in memory, for the page and for `explain`. */
export class LivePage {
  readonly #options: LivePageOptions;
  readonly #ring = new RowRing(RING);

  constructor(options: LivePageOptions) {
    this.#options = options;
  }

  add(row: RequestRow): void {
    this.#ring.add(row);
  }

  routes(app: FastifyInstance): void {
    const { html } = this.#options;
    if (html !== undefined) {
      const headers = { ...HEADERS, 'content-security-policy': policyOf(html) };
      app.get('/', (_request, reply) => reply.headers(headers).type('text/html; charset=utf-8').send(html));
    }
    // In small pages, because unpacking one runs on the loop that carries the streams.
    app.get<{ Querystring: { after?: string } }>('/api/requests', ({ query }, reply) => {
      const { total, forgotten } = this.#ring;
      const from = Math.min(Math.max(Math.floor(Number(query.after)) || 0, forgotten), total);
      const next = Math.min(from + PAGE, total);
      reply.headers(HEADERS).type('application/json; charset=utf-8');
      return `{"requests":[${this.#ring.read(from, next).join(',')}],"next":${next},"total":${total},"forgotten":${forgotten}}`;
    });
    app.get('/api/now', (_request, reply) => {
      reply.headers(HEADERS);
      return { waiting: this.#options.waiting(), stuck: this.#options.stuck() };
    });
  }
}

const HEADERS = { 'cache-control': 'no-store', 'x-content-type-options': 'nosniff' };

/** The page's own policy, which knows the hashes of its code, and the one rule that only a header can carry. */
function policyOf(html: string): string {
  const own = /<meta http-equiv="Content-Security-Policy" content="([^"]+)"/.exec(html)?.[1];
  return `${own ?? "default-src 'none'"}; frame-ancestors 'none'`;
}
