import { createHash, timingSafeEqual } from 'node:crypto';
import { isIP } from 'node:net';
import type { FastifyInstance } from 'fastify';
import type { Log } from '../log.ts';

export interface Access {
  /** In lower case. */
  names: string[];
  token: string | undefined;
  log: Log;
}

/** Probes carry no token and any `Host`, and learn only that the proxy is up. */
const PROBES = ['/healthz', '/readyz'];
const REFUSALS = {
  401: "Give the proxy's --admin-token as a bearer token, or as the password of any user.",
  421: "The admin port does not answer to this host name. Use its IP address, or add the name to the proxy's --admin-allow-host.",
};

/** Says why a request with these headers is refused, if it is. */
export type Gate = (
  host: string | undefined,
  authorization: string | undefined,
) => { status: number; message: string } | undefined;

/** Whether other machines can read what is served at `url`, with no token. */
export function isExposed(url: string, token: string | undefined): boolean {
  return token === undefined && !/^http:\/\/(127\.|\[::1\])/.test(url);
}

export function gateOf({ names, token, log }: Access): Gate {
  const expected = token === undefined ? undefined : digestOf(Buffer.from(token));
  return (host, authorization) => {
    const knowsHost = isOurs(host ?? '', names);
    if (knowsHost && (!expected || timingSafeEqual(expected, digestOf(tokenIn(authorization))))) return undefined;
    const status = knowsHost ? 401 : 421;
    // Prometheus and vLLM show a status at most, so their operator needs to hear it from us.
    log(`admin: a request got ${status}. ${REFUSALS[status]}`, 'warn');
    return { status, message: REFUSALS[status] };
  };
}

/** Guards every route of the admin port, before any body is read. */
export function guard(app: FastifyInstance, gate: Gate): void {
  app.addHook('onRequest', ({ headers, routeOptions }, reply, pass) => {
    const refusal = PROBES.includes(routeOptions.url ?? '') ? undefined : gate(headers.host, headers.authorization);
    if (!refusal) return pass();
    // The page asks for a new token itself. With a challenge, the browser would hold each of its polls behind a dialog.
    if (refusal.status === 401 && !headers['x-requested-with'])
      reply.header('www-authenticate', 'Basic realm="tokenwait", charset="UTF-8"');
    reply.code(refusal.status).send(`${refusal.message}\n`);
  });
}

/** Any web site can point a name of its own at our address, and then read us from a browser. It cannot with these. */
export function isOurs(host: string, names: readonly string[]): boolean {
  const [, ipv6, name] = /^(?:\[([^\]]*)\]|([^:]*))(?::\d*)?$/.exec(host.toLowerCase()) ?? [];
  if (name === undefined) return isIP(ipv6 ?? '') === 6;
  return isIP(name) === 4 || ['localhost', ...names].includes(name.replace(/\.$/, ''));
}

/** Basic is for browsers, which ask for it themselves and then send it with the page's own requests. */
export function tokenIn(authorization = ''): Buffer {
  const [, scheme = '', value = ''] = /^(bearer|basic) +(.*)$/i.exec(authorization) ?? [];
  if (scheme.toLowerCase() !== 'basic') return Buffer.from(value, 'latin1');
  const pair = Buffer.from(value, 'base64');
  return pair.subarray(pair.indexOf(':') + 1);
}

function digestOf(bytes: Buffer): Buffer {
  return createHash('sha256').update(bytes).digest();
}
