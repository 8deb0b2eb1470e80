import { beforeAll, describe, expect, inject, test } from 'vitest';
import { type RunningProxy, startProxy } from './helpers/proxy.ts';
import { MODEL, reciting } from './helpers/rig.ts';

const messages = [{ role: 'user', content: 'Hello' }];
const BODIES = {
  '/v1/chat/completions': { messages },
  '/v1/completions': { prompt: 'Hello' },
  '/v1/responses': { input: 'Hello' },
  '/v1/messages': { messages, max_tokens: 50 },
};
const CASES = Object.entries(BODIES).flatMap(([route, fields]) =>
  [true, false].flatMap((stream) =>
    [true, false].map((includeUsage) => ({
      name: `${route}, ${stream ? 'streamed' : 'not streamed'}, ${includeUsage ? 'with' : 'without'} include_usage`,
      route,
      stream,
      includeUsage,
      body: JSON.stringify({
        model: MODEL,
        ...fields,
        ...reciting('Good café'),
        stream,
        ...(includeUsage && { stream_options: { include_usage: true } }),
      }),
    })),
  ),
);

interface Reply {
  status: number;
  contentType: string | null;
  /** The body's own text, event by event. */
  events: string[];
}

async function send(url: string, body: string): Promise<Reply> {
  const response = await fetch(url, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
  const text = (await response.text())
    .replace(/"(id|item_id)":"([a-z]+[-_])\w+"/g, '"$1":"$2…"')
    .replace(/"(created|created_at|\w+_ms|tokens_per_second)":[\d.e+-]+/g, '"$1":0');
  return { status: response.status, contentType: response.headers.get('content-type'), events: text.split('\n\n') };
}

/** Where vLLM cut the answer. It merges tokens into one event when its API server falls behind. */
function cutsOf({ events }: Reply): string {
  return events.map((event) => event.match(/"(content|text|delta)":"[^"]*"/g)).join('|');
}

const rig = inject('rig');

async function sendBothWays(proxy: RunningProxy, route: string, body: string): Promise<[Reply, Reply]> {
  // With the prompt cached beforehand, even the cache counts are the same.
  await send(rig.url + route, body);
  for (let attempt = 1; ; attempt++) {
    const [direct, proxied] = [await send(rig.url + route, body), await send(proxy.url + route, body)];
    if (cutsOf(direct) === cutsOf(proxied) || attempt === 10) return [direct, proxied];
  }
}

describe.each([
  { promise: 'a client gets the same events as directly, but for the fingerprint', flags: [] },
  { promise: 'with --no-inject-usage, a client gets exactly the same events', flags: ['--no-inject-usage'] },
])('$promise', ({ flags }) => {
  let proxy: RunningProxy;
  beforeAll(async () => {
    proxy = await startProxy(['--upstream', rig.url, ...flags]);
    return proxy.stop;
  });

  test.each(CASES.map((each) => [each.name, each] as const))('%s', async (_, { route, stream, includeUsage, body }) => {
    const [direct, proxied] = await sendBothWays(proxy, route, body);
    const hasUsageEvent = route.endsWith('completions');

    // vLLM refuses stream options without a stream, and that refusal has to pass too.
    const refused = hasUsageEvent && includeUsage && !stream;
    expect(direct.status).toBe(refused ? 400 : 200);
    expect(direct.events.join()).toContain(refused ? 'stream_options' : 'Good');

    // vLLM moves the fingerprint to the usage event, which the proxy asks for and then hides.
    const losesFingerprint = flags.length === 0 && hasUsageEvent && stream && !includeUsage;
    const events = direct.events.map((event) =>
      losesFingerprint ? event.replace(/,"system_fingerprint":"[^"]+"/, '') : event,
    );
    expect(proxied).toEqual({ ...direct, events });
  });
});
