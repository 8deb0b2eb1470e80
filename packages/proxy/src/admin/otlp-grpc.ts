// Receives spans over gRPC. One unary method needs little of it: https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md
// A gRPC library would be loaded, and would inflate and parse, on the thread that forwards.
import { createServer, type Http2Server, type IncomingHttpHeaders, type ServerHttp2Stream } from 'node:http2';
import { MAX_OTLP_BYTES, type OtlpAnswer, TRACE_SERVICE_PATH } from '../link/protocol.ts';
import type { Gate } from './access.ts';
import { BUSY, encodeAnswer, type OtlpIntake } from './otlp-intake.ts';

/** Before each message: one byte that says whether it is compressed, and four for its length. */
const PREFIX_BYTES = 5;
const ENCODINGS = ['identity', 'gzip', 'deflate'];
/** For the HTTP status of the same meaning. Of these, OTLP senders retry only UNAVAILABLE. */
const GRPC_STATUS: Record<number, number> = {
  200: 0, // OK
  400: 3, // INVALID_ARGUMENT
  401: 16, // UNAUTHENTICATED
  404: 12, // UNIMPLEMENTED
  413: 8, // RESOURCE_EXHAUSTED
  415: 12, // UNIMPLEMENTED
  421: 7, // PERMISSION_DENIED
  503: 14, // UNAVAILABLE
};

/** It listens on no port. Give it sockets with `emit('connection', socket)`. */
export function otlpOverGrpc(intake: OtlpIntake, gate: Gate, requestTimeoutMs: number): Http2Server {
  return createServer({ settings: { maxConcurrentStreams: 100 } }).on('stream', (stream, headers) => {
    const timer = setTimeout(() => stream.destroy(), requestTimeoutMs).unref();
    stream.on('error', () => {}).on('close', () => clearTimeout(timer));
    if (!headers['content-type']?.startsWith('application/grpc'))
      return stream.respond({ ':status': 415 }, { endStream: true });
    const refusal = gate(headers[':authority'], headers.authorization) ?? refusalOf(headers);
    if (refusal) answer(stream, refusal);
    else if (intake.admits(stream)) receive(stream, intake);
    else answer(stream, BUSY);
  });
}

function refusalOf(headers: IncomingHttpHeaders): OtlpAnswer | undefined {
  if (headers[':path'] !== TRACE_SERVICE_PATH) return { status: 404, message: 'This port takes only OTLP traces.' };
  if (ENCODINGS.includes(String(headers['grpc-encoding'] ?? 'identity'))) return undefined;
  return { status: 415, message: 'Compress with gzip or deflate, or not at all.' };
}

function receive(stream: ServerHttp2Stream, intake: OtlpIntake): void {
  const chunks: Buffer[] = [];
  let bytes = 0;
  stream.on('data', (chunk: Buffer) => {
    bytes += chunk.length;
    if (bytes <= PREFIX_BYTES + MAX_OTLP_BYTES) chunks.push(chunk);
  });
  stream.on('end', async () => {
    const body = Buffer.concat(chunks.splice(0));
    if (bytes > body.length)
      answer(stream, { status: 413, message: `The message is larger than ${MAX_OTLP_BYTES} bytes.` });
    else if (bytes < PREFIX_BYTES || body.readUInt32BE(1) !== bytes - PREFIX_BYTES)
      answer(stream, { status: 400, message: 'The request is not one whole gRPC message.' });
    else answer(stream, await intake.take(body.subarray(PREFIX_BYTES), false, body[0] === 1));
  });
}

function answer(stream: ServerHttp2Stream, given: OtlpAnswer): void {
  if (stream.destroyed || stream.closed) return;
  const head = { ':status': 200, 'content-type': 'application/grpc', 'grpc-accept-encoding': ENCODINGS.join() };
  const status = { 'grpc-status': GRPC_STATUS[given.status] };
  if (given.status !== 200) {
    stream.respond({ ...head, ...status, 'grpc-message': encodeURI(given.message) }, { endStream: true });
    return void stream.resume();
  }
  const [prefix, message] = [Buffer.alloc(PREFIX_BYTES), encodeAnswer(given, false)];
  prefix.writeUInt32BE(message.length, 1);
  stream.respond(head, { waitForTrailers: true });
  stream
    .once('wantTrailers', () => stream.destroyed || stream.sendTrailers(status))
    .end(Buffer.concat([prefix, message]));
}
