import { randomInt } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { MODEL } from '@tokenwait/sim';

export const BACKGROUND_TENANT = 'web';

/** Sends a few small chats a second until `signal` aborts, and then waits for their ends. */
export async function playBackground(url: string, signal: AbortSignal): Promise<void> {
  const calls: Promise<unknown>[] = [];
  while (!signal.aborted) {
    // A number comes first, so that no two share a prefix.
    const content = `${randomInt(1e9)}${' please check the invoice'.repeat(randomInt(5, 80))}`;
    const messages = [{ role: 'user', content }];
    const call = fetch(`${url}/v1/chat/completions`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'x-tenant': BACKGROUND_TENANT },
      body: JSON.stringify({ model: MODEL, messages, max_tokens: randomInt(5, 20), stream: true }),
    });
    // One that fails shows on the page, and is no reason to stop.
    calls.push(call.then((response) => response.arrayBuffer()).catch(() => {}));
    await delay(randomInt(100, 600), undefined, { signal }).catch(() => {});
  }
  await Promise.all(calls);
}
