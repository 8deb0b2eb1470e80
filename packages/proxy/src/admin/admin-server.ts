import { promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import type { ReadableSpan } from '@opentelemetry/sdk-trace-base';
import Fastify, { type FastifyInstance, type onRequestHookHandler } from 'fastify';
import { JsonShape } from '../json-shape.ts';
import { type Access, guard } from './access.ts';
import { decodeProtobuf, TooComplex } from './otlp-schema.ts';
import { readableSpans } from './otlp-spans.ts';

export interface AdminContext {
  access: Access;
  isReady(): boolean;
  status(): object;
  onSpans(spans: ReadableSpan[]): void;
}

/** After inflating. vLLM's largest batch is well under 1 MiB, and it is decoded on the loop that carries the streams. */
const MAX_OTLP_BYTES = 4 * 1024 * 1024;
/** Two bytes can stand for an object of a hundred, so bytes alone do not bound memory. */
const MAX_OTLP_PARTS = 200_000;
const MAX_OTLP_DEPTH = 100;
/** Each API server of vLLM sends one at a time. */
const MAX_OTLP_AT_ONCE = 32;
const [PROTOBUF, JSON_TYPE] = ['application/x-protobuf', 'application/json'];
const inflate = promisify(gunzip);

export function adminServer(context: AdminContext): FastifyInstance {
  const app = Fastify({ bodyLimit: MAX_OTLP_BYTES, requestTimeout: 60_000, forceCloseConnections: true });
  guard(app, context.access);
  app.removeAllContentTypeParsers();
  app.addContentTypeParser([PROTOBUF, JSON_TYPE], { parseAs: 'buffer' }, (_request, body, done) => done(null, body));

  app.get('/healthz', () => 'ok\n');
  app.get('/readyz', (_request, reply) => (context.isReady() ? 'ready\n' : reply.code(503).send('draining\n')));
  app.get('/status', () => context.status());

  let receiving = 0;
  const onRequest: onRequestHookHandler = (request, reply, pass) => {
    if (receiving >= MAX_OTLP_AT_ONCE)
      return void reply.code(503).send({ message: `${MAX_OTLP_AT_ONCE} messages are arriving already. Try again.` });
    receiving++;
    request.raw.once('close', () => receiving--);
    pass();
  };
  app.post<{ Body?: Buffer }>('/v1/traces', { onRequest }, async ({ headers, body = Buffer.alloc(0) }, reply) => {
    const isJson = headers['content-type']?.toLowerCase().startsWith(JSON_TYPE) === true;
    try {
      const bytes =
        headers['content-encoding'] === 'gzip' ? await inflate(body, { maxOutputLength: MAX_OTLP_BYTES }) : body;
      context.onSpans(readableSpans(isJson ? decodeJson(bytes) : decodeProtobuf(bytes, MAX_OTLP_PARTS)));
    } catch (error) {
      if (error instanceof TooComplex) return reply.code(413).send({ message: error.message });
      return error instanceof Error && 'code' in error && error.code === 'ERR_BUFFER_TOO_LARGE'
        ? reply.code(413).send({ message: `The message is larger than ${MAX_OTLP_BYTES} bytes once inflated.` })
        : reply.code(400).send({ message: `The body is not an OTLP trace export in ${isJson ? 'JSON' : 'protobuf'}.` });
    }
    return reply.type(isJson ? JSON_TYPE : PROTOBUF).send(isJson ? '{}' : Buffer.alloc(0));
  });
  return app;
}

function decodeJson(bytes: Buffer): unknown {
  const shape = new JsonShape();
  shape.push(bytes);
  if (shape.deepest > MAX_OTLP_DEPTH) throw new TooComplex(`The message nests deeper than ${MAX_OTLP_DEPTH} levels.`);
  if (shape.containers > MAX_OTLP_PARTS) throw new TooComplex(`The message has over ${MAX_OTLP_PARTS} parts.`);
  return JSON.parse(new TextDecoder().decode(bytes));
}
