import { setTimeout as delay } from 'node:timers/promises';
import { SourceError } from '../source-error.ts';
import type { Json } from '../spans/span.ts';
import { parsed } from '../text/document-scanner.ts';

export interface Reply {
  status: number;
  text: string;
  /** Absent where the reply is not JSON. */
  json: Json;
}

const TIMEOUT_SECONDS = 60;
const MAX_REPLY_BYTES = 256 * 1024 * 1024;
const RETRY_MS = [250, 1000, 4000];
const BUSY = [429, 502, 503, 504];

/** A server's HTTP API. The headers go to its address alone: a redirect is never followed. */
export class Api {
  readonly #base: URL;
  readonly #headers: Record<string, string>;

  constructor(base: URL, headers: Record<string, string>) {
    this.#base = base;
    this.#headers = { accept: 'application/json', ...headers };
  }

  async get(path: string, query: Record<string, string | number> = {}): Promise<Reply> {
    const url = new URL(this.#base);
    url.pathname = url.pathname.replace(/\/*$/, path);
    for (const [name, value] of Object.entries(query)) url.searchParams.set(name, String(value));
    let reply = await this.#once(url);
    for (const ms of RETRY_MS) if (BUSY.includes(reply.status)) reply = await delay(ms).then(() => this.#once(url));
    return reply;
  }

  /** The start of the server's own words, without any credential that it may have echoed. */
  refusal({ status, text }: Reply): SourceError {
    const secrets = Object.values(this.#headers).flatMap((value) => value.split(' '));
    const safe = secrets.reduce((all, secret) => (secret.length > 3 ? all.replaceAll(secret, '…') : all), text);
    const words = /^\s*</.test(safe) ? 'a web page' : safe.replace(/\s+/g, ' ').trim().slice(0, 200);
    const advice = [401, 403].includes(status)
      ? ' Give credentials with --header "Authorization: Bearer …", and Tempo its tenant with --header "X-Scope-OrgID: …".'
      : status >= 300 && status < 400
        ? ' Redirects are not followed: give the final address, or credentials with --header.'
        : '';
    return new SourceError(`it answered ${status}${words && ` (${words})`}.${advice}`);
  }

  async #once(url: URL): Promise<Reply> {
    try {
      const signal = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
      const response = await fetch(url, { headers: this.#headers, redirect: 'manual', signal });
      const chunks: Uint8Array[] = [];
      let size = 0;
      for await (const chunk of response.body ?? []) {
        size += chunk.length;
        if (size > MAX_REPLY_BYTES) throw new SourceError('one of its replies is over 256 MB.');
        chunks.push(chunk);
      }
      const text = Buffer.concat(chunks).toString();
      return { status: response.status, text, json: parsed(text) };
    } catch (error) {
      if (error instanceof SourceError) throw error;
      const { name, cause } = error as Error & { cause?: NodeJS.ErrnoException };
      if (name === 'TimeoutError') throw new SourceError(`it gave no answer in ${TIMEOUT_SECONDS} s.`);
      if (cause?.code === 'ECONNREFUSED') throw new SourceError('nothing listens there.');
      throw new SourceError(`the connection failed (${cause?.code ?? cause?.message ?? name}).`);
    }
  }
}

export async function inParallel<Item>(items: Iterable<Item>, work: (item: Item) => Promise<void>): Promise<void> {
  const queue = items[Symbol.iterator]();
  const worker = async (): Promise<void> => {
    for (let next = queue.next(); !next.done; next = queue.next()) await work(next.value);
  };
  await Promise.all(Array.from({ length: 8 }, worker));
}
