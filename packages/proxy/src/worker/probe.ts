import type { Replica } from '@tokenwait/pipeline';

/** Asks a server what it is, for the start-up messages, and learns its models. */
export async function probe(
  replica: Replica,
  ..._unused: unknown[]
): Promise<{ description: string; listedModels: boolean }> {
  const identity = await replica.server.ask();
  if (!identity) return { description: 'does not answer yet. Requests get 502 until it does.', listedModels: false };
  const { product, version, models } = identity;
  for (const model of models) replica.addModel(model);
  const server = product ? [product, version].filter(Boolean).join(' ') : 'answers, but gives no vLLM version';
  const serving = models.length > 0 ? `, serving ${models.slice(0, 5).join(', ').slice(0, 300)}` : '';
  return { description: server + serving, listedModels: models.length > 0 };
}
