import Fastify from 'fastify';
import { RepeatCounter } from '../log.ts';
import { listen } from '../ports.ts';
import { type Access, gateOf, guard, isExposed } from './access.ts';
import { sendPage } from './page-routes.ts';

export interface PageServerOptions extends Access {
  host: string;
  port: number;
  /** Called for each load of the page. */
  html(): Promise<string>;
}

/** Serves one page, behind the same guard as the admin port. */
export async function servePage(options: PageServerOptions): Promise<{ url: string; close(): Promise<void> }> {
  const { host, port, token, html } = options;
  const { log } = new RepeatCounter(options.log);
  const app = Fastify({ forceCloseConnections: true });
  guard(app, gateOf({ names: [host, ...options.names].map((name) => name.toLowerCase()), token, log }));
  app.get('/', async (_request, reply) => sendPage(reply, await html()));
  const url = await listen(app, { host, port, flags: '--admin-host or --serve' });
  if (isExposed(url, token))
    log('The page is open beyond loopback, with no --admin-token. It shows model and tenant names.');
  return { url, close: () => app.close() };
}
