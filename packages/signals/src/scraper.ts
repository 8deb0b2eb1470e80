import http from 'node:http';
import https from 'node:https';
import { TIMEOUT_MS } from './poll.ts';
import { errorCode, SourceError } from './status.ts';

export interface Page {
  status: number;
  text: string;
}

export interface Scraper {
  /** Follows no redirect, which would take the headers to another host. */
  get(url: URL, signal: AbortSignal): Promise<Page>;
  close(): void;
}

const MAX_PAGE_MIB = 8;
/** vLLM closes an idle connection after 5 s, and a request that races with that is lost. */
const IDLE_TIMEOUT_MS = 2000;

/** `subject` names the page in messages, which never hold the URL: any part of it can be a secret. */
export function createScraper(subject: string, base: URL, headers?: Record<string, string>, ca?: string): Scraper {
  const transport = base.protocol === 'https:' ? https : http;
  const agent = new transport.Agent({ keepAlive: true, timeout: IDLE_TIMEOUT_MS, ca, rejectUnauthorized: true });

  async function read(url: URL, signal: AbortSignal): Promise<Page> {
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const options = { agent, signal, headers: { accept: 'text/plain', ...headers, 'accept-encoding': 'identity' } };
      transport
        .get(url, options, resolve)
        .on('error', reject)
        // An unasked-for upgrade closes the request with neither a response nor an error.
        .on('close', reject);
    });
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of response as AsyncIterable<Buffer>) {
      bytes += chunk.length;
      if (bytes > MAX_PAGE_MIB * 2 ** 20) throw new SourceError(`${subject} is larger than ${MAX_PAGE_MIB} MiB.`);
      chunks.push(chunk);
    }
    // A body that ends with its connection looks whole even when it was we who cut it.
    signal.throwIfAborted();
    return { status: response.statusCode ?? 0, text: Buffer.concat(chunks).toString() };
  }

  return {
    get: (url, signal) =>
      read(url, signal).catch((error: unknown) => {
        if (error instanceof SourceError) throw error;
        if (signal.aborted) throw new SourceError(`${subject} did not answer within ${TIMEOUT_MS / 1000} s.`);
        const code = errorCode(error);
        const advice = /CERT|SIGNATURE/.test(code) ? '; its TLS certificate could not be verified' : '';
        throw new SourceError(`${subject} could not be read (${code})${advice}.`);
      }),
    close: () => agent.destroy(),
  };
}

export function requireOk(subject: string, { status }: Page): void {
  if (status !== 200) throw new SourceError(`${subject} answered HTTP ${status}${statusAdvice(status)}.`);
}

function statusAdvice(status: number): string {
  if (status >= 300 && status < 400) return '; redirects are not followed, so give the final URL';
  if (status === 401 || status === 403) return '; check the credentials';
  return status === 404 ? "; check the URL's path" : '';
}
