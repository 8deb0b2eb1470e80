import type { FastifyInstance, FastifyReply } from 'fastify';

export interface PageData {
  /** One page of the finished requests from number `after` on, as JSON. */
  requests(after: number): Promise<string>;
  /** What is open, waiting and stuck, as JSON. */
  now(): Promise<string>;
}

const HEADERS = { 'cache-control': 'no-store', 'x-content-type-options': 'nosniff' };
const JSON_TYPE = 'application/json; charset=utf-8';

/** The live page, and the data that it and `explain` read. */
export function pageRoutes(app: FastifyInstance, html: string | undefined, data: PageData): void {
  if (html !== undefined) app.get('/', (_request, reply) => sendPage(reply, html));
  app.get<{ Querystring: { after?: string } }>('/api/requests', async ({ query }, reply) => {
    const page = await data.requests(Math.floor(Number(query.after)) || 0);
    return reply.headers(HEADERS).type(JSON_TYPE).send(page);
  });
  app.get('/api/now', async (_request, reply) =>
    reply
      .headers(HEADERS)
      .type(JSON_TYPE)
      .send(await data.now()),
  );
}

export function sendPage(reply: FastifyReply, html: string): FastifyReply {
  const headers = { ...HEADERS, 'content-security-policy': policyOf(html) };
  return reply.headers(headers).type('text/html; charset=utf-8').send(html);
}

/** The page's own policy, which knows the hashes of its code, and the one rule that only a header can carry. */
function policyOf(html: string): string {
  const own = /<meta http-equiv="Content-Security-Policy" content="([^"]+)"/.exec(html)?.[1];
  return `${own ?? "default-src 'none'"}; frame-ancestors 'none'`;
}
