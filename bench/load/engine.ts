import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { metricsPage } from '../../packages/sim/src/metrics.ts';
import { MODEL } from '../../packages/sim/src/model.ts';

/** 50 tokens a second for each stream. */
export const STEP_MS = 20;
/** Each token has this character once, and nothing else in a reply has it, so a client can count without parsing. */
export const TOKEN_MARK = '~';

const WORDS = [' the', ' request', ' of', ',', ' waited', ' a', '.\n', ' scheduler', ' "is"', ' für', ' and'];
/** What the engine needs of a request is within this many bytes of its start or its end. */
const ENDS_BYTES = 1024;

interface Sequence {
  response: ServerResponse;
  id: number;
  tokens: number;
  promptTokens: number;
  wantsUsage: boolean;
  arrivedAt: number;
  firstTokenAt: number;
  generated: number;
  /** The text that each of its events starts with. */
  opening: string;
}

/**
 * Stands in for vLLM at the least cost, since it shares a core with the clients. Unlike the simulator it has no cost
 * model and no KV cache: every stream gets a token on each tick, and requests beyond `slots` wait in order. It also
 * serves a GPU exporter's page, and takes OTLP exports.
 */
export class Engine {
  url = '';
  slots = Number.POSITIVE_INFINITY;
  /** By request id: milliseconds from the last byte of the request to its first token. */
  readonly waits = new Map<number, number>();
  readonly #running = new Set<Sequence>();
  readonly #waiting = new Set<Sequence>();
  readonly #server = createServer({ keepAliveTimeout: 5000 }, (request, response) => this.#serve(request, response));
  #generated = 0;

  async start(): Promise<this> {
    await once(this.#server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening');
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
    const timer = setInterval(() => this.#step(), STEP_MS);
    this.#server.on('close', () => clearInterval(timer));
    return this;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  #serve(request: IncomingMessage, response: ServerResponse): void {
    let [head, tail, bytes] = ['', '', 0];
    // Only the two ends of a body are read, so that a large one does not delay a step.
    request.on('data', (chunk: Buffer) => {
      if (bytes < ENDS_BYTES) head += chunk.toString('latin1', 0, ENDS_BYTES);
      tail = tail.slice(-ENDS_BYTES) + chunk.subarray(-ENDS_BYTES).toString('latin1');
      bytes += chunk.length;
    });
    request.on('end', () => {
      const path = request.url ?? '';
      if (request.method === 'POST' && path.includes('/chat')) this.#accept(response, head + tail, bytes);
      else response.end(this.#page(path));
    });
  }

  #page(path: string): string {
    if (path === '/v1/models') return JSON.stringify({ object: 'list', data: [{ id: MODEL, owned_by: 'vllm' }] });
    if (path === '/gpu') return `DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-0"} ${90 + (this.#generated % 10)}\n`;
    if (!path.startsWith('/metrics')) return '';
    const [running, waiting] = [this.#running.size, this.#waiting.size];
    const stats = { running, waiting, kvCacheUsage: running / 1000, preemptions: 0, generatedTokens: this.#generated };
    return metricsPage(stats, 0, { blockTokens: 16, slots: this.slots, kvTokens: 64_000_000, tokenBudget: 8192 });
  }

  #accept(response: ServerResponse, body: string, bytes: number): void {
    const [, id = 0, tokens = 1] = (/Request (\d+) wants (\d+)/.exec(body) ?? []).map(Number);
    const created = Math.floor(Date.now() / 1000);
    const names = { id: `chatcmpl-${String(id).padStart(32, '0')}`, object: 'chat.completion.chunk', created };
    const sequence: Sequence = {
      response,
      id,
      tokens,
      promptTokens: Math.ceil(bytes / 4),
      wantsUsage: /"include_usage": ?true/.test(body),
      arrivedAt: performance.now(),
      firstTokenAt: 0,
      generated: 0,
      opening: `data: ${JSON.stringify({ ...names, model: MODEL }).slice(0, -1)},`,
    };
    this.#waiting.add(sequence);
    response.on('close', () => this.#waiting.delete(sequence) || this.#running.delete(sequence));
    response.writeHead(200, { 'content-type': 'text/event-stream; charset=utf-8' }).flushHeaders();
  }

  #step(): void {
    for (const sequence of this.#waiting) {
      if (this.#running.size >= this.slots) break;
      this.#waiting.delete(sequence);
      this.#running.add(sequence);
    }
    for (const sequence of this.#running) {
      if (sequence.generated === 0) {
        sequence.firstTokenAt = performance.now();
        this.waits.set(sequence.id, sequence.firstTokenAt - sequence.arrivedAt);
        send(sequence, `${choice('"role":"assistant","content":""', 'null')}}],"prompt_token_ids":null}`);
      }
      const last = ++sequence.generated === sequence.tokens;
      const content = JSON.stringify(`${WORDS[this.#generated++ % WORDS.length]}${TOKEN_MARK}`);
      send(sequence, `${choice(`"content":${content}`, last ? '"length"' : 'null')},"token_ids":null}]}`);
      if (!last) continue;
      this.#running.delete(sequence);
      if (sequence.wantsUsage) send(sequence, JSON.stringify(totalsOf(sequence)).slice(1));
      sequence.response.end('data: [DONE]\n\n');
    }
  }
}

function choice(delta: string, finishReason: string): string {
  return `"choices":[{"index":0,"delta":{${delta}},"logprobs":null,"finish_reason":${finishReason}`;
}

/** One write for each event, as from vLLM. Straight to the socket, which costs half of `response.write`. */
function send({ response, opening }: Sequence, rest: string): void {
  const event = `${opening}${rest}\n\n`;
  response.socket?.write(`${Buffer.byteLength(event).toString(16)}\r\n${event}\r\n`);
}

function totalsOf({ promptTokens, generated, arrivedAt, firstTokenAt }: Sequence): object {
  const prefill = Math.min(STEP_MS, firstTokenAt - arrivedAt);
  return {
    choices: [],
    usage: { prompt_tokens: promptTokens, total_tokens: promptTokens + generated, completion_tokens: generated },
    metrics: {
      queue_time_ms: firstTokenAt - arrivedAt - prefill,
      time_to_first_token_ms: prefill,
      generation_time_ms: performance.now() - firstTokenAt,
    },
  };
}
