import type { Finding } from '@tokenwait/core';
import { type Replica, type ReplicaOptions, readCompletions } from '@tokenwait/pipeline';
import type { Reply } from '@tokenwait/proxy/worker';
import { errorCode, transportOf } from '@tokenwait/signals';
import { asObject, parseJson } from '@tokenwait/wire';
import { Agent, request } from 'undici';

/** A model with no chat template refuses the first, before its engine sees anything. */
const ROUTES = [
  ['/v1/chat/completions', { messages: [{ role: 'user', content: 'Hi' }] }],
  ['/v1/completions', { prompt: 'Hi' }],
] as const;
const NOT_SERVED = [400, 404, 405, 501];
const MAX_REPLY_BYTES = 2 ** 20;
const UNKNOWN = 'Whether its replies have timings and counts of cached tokens is not known.';

type Outcome = Omit<Finding, 'link' | 'replica'> & { reply?: Reply };

/** Asks a server that has been identified for one token. It never rejects. */
export async function sendTestRequest(replica: Replica, options: ReplicaOptions, timeoutMs: number): Promise<Outcome> {
  const dispatcher = new Agent({ connect: transportOf(options), maxResponseSize: MAX_REPLY_BYTES });
  const signal = AbortSignal.timeout(timeoutMs);
  const model = replica.server.identity?.models[0];
  let status = 0;
  try {
    for (const [path, prompt] of ROUTES) {
      const { statusCode, body } = await request(replica.url.href.replace(/\/$/, '') + path, {
        ...{ dispatcher, signal, method: 'POST' },
        headers: { 'content-type': 'application/json', 'user-agent': 'tokenwait', ...options.headers },
        body: JSON.stringify({ model, ...prompt, max_tokens: 1 }),
      });
      const text = await body.text();
      status = statusCode;
      if (status === 200) return ofAnswer(text, path);
      if (!NOT_SERVED.includes(status)) break;
    }
    return ofRefusal(status, model !== undefined, options.headers !== undefined);
  } catch (error) {
    const found = signal.aborted ? `got no answer within ${timeoutMs / 1000} s.` : `failed (${errorCode(error)}).`;
    const remedy = "Read vLLM's log. If its queue is only long, tokenwait explain on the admin port says why.";
    return { state: 'broken', found, remedy, impact: UNKNOWN };
  } finally {
    await dispatcher.destroy();
  }
}

const WRONG_ADDRESS = "Set --upstream to vLLM's address, with the path of its --root-path if a gateway needs that.";

function ofAnswer(text: string, path: string): Outcome {
  const { generated, timing, usage } = readCompletions(asObject(parseJson(text)) ?? {});
  if (!generated)
    return { state: 'broken', found: `${path} gave no completion.`, remedy: WRONG_ADDRESS, impact: UNKNOWN };
  const reply = { timing, inputTokens: usage?.input, cachedTokens: usage?.cached };
  return { state: 'ok', found: `${path} gave a completion.`, reply };
}

/** Without the server's own words, which can quote a key. */
function ofRefusal(status: number, listsModels: boolean, hasKey: boolean): Outcome {
  const outcome = (state: Finding['state'], remedy: string): Outcome => ({
    ...{ state, remedy },
    found: `got HTTP ${status}.`,
    impact: UNKNOWN,
  });
  // The proxy needs no key, since it passes on each client's own.
  if (status === 401 || status === 403)
    return outcome(hasKey ? 'broken' : 'gap', "Set VLLM_API_KEY to vLLM's --api-key.");
  if (status === 429) return outcome('gap', 'Check again when the server is less busy.');
  if (NOT_SERVED.includes(status) && listsModels)
    return outcome('gap', 'None is needed if its first model does not generate text, as with embeddings.');
  return outcome('broken', status >= 500 ? "Read vLLM's log, and that of any gateway at --upstream." : WRONG_ADDRESS);
}
