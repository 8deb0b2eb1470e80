import { randomInt } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { request } from 'node:http';
import { finished } from 'node:stream/promises';
import { setTimeout as delay } from 'node:timers/promises';
import { backgroundCall, type Call, type Fault, planAct } from './acts.ts';
import { MODEL } from './model.ts';

export const BACKGROUND_TENANT: Call['tenant'] = 'web';

export interface TrafficOptions {
  /** The simulated engine, or a proxy in front of it. */
  url: string;
  fault: Fault;
  /** New each time by default. A repeated seed repeats the prompts, which the engine may then have cached. */
  seed?: number;
  setSlowdown: (factor: number) => void;
  /** Ends the act early, without an error. */
  signal?: AbortSignal;
}

/** Plays a few seconds of streamed chat, until all its requests have ended. One that fails ends the act and rejects. */
export async function playTraffic(options: TrafficOptions): Promise<void> {
  const { url, fault, seed = Math.random(), setSlowdown, signal } = options;
  if (signal?.aborted) return;
  const { calls, slowdown } = planAct(fault, seed);
  const act = new AbortController();
  setMaxListeners(0, act.signal); // Each call listens.
  const stop = (): void => act.abort();
  signal?.addEventListener('abort', stop);
  if (slowdown) setSlowdown(slowdown);
  try {
    await Promise.all(
      calls.map(async (call) => {
        await delay(call.atMs, undefined, { signal: act.signal });
        await send(url, call, act.signal);
      }),
    );
  } catch (error) {
    stop();
    if (!signal?.aborted) throw error;
  } finally {
    signal?.removeEventListener('abort', stop);
    if (slowdown) setSlowdown(1);
  }
}

/** Sends a few small chats a second until `signal` aborts, and then waits for their answers. */
export async function playBackground(url: string, signal: AbortSignal): Promise<void> {
  const answers: Promise<void>[] = [];
  while (!signal.aborted) {
    const call = backgroundCall((min, max) => randomInt(min, max + 1));
    // One that fails shows on the page, and is no reason to stop.
    answers.push(send(url, call).catch(() => {}));
    await delay(call.atMs, undefined, { signal }).catch(() => {});
  }
  await Promise.all(answers);
}

function send(url: string, { tenant, system, user, field, outputTokens }: Call, signal?: AbortSignal): Promise<void> {
  const messages = [...(system ? [{ role: 'system', content: system }] : []), { role: 'user', content: user }];
  const headers = { 'content-type': 'application/json', 'x-tenant': tenant };
  const schema = field && { type: 'object', properties: { [field]: { type: 'string' } } };
  const format = schema && { response_format: { type: 'json_schema', json_schema: { name: 'form', schema } } };
  return new Promise((resolve, reject) => {
    // A connection each, so that none races the server's keep-alive timeout or outlives the act.
    request(new URL('/v1/chat/completions', url), { method: 'POST', headers, signal, agent: false }, (response) => {
      finished(response.resume()).then(resolve, reject);
      if (response.statusCode !== 200) reject(new Error(`${url} answered a chat request with ${response.statusCode}.`));
    })
      .on('error', reject)
      .end(JSON.stringify({ model: MODEL, messages, max_tokens: outputTokens, stream: true, ...format }));
  });
}
