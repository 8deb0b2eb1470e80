import { setTimeout as delay } from 'node:timers/promises';
import { now } from '@tokenwait/wire';
import Fastify, { type FastifyInstance } from 'fastify';
import type { Status } from '../link/protocol.ts';
import { WorkerDown, type WorkerLink } from '../link/worker-link.ts';
import { type Access, gateOf, guard } from './access.ts';
import { otlpOverHttp } from './otlp-http.ts';
import { OtlpIntake } from './otlp-intake.ts';
import { pageRoutes } from './page-routes.ts';
import { shareWithHttp2 } from './share-port.ts';

export interface AdminContext {
  access: Access;
  worker: WorkerLink;
  pageHtml: string | undefined;
  isReady(): boolean;
  status(): Status;
}

const REQUEST_TIMEOUT_MS = 60_000;
/** `/status` is how an operator sees that the worker hangs, so after this it gives the worker's last counts. */
const STATUS_WAIT_MS = 1000;

/** It listens on the forwarding thread, so that probes pass while the worker is down. The work is the worker's. */
export function adminServer({ access, worker, pageHtml, isReady, status }: AdminContext): FastifyInstance {
  const app = Fastify({ requestTimeout: REQUEST_TIMEOUT_MS, forceCloseConnections: true });
  const gate = gateOf(access);
  guard(app, gate);
  app.setErrorHandler((error, _request, reply) => {
    if (!(error instanceof WorkerDown)) throw error;
    return reply.code(503).send({ message: "The proxy's worker thread is restarting. Try again." });
  });

  app.get('/healthz', () => 'ok\n');
  app.get('/readyz', (_request, reply) => (isReady() ? 'ready\n' : reply.code(503).send('draining\n')));
  app.get('/status', async () => {
    // Each of the worker's answers brings its counts too.
    const asked = worker.ask('findings').catch(() => undefined);
    const findings = await Promise.race([asked, delay(STATUS_WAIT_MS, undefined, { ref: false })]);
    return { ...status(), findings };
  });
  app.get('/metrics', async ({ headers }, reply) => {
    const { contentType, text } = await worker.ask('metrics', now(), headers.accept, status());
    return reply.type(contentType).header('vary', 'accept').send(text);
  });
  pageRoutes(app, pageHtml, {
    requests: (after) => worker.ask('requests', after),
    now: () => worker.ask('now', now(), Date.now()),
  });

  const intake = new OtlpIntake(worker);
  otlpOverHttp(app, intake);
  const loadGrpc = async () => (await import('./otlp-grpc.ts')).otlpOverGrpc(intake, gate, REQUEST_TIMEOUT_MS);
  shareWithHttp2(app, loadGrpc, REQUEST_TIMEOUT_MS);
  return app;
}
