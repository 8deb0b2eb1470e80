import http from 'node:http';
import https from 'node:https';
import { errorCode, NOTHING_LISTENS, SourceError } from './status.ts';

/** How a server is reached, beyond what its URL says. Node's `http`, `tls` and undici all take these names. */
export interface Transport {
  /** PEM certificates to trust instead of the default ones. */
  ca?: string;
  /** A client certificate and its private key, as PEM, for vLLM's --ssl-cert-reqs. */
  cert?: string;
  key?: string;
  /** The Unix socket of vLLM's --uds, which then takes the place of the URL's host and port. */
  socketPath?: string;
}

export function transportOf({ ca, cert, key, socketPath }: Transport): Transport {
  return { ca, cert, key, socketPath };
}

export interface HttpGetOptions extends Transport {
  /** Names the server in errors, which never quote the URL or a header: any part of those can be a secret. */
  subject: string;
  maxMebibytes: number;
  /** For the whole exchange, from connecting to the last byte. */
  timeoutMs: number;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export interface HttpReply {
  status: number;
  text: string;
}

/** vLLM closes an idle connection after 5 s, and a request that races with that is lost. So we close ours sooner. */
const IDLE_TIMEOUT_MS = 2000;
// Idle connections do not keep the process alive, so nobody has to close these pools.
const httpAgent = new http.Agent({ keepAlive: true, timeout: IDLE_TIMEOUT_MS });
const httpsAgent = new https.Agent({ keepAlive: true, timeout: IDLE_TIMEOUT_MS });

/**
 * The HTTP client for everything but forwarding. It resolves with any status, and follows no redirect, which would
 * take the headers to another host. It rejects only with a `SourceError`.
 */
export async function httpGet(url: URL, options: HttpGetOptions): Promise<HttpReply> {
  const { subject, maxMebibytes, timeoutMs, signal } = options;
  const [transport, agent] = url.protocol === 'https:' ? [https, httpsAgent] : [http, httpAgent];
  const headers = { 'user-agent': 'tokenwait', ...options.headers, 'accept-encoding': 'identity' };
  let timer: NodeJS.Timeout | undefined;
  let timedOut = false;
  try {
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const request = transport.get(url, { agent, headers, signal, ...transportOf(options) }, resolve);
      // An unasked-for upgrade closes the request with neither a response nor an error.
      request.on('error', reject).on('close', reject);
      timer = setTimeout(() => {
        timedOut = true;
        request.destroy();
      }, timeoutMs).unref();
    });
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of response as AsyncIterable<Buffer>) {
      bytes += chunk.length;
      if (bytes > maxMebibytes * 2 ** 20)
        throw new SourceError(`${subject} sent a reply larger than ${maxMebibytes} MiB.`);
      chunks.push(chunk);
    }
    // A body that ends with its connection looks whole even when it was we who cut it.
    if (!timedOut && !signal?.aborted)
      return { status: response.statusCode ?? 0, text: Buffer.concat(chunks).toString() };
  } catch (error) {
    if (error instanceof SourceError) throw error;
    const code = errorCode(error);
    if (!timedOut && !signal?.aborted)
      throw new SourceError(`${subject} could not be read (${code})${adviceOn(code)}.`);
  } finally {
    clearTimeout(timer);
  }
  throw new SourceError(`${subject} did not answer within ${timeoutMs / 1000} s.`);
}

function adviceOn(code: string): string {
  if (code === 'ECONNREFUSED' || code === 'ENOENT') return `; ${NOTHING_LISTENS}`;
  if (code.includes('_ALERT_')) return '; it refused our TLS handshake, and may want a client certificate';
  return /CERT|SIGNATURE/.test(code) ? '; its TLS certificate could not be verified' : '';
}
