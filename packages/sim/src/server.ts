import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { type Limits, type Settings, withSettings } from '@tokenwait/core';
import { streamEvents, wholeReply } from './chat-reply.ts';
import { parseChatRequest, type Refusal } from './chat-request.ts';
import { BLOCK_TOKENS, DEFAULT_LIMITS } from './engine.ts';
import { metricsPage } from './metrics.ts';
import { MODEL } from './model.ts';
import { RealTimeEngine } from './real-time.ts';

/** In tokens, as vLLM's `--max-model-len`. It is twice the demo's longest prompt. */
const MAX_MODEL_LEN = 32_768;
/** Far more than a prompt of that length needs. */
const MAX_BODY_BYTES = 8 << 20;

export interface EngineOptions extends Partial<Limits> {
  port?: number;
  host?: string;
  /** False behaves like vLLM with no flags: no `metrics` object, and no count of cached tokens. */
  timings?: boolean;
}

export interface SimulatedEngine {
  url: string;
  gpuMetricsUrl: string;
  /** From now on, every step takes `factor` times as long. */
  setSlowdown(factor: number): void;
  /** Takes the flags among `settings` from the next step on. A real vLLM would have to be restarted. */
  setFlags(settings: Settings): void;
  /** Cuts off open requests. Safe to call twice. */
  close(): Promise<void>;
}

interface Context {
  engine: RealTimeEngine;
  limits: Limits;
  maxModelLen: number;
  timings: boolean;
}

/** Serves a simulated engine that has vLLM's chat API and gauges. Its timings are invented, and say nothing about real hardware. */
export async function startEngine(options: EngineOptions = {}): Promise<SimulatedEngine> {
  const { port = 0, host = '127.0.0.1', timings = true } = options;
  const limits = {
    slots: options.slots ?? DEFAULT_LIMITS.slots,
    kvTokens: options.kvTokens ?? DEFAULT_LIMITS.kvTokens,
    tokenBudget: options.tokenBudget ?? DEFAULT_LIMITS.tokenBudget,
    blockTokens: BLOCK_TOKENS,
  };
  for (const [name, value] of Object.entries(limits)) {
    const least = name === 'kvTokens' ? BLOCK_TOKENS : 1;
    if (!Number.isInteger(value) || value < least) {
      throw new RangeError(`${name} must be a whole number of at least ${least}, not ${value}.`);
    }
  }
  const engine = new RealTimeEngine(limits);
  const maxModelLen = Math.min(MAX_MODEL_LEN, limits.kvTokens - (limits.kvTokens % BLOCK_TOKENS));
  const server = createServer((request, response) => {
    route({ engine, limits, maxModelLen, timings }, request, response).catch(() => response.destroy());
  });
  await once(server.listen(port, host), 'listening');
  const url = `http://${host.includes(':') ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
  return {
    url,
    gpuMetricsUrl: `${url}/gpu/metrics`,
    setSlowdown(factor) {
      if (!(Number.isFinite(factor) && factor > 0)) throw new RangeError(`A slowdown must be above 0, not ${factor}.`);
      engine.slowdown = factor;
    },
    // The scheduler reads these limits at every step, but for the size of the KV cache, which no such flag sets.
    setFlags: (settings) => void Object.assign(limits, withSettings(limits, settings), { kvTokens: limits.kvTokens }),
    close: () =>
      new Promise((resolve) => {
        engine.stop();
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}

async function route(context: Context, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const { engine, limits, maxModelLen } = context;
  switch (`${request.method} ${request.url?.split('?')[0]}`) {
    case 'POST /v1/chat/completions':
      return chat(context, request, response);
    case 'GET /v1/models': {
      const model = { id: MODEL, object: 'model', created: 0, owned_by: 'simulated', max_model_len: maxModelLen };
      return sendJson(response, 200, { object: 'list', data: [model] });
    }
    case 'GET /health':
      return sendText(response, '');
    case 'GET /metrics':
    case 'GET /metrics/':
      return sendText(response, metricsPage(engine.stats, engine.compiling.size, limits));
    case 'GET /gpu/metrics':
      return sendText(response, engine.gpuPage());
    default:
      return sendJson(response, 404, { detail: 'Not Found' });
  }
}

async function chat(context: Context, incoming: IncomingMessage, response: ServerResponse): Promise<void> {
  const body = await readBody(incoming);
  if (body === undefined) return refuse(response, { code: 413, message: `The body is over ${MAX_BODY_BYTES} bytes.` });
  const request = parseChatRequest(body, context.maxModelLen);
  if ('code' in request) return refuse(response, request);
  if (response.destroyed) return;

  const id = `chatcmpl-${incoming.headers['x-request-id'] ?? randomUUID()}`;
  const reply = { id, created: Math.floor(Date.now() / 1000), request, timings: context.timings };
  // As in vLLM, a stream's headers are sent once the prompt is tokenized, before it is scheduled.
  if (request.stream) response.writeHead(200, { 'content-type': 'text/event-stream; charset=utf-8' }).flushHeaders();
  const abort = context.engine.submit(request, (progress) => {
    if (request.stream) for (const event of streamEvents(reply, progress)) response.write(event);
    if (progress.generated < request.outputTokens) return;
    if (request.stream) response.end();
    else sendJson(response, 200, wholeReply(reply, progress));
  });
  response.on('close', abort);
}

/** Undefined if the body is too large. It is still read to its end, so that the client gets the refusal. */
async function readBody(request: IncomingMessage): Promise<string | undefined> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes <= MAX_BODY_BYTES) chunks.push(chunk);
  }
  return bytes <= MAX_BODY_BYTES ? Buffer.concat(chunks).toString() : undefined;
}

function refuse(response: ServerResponse, { code, message }: Refusal): void {
  const type = code === 404 ? 'NotFoundError' : 'BadRequestError';
  sendJson(response, code, { error: { message, type, param: null, code } });
}

function sendJson(response: ServerResponse, status: number, body: object): void {
  response.statusCode = status;
  response.setHeader('content-type', 'application/json').end(JSON.stringify(body));
}

function sendText(response: ServerResponse, text: string): void {
  response.setHeader('content-type', 'text/plain; version=0.0.4; charset=utf-8').end(text);
}
