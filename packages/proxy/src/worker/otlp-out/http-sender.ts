import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { promisify } from 'node:util';
import { gunzipSync, gzip } from 'node:zlib';
import { convertLegacyHttpOptions } from '@opentelemetry/otlp-exporter-base/node-http';
import { protobufField, Unexportable } from '@tokenwait/pipeline';
import { MAX_OTLP_BYTES } from '../../link/protocol.ts';
import type { OtlpResponse, OtlpTarget, Sender, Signal } from './sender.ts';

const compress = promisify(gzip);
/** The export queue stops waiting after this long, and a request that went on would run beside its own retry. */
const MAX_TIMEOUT_MS = 30_000;

/**
 * The SDK's configuration and serializers, around a request of our own. The SDK's HTTP exporter reports a partial
 * success as a success, and forgets a `Retry-After` that is longer than its timeout.
 */
export async function httpSender<Data>({ url, protocol }: OtlpTarget, signal: Signal<Data>): Promise<Sender<Data>> {
  const isJson = protocol === 'http/json';
  const contentType = { 'Content-Type': isJson ? 'application/json' : 'application/x-protobuf' };
  const options = convertLegacyHttpOptions({ url }, signal.name, '', contentType);
  const gzips = options.compression === 'gzip';
  const headers = {
    'User-Agent': 'tokenwait',
    ...(await options.headers()),
    ...(gzips && { 'Content-Encoding': 'gzip' }),
  };
  for (const [name, value] of Object.entries(headers)) {
    http.validateHeaderName(name);
    http.validateHeaderValue(name, value);
  }
  const agent = await options.agentFactory(new URL(url).protocol);

  const post = async (body: Uint8Array): Promise<OtlpResponse> => {
    const timeout = AbortSignal.timeout(Math.min(Math.ceil(options.timeoutMillis), MAX_TIMEOUT_MS));
    try {
      const request = (url.startsWith('https:') ? https : http).request(url, {
        method: 'POST',
        headers,
        agent,
        signal: timeout,
      });
      const [reply] = await once(request.on('error', () => {}).end(body), 'response');
      return responseOf(reply, await bodyOf(reply), signal);
    } catch (error) {
      throw (error as Error).name === 'AbortError' ? new Error('no answer') : error;
    }
  };
  return {
    async send(data) {
      const body = (isJson ? signal.json : signal.protobuf).serializeRequest(data) ?? new Uint8Array();
      return post(gzips ? await compress(body) : body);
    },
    close: async () => agent.destroy(),
  };
}

/** Empty if it breaks off or is too large. The status stands then, since the receiver has acted on the request. */
async function bodyOf(reply: http.IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const chunk of reply) {
      bytes += chunk.length;
      if (bytes > MAX_OTLP_BYTES) return Buffer.alloc(0);
      chunks.push(chunk);
    }
    const body = Buffer.concat(chunks);
    return reply.headers['content-encoding'] === 'gzip' ? gunzipSync(body, { maxOutputLength: MAX_OTLP_BYTES }) : body;
  } catch {
    return Buffer.alloc(0);
  }
}

function responseOf<Data>(reply: http.IncomingMessage, body: Buffer, signal: Signal<Data>): OtlpResponse {
  const { statusCode: code = 0, headers } = reply;
  const type = headers['content-type'] ?? '';
  // Not every receiver answers in the encoding of the request, or names the one that it uses. Some just say "OK".
  const json = attempt(() => JSON.parse(body.toString()));
  if (code >= 300) {
    const details = /protobuf/.test(type) ? protobufField(body, 2)[0]?.toString() : json?.message;
    throw Object.assign(new Error(`HTTP ${code}`), { code, details, retryAfterMs: retryAfterMs(headers) });
  }
  if (/html/i.test(type) && /^\s*</.test(body.toString()))
    throw new Unexportable("the answer is a web page, and not OTLP. Check the endpoint's port and path.");
  return json ?? attempt(() => signal.protobuf.deserializeResponse(body)) ?? {};
}

/** In seconds, or a date on the receiver's clock: https://www.rfc-editor.org/rfc/rfc9110#field.retry-after */
function retryAfterMs({ 'retry-after': after = '', date = '' }: http.IncomingHttpHeaders): number | undefined {
  const ms = Number.isNaN(Number(after)) ? Date.parse(after) - (Date.parse(date) || Date.now()) : Number(after) * 1000;
  return ms > 0 ? ms : undefined;
}

function attempt<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
