import type { RequestRow } from '@tokenwait/core';
import { renderLivePage } from '@tokenwait/ui';
import Fastify from 'fastify';
import { onTestFinished } from 'vitest';
import { pageRoutes } from '../../packages/proxy/src/admin/page-routes.ts';
import { RowRing } from '../../packages/proxy/src/worker/row-ring.ts';

/** The admin port's page and its data, for rows that are made up. */
export async function startLivePage(
  rows: RequestRow[],
  { waiting = () => [], open = () => [], stuck = () => ({}), port = 0, prefix = '', startedMs = Date.now() } = {},
) {
  const [app, ring] = [Fastify({ forceCloseConnections: true }), new RowRing({ startedMs })];
  for (const row of rows) ring.add(row);
  const data = {
    requests: async (after) => ring.page(after),
    now: async () => JSON.stringify({ waiting: waiting(), stuck: stuck(), requests: open() }),
  };
  app.register(async (scope) => pageRoutes(scope, renderLivePage(), data), { prefix });
  return { live: ring, url: (await app.listen({ host: '127.0.0.1', port })) + prefix, close: () => app.close() };
}

/** Likewise, until the test ends. */
export async function serveLivePage(...args: Parameters<typeof startLivePage>) {
  const server = await startLivePage(...args);
  onTestFinished(server.close);
  return server;
}
