import type { RequestRow } from '@tokenwait/core';
import { renderLivePage } from '@tokenwait/ui';
import Fastify from 'fastify';
import { onTestFinished } from 'vitest';
import { pageRoutes } from '../../packages/proxy/src/admin/page-routes.ts';
import { RowRing } from '../../packages/proxy/src/worker/row-ring.ts';

/** The admin port's page and its data, for rows that the test makes up. */
export async function serveLivePage(
  rows: RequestRow[],
  { waiting = () => [], open = () => [], stuck = () => ({}), port = 0, prefix = '' } = {},
) {
  const [app, ring] = [Fastify({ forceCloseConnections: true }), new RowRing()];
  for (const row of rows) ring.add(row);
  const data = {
    requests: async (after) => ring.page(after),
    now: async () => JSON.stringify({ waiting: waiting(), stuck: stuck(), requests: open() }),
  };
  app.register(async (scope) => pageRoutes(scope, renderLivePage(), data), { prefix });
  onTestFinished(() => app.close());
  return { live: ring, url: (await app.listen({ host: '127.0.0.1', port })) + prefix, close: () => app.close() };
}
