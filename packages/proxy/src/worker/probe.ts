import type { Replica } from '@tokenwait/pipeline';
import { httpGet } from '@tokenwait/signals';
import { asObject, type Json, parseJson } from '@tokenwait/wire';

const LIMITS = { timeoutMs: 5000, maxMebibytes: 1 };

/** Asks a server what it is, for the start-up messages, and learns its models. */
export async function probe(
  replica: Replica,
  ca: string | undefined,
  signal: AbortSignal,
): Promise<{ description: string; listedModels: boolean }> {
  const get = async (path: string): Promise<Json | undefined> => {
    const url = new URL(replica.url.origin + replica.url.pathname.replace(/\/$/, '') + path);
    const { text } = await httpGet(url, { subject: 'The upstream', ca, signal, ...LIMITS });
    return asObject(parseJson(text));
  };
  try {
    const version = (await get('/version'))?.version;
    const listed = (await get('/v1/models'))?.data;
    const models = (Array.isArray(listed) ? listed : [])
      .map((model) => model?.id)
      .filter((id) => typeof id === 'string');
    for (const model of models) replica.addModel(model);
    const server = typeof version === 'string' ? `vLLM ${version.slice(0, 40)}` : 'answers, but gives no vLLM version';
    const serving = models.length > 0 ? `, serving ${models.slice(0, 5).join(', ').slice(0, 300)}` : '';
    return { description: server + serving, listedModels: models.length > 0 };
  } catch {
    return { description: 'does not answer yet. Requests get 502 until it does.', listedModels: false };
  }
}
