import type { Replica } from '@tokenwait/otel';
import { Client } from 'undici';

const TIMEOUT_MS = 5000;
const MAX_REPLY_BYTES = 1024 * 1024;

/** Asks a server what it is, for the start-up message, and learns its models. Nothing else depends on the answer. */
export async function probe(replica: Replica, ca: string | undefined, signal: AbortSignal): Promise<string> {
  const client = new Client(replica.url.origin, {
    connect: { ca, timeout: TIMEOUT_MS },
    headersTimeout: TIMEOUT_MS,
    bodyTimeout: TIMEOUT_MS,
    maxResponseSize: MAX_REPLY_BYTES,
  });
  const get = async (path: string): Promise<Record<string, unknown> | null> => {
    const { body } = await client.request({
      method: 'GET',
      path: replica.url.pathname.replace(/\/$/, '') + path,
      signal,
    });
    return (await body.json().catch(() => null)) as Record<string, unknown> | null;
  };
  try {
    const version = (await get('/version'))?.version;
    const listed = (await get('/v1/models'))?.data;
    const models = (Array.isArray(listed) ? listed : [])
      .map((model) => model?.id)
      .filter((id) => typeof id === 'string');
    for (const model of models) replica.addModel(model);
    const server = typeof version === 'string' ? `vLLM ${version.slice(0, 40)}` : 'answers, but gives no vLLM version';
    return models.length > 0 ? `${server}, serving ${models.slice(0, 5).join(', ').slice(0, 300)}` : server;
  } catch {
    return 'does not answer yet. Requests get 502 until it does.';
  } finally {
    await client.destroy();
  }
}
