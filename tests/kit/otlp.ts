import * as grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import { onTestFinished } from 'vitest';
import { Inbox } from './inbox.ts';

const { root } = protobuf.parse(`syntax = "proto3";
  message Response { PartialSuccess partialSuccess = 1; }
  message PartialSuccess { int64 rejectedSpans = 1; string errorMessage = 2; }
  message Status { int32 code = 1; string message = 2; repeated Any details = 3; }
  message Any { string typeUrl = 1; bytes value = 2; }
  message RetryInfo { Duration retryDelay = 1; }
  message Duration { int64 seconds = 1; int32 nanos = 2; }`);

export const encode = (type: string, value: object): Buffer =>
  Buffer.from(root.lookupType(type).encode(value).finish());
export const decode = (type: string, bytes: Buffer): object =>
  root.lookupType(type).toObject(root.lookupType(type).decode(bytes), { longs: Number });

export const TRACES = '/opentelemetry.proto.collector.trace.v1.TraceService/Export';
export const METRICS_PATH = '/opentelemetry.proto.collector.metrics.v1.MetricsService/Export';
const same = (bytes: Buffer): Buffer => bytes;

export interface GrpcCall {
  path: string;
  body: Buffer;
  metadata: grpc.Metadata;
}

/** A real gRPC server. It gives these answers in turn, and then takes everything. */
export async function grpcCollector(
  ...answers: (Buffer | Partial<grpc.StatusObject>)[]
): Promise<{ url: string; calls: Inbox<GrpcCall> }> {
  const [server, calls] = [new grpc.Server(), new Inbox<GrpcCall>()];
  for (const path of [TRACES, METRICS_PATH]) {
    const handle: grpc.handleUnaryCall<Buffer, Buffer> = ({ request: body, metadata }, done) => {
      calls.push({ path, body, metadata });
      const answer = answers.shift() ?? Buffer.alloc(0);
      Buffer.isBuffer(answer) ? done(null, answer) : done(answer);
    };
    server.register(path, handle, same, same, 'unary');
  }
  const port = await new Promise((resolve) =>
    server.bindAsync('127.0.0.1:0', grpc.ServerCredentials.createInsecure(), (_, bound) => resolve(bound)),
  );
  onTestFinished(() => server.forceShutdown());
  return { url: `http://127.0.0.1:${port}`, calls };
}

export function retryInfo(seconds: number, nanos = 0): grpc.Metadata {
  const detail = {
    typeUrl: 'type.googleapis.com/google.rpc.RetryInfo',
    value: encode('RetryInfo', { retryDelay: { seconds, nanos } }),
  };
  const trailers = new grpc.Metadata();
  trailers.set(
    'grpc-status-details-bin',
    encode('Status', { code: 8, message: 'later', details: [{ typeUrl: 'other' }, detail] }),
  );
  return trailers;
}

/** One call from a real gRPC client. */
export function grpcCall(
  url: string,
  body: Buffer,
  { path = TRACES, headers = {}, options = {} } = {},
): Promise<{ code: number; details?: string; response?: object }> {
  const client = new grpc.Client(new URL(url).host, grpc.credentials.createInsecure(), options);
  onTestFinished(() => client.close());
  return new Promise((resolve) =>
    client.makeUnaryRequest(path, same, same, body, grpc.Metadata.fromHttp2Headers(headers), (error, bytes) =>
      resolve(error ? { code: error.code, details: error.details } : { code: 0, response: decode('Response', bytes) }),
    ),
  );
}
