import { lookup } from 'node:dns/promises';
import { SourceError } from '@tokenwait/signals';
import { type Json, listOf } from '../spans/span.ts';
import { Api, type Reply } from './api.ts';
import { traceQl } from './tempo.ts';

type Kind =
  | { kind: 'proxy' }
  | { kind: 'tempo' }
  | { kind: 'jaeger'; services: string[] }
  | { kind: 'unreadable'; error: SourceError };

export type Server = Kind & { api: Api };

/** Any server answers our first call at once. A pod that has vanished never does, and must not hold up the rest for long. */
const FIRST_REPLY_TIMEOUT_MS = 10_000;

/** The admin port's answer to a host name that is not in its --admin-allow-host. It asks for its IP address instead. */
class UnknownHostName extends SourceError {}

/**
 * The servers that a URL stands for. The name of a headless Service has an address for each pod, and each proxy holds
 * its own requests. The replicas of Jaeger or Tempo share one store, so one of them will do.
 */
export async function serversAt(url: URL, headers: Record<string, string>): Promise<Server[]> {
  // A name that does not resolve fails again at the first call, which says why.
  const found = await lookup(url.hostname, { all: true }).catch(() => []);
  // A dual-stack host has an address of each family, and is still one server.
  const family = Math.min(...found.map((each) => each.family));
  const addresses = [...new Set(found.filter((each) => each.family === family).map(({ address }) => address))].sort();

  const serverAt = async (address?: string): Promise<Server> => {
    const direct = new URL(url);
    if (address) direct.hostname = family === 6 ? `[${address}]` : address;
    // The Host header keeps the name, which an ingress routes by and TLS verifies.
    const named = await serverOf(new Api(addresses.length > 1 ? direct : url, { host: url.host, ...headers }));
    const refusedName = named.kind === 'unreadable' && named.error instanceof UnknownHostName;
    return refusedName ? serverOf(new Api(direct, headers)) : named;
  };
  const servers = await Promise.all(addresses.length > 0 ? addresses.map(serverAt) : [serverAt()]);
  const backend = servers.find(({ kind }) => kind === 'jaeger' || kind === 'tempo');
  return backend ? [backend] : servers;
}

async function serverOf(api: Api): Promise<Server> {
  try {
    return { api, ...(await identify(api)) };
  } catch (error) {
    if (error instanceof SourceError) return { api, kind: 'unreadable', error };
    throw error;
  }
}

/** Finds out what the server is. Jaeger answers any unknown path with its web page, so only JSON counts. */
async function identify(api: Api): Promise<Kind> {
  const replies: Reply[] = [];
  const ask = async (...request: Parameters<Api['get']>): Promise<Json> => {
    const reply = await api.get(...request);
    replies.push(reply);
    return reply.status === 200 ? reply.json : undefined;
  };
  const proxy = await ask('/api/requests', { after: Number.MAX_SAFE_INTEGER }, FIRST_REPLY_TIMEOUT_MS);
  if (proxy?.requests) return { kind: 'proxy' };
  if (replies[0]?.status === 421) throw new UnknownHostName(api.refusal(replies[0]).message);

  const jaeger = await ask('/api/v3/services');
  // An empty store answers {}.
  if (jaeger && (jaeger.services || Object.keys(jaeger).length === 0))
    return { kind: 'jaeger', services: listOf(jaeger.services).map(String) };

  // Tempo can refuse a window that starts too recently.
  const end = Math.floor(Date.now() / 1000);
  const tempo = await ask('/api/search', { q: traceQl([]), limit: 1, start: end - 600, end });
  if (tempo?.traces || tempo?.metrics) return { kind: 'tempo' };

  const refusal = replies.findLast(({ status }) => ![200, 404, 405].includes(status));
  if (refusal) throw api.refusal(refusal);
  throw new SourceError(
    "it is not a proxy's admin port (usually 8081), Jaeger's query port (16686) or Tempo's HTTP port (3200).",
  );
}
