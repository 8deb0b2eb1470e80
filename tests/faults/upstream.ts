import type { IncomingMessage, ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { idOf, type Plan } from './plan.ts';
import { randomFor } from './random.ts';
import { type Stoppable, stoppable } from './stoppable.ts';

/** One request, and what the upstream has seen and done of it. */
export interface Flight {
  plan: Plan;
  seen?: boolean;
  body?: string;
  /** Bytes of the reply's body that were handed to the kernel. Absent until its head was. */
  sent?: number;
  /** A restart broke its connection. */
  interrupted?: boolean;
}

export const PAGE_MOODS = ['sound', 'hangs', 'junk', 'absurd'] as const;
export type PageMood = (typeof PAGE_MOODS)[number];

export interface FaultyUpstream extends Stoppable {
  /** Of `/metrics`, and of the GPU exporter at `/gpu`. */
  pages: PageMood;
  pagesServed: Set<string>;
}

const PAGE = `vllm:num_requests_running{engine="0"} 3
vllm:num_requests_waiting{engine="0"} 1
vllm:kv_cache_usage_perc{engine="0"} 0.5
DCGM_FI_DEV_GPU_UTIL{gpu="0"} 50
`;

export async function faultyUpstream(flights: Map<number, Flight>): Promise<FaultyUpstream> {
  const random = randomFor('pages');
  const open = new Set<Flight>();
  const servePage = (path: string, response: ServerResponse): void => {
    const { pages } = upstream;
    if (/^\/(gpu|metrics)/.test(path)) upstream.pagesServed.add(`${path.startsWith('/gpu') ? 'gpu' : 'vllm'} ${pages}`);
    if (pages === 'junk') response.end(random.bytes(5000));
    else if (pages === 'absurd') response.end(PAGE.replace(/ [\d.]+$/gm, () => random.pick([' NaN', ' -1', ' 1e999'])));
    else if (pages === 'sound') response.end(PAGE);
  };
  const server = await stoppable((request, response) => {
    if (request.url === '/version') return void response.end('{"version":"0.35.0"}');
    if (request.url === '/v1/models') return void response.end('{"data":[]}');
    if (request.method === 'GET') return servePage(request.url ?? '', response);
    const flight = flights.get(idOf(String(request.headers.traceparent).slice(3, 35)));
    if (!flight) return void response.destroy();
    flight.seen = true;
    open.add(flight);
    response.on('close', () => open.delete(flight));
    const chunks: Buffer[] = [];
    request.on('data', (chunk) => chunks.push(chunk));
    request.on('end', () => {
      flight.body = Buffer.concat(chunks).toString();
      void answer(flight, request, response);
    });
  });
  const stop = (): void => {
    for (const flight of open) flight.interrupted = true;
    server.stop();
  };
  const upstream: FaultyUpstream = { ...server, stop, pages: 'sound', pagesServed: new Set() };
  return upstream;
}

async function answer(flight: Flight, { socket }: IncomingMessage, response: ServerResponse): Promise<unknown> {
  const { id, fault, contentType, writes } = flight.plan;
  if (fault === 'upstream_resets_at_once') return socket.resetAndDestroy();
  if (fault === 'upstream_hangs_at_once') return;
  if (fault === 'upstream_speaks_no_http') return socket.end(`?${randomFor(`garbage ${id}`).bytes(200)}`);

  response.writeHead(200, { 'content-type': contentType });
  if (flight.plan.atOnce) {
    for (const bytes of writes) response.write(bytes);
    flight.sent = writes.reduce((sum, { length }) => sum + length, 0);
    return response.end();
  }
  for (const [index, bytes] of [Buffer.alloc(0), ...writes].entries()) {
    const failure = await new Promise((resolve) => response.write(bytes, resolve));
    if (failure || socket.destroyed) return;
    flight.sent = (index === 0 ? 0 : (flight.sent ?? 0)) + bytes.length;
    // Some pieces come in reads of their own, and some run together.
    if ((id + index) % 3 === 0) await sleep(1);
  }
  if (socket.destroyed) return;
  if (fault === 'upstream_resets') socket.resetAndDestroy();
  else if (fault === 'upstream_closes') socket.end();
  else if (fault === 'upstream_breaks_framing') socket.write('not a chunk size\r\n');
  else if (fault !== 'upstream_hangs') response.end();
}
