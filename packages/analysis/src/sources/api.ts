import { setTimeout as delay } from 'node:timers/promises';
import { type HttpReply, httpGet, SourceError } from '@tokenwait/signals';
import { type Json, parsed } from '../spans/span.ts';

export interface Reply extends HttpReply {
  /** Absent where the reply is not JSON. */
  json: Json;
}

/** A search of object storage can take tens of seconds. */
const TIMEOUT_MS = 60_000;
/** A reply is parsed whole, and V8 holds no string of over 512 MiB. */
const MAX_REPLY_MEBIBYTES = 256;
/** A read makes thousands of calls, and should outlast a rate limit or a restart of a few seconds. */
const RETRY_DELAYS_MS = [250, 1000, 4000];
const BUSY_STATUSES = [429, 502, 503, 504];

/** A server's HTTP API. The headers go to its address alone: a redirect is never followed. */
export class Api {
  readonly #base: URL;
  readonly #headers: Record<string, string>;

  constructor(base: URL, headers: Record<string, string>) {
    this.#base = base;
    this.#headers = { accept: 'application/json', ...headers };
  }

  get hostname(): string {
    return this.#base.hostname;
  }

  async get(path: string, query: Record<string, string | number> = {}, timeoutMs = TIMEOUT_MS): Promise<Reply> {
    const url = new URL(this.#base);
    url.pathname = url.pathname.replace(/\/*$/, path);
    for (const [name, value] of Object.entries(query)) url.searchParams.set(name, String(value));
    const options = { subject: 'it', headers: this.#headers, maxMebibytes: MAX_REPLY_MEBIBYTES, timeoutMs };
    let reply = await httpGet(url, options);
    for (const ms of RETRY_DELAYS_MS)
      if (BUSY_STATUSES.includes(reply.status)) reply = await delay(ms).then(() => httpGet(url, options));
    return { ...reply, json: parsed(reply.text) };
  }

  /** An error that quotes the start of the reply, without any credential that it may have echoed. */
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
}

/** Hides the round trips of many small calls, without loading the server much. */
const PARALLEL_CALLS = 8;

export async function inParallel<Item>(items: Iterable<Item>, work: (item: Item) => Promise<void>): Promise<void> {
  const queue = items[Symbol.iterator]();
  const worker = async (): Promise<void> => {
    for (let next = queue.next(); !next.done; next = queue.next()) await work(next.value);
  };
  await Promise.all(Array.from({ length: PARALLEL_CALLS }, worker));
}
