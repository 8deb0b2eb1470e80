import { maxHeaderSize, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Ending } from '@tokenwait/wire';
import { headOf, nextHop } from './headers.ts';

type Failure = Extract<Ending, { errorType: string }>;

/** Far beyond any schema or tool call. */
export const MAX_JSON_DEPTH = 512;

/** Every error that the proxy itself gives. The key is the reply's `code` and the span's `error.type`. */
const ERRORS = {
  bad_request: ['rejected', 400, 'The request is not valid HTTP, or a part of it cannot be forwarded.'],
  json_too_deep: ['rejected', 400, `The request body nests deeper than ${MAX_JSON_DEPTH} levels.`],
  route_not_allowed: ['rejected', 403, 'The path is not under an --allow-route, or is not written plainly.'],
  upload_timeout: ['timeout', 408, 'The request did not arrive within --upload-timeout, or its headers within 60 s.'],
  headers_too_large: ['rejected', 431, `The request headers are larger than ${maxHeaderSize} bytes.`],
  body_too_large: ['rejected', 413, 'The request body is larger than --max-body-size.'],
  too_many_bodies: ['rejected', 503, 'The request bodies in flight are larger than --max-held-bodies. Try again.'],
  upstream_unreachable: ['upstream_error', 502, 'No upstream accepted a connection.'],
  upstream_failed: ['upstream_error', 502, 'The upstream closed the connection or sent no valid reply.'],
  connect_timeout: ['timeout', 504, 'No upstream accepted a connection within --connect-timeout.'],
  headers_timeout: ['timeout', 504, 'The upstream sent no response headers within --headers-timeout.'],
  idle_timeout: ['timeout', 504, 'The reply stood still for longer than --idle-timeout.'],
  drain_timeout: ['truncated', 503, 'The proxy shut down, and the request outlasted --drain-timeout.'],
} as const satisfies Record<string, readonly [Failure['kind'], number, string]>;

export type ErrorCode = keyof typeof ERRORS;

const OF_UNDICI: Record<string, ErrorCode> = {
  UND_ERR_CONNECT_TIMEOUT: 'connect_timeout',
  UND_ERR_HEADERS_TIMEOUT: 'headers_timeout',
  UND_ERR_INVALID_ARG: 'bad_request',
  UND_ERR_NOT_SUPPORTED: 'bad_request',
};

export function systemCodeOf(error: Error): string {
  return 'code' in error && typeof error.code === 'string' ? error.code : error.name;
}

export function errorCodeOf(error: Error, connected: boolean): ErrorCode {
  return OF_UNDICI[systemCodeOf(error)] ?? (connected ? 'upstream_failed' : 'upstream_unreachable');
}

export function endingOf(code: ErrorCode, replyStarted: boolean): Failure {
  const [kind, status] = ERRORS[code];
  return { kind: replyStarted && kind === 'upstream_error' ? 'truncated' : kind, errorType: code, status };
}

/** Why Node could not read a request. Nothing, where the client has simply gone. */
export function clientErrorCodeOf(error: Error): ErrorCode | undefined {
  const code = systemCodeOf(error);
  if (code === 'ERR_HTTP_REQUEST_TIMEOUT') return 'upload_timeout';
  if (code === 'HPE_HEADER_OVERFLOW') return 'headers_too_large';
  return code.startsWith('HPE_') && code !== 'HPE_INVALID_EOF_STATE' ? 'bad_request' : undefined;
}

/** In OpenAI's shape. */
function replyOf(code: ErrorCode): { status: number; headers: string[]; body: string } {
  const [, status, message] = ERRORS[code];
  const body = JSON.stringify({ error: { message: `tokenwait: ${message}`, type: 'proxy_error', param: null, code } });
  return {
    status,
    headers: ['content-type', 'application/json', 'content-length', `${Buffer.byteLength(body)}`],
    body,
  };
}

/** For a connection on which no request could be read. */
export function rawError(code: ErrorCode): string {
  const { status, headers, body } = replyOf(code);
  return headOf(`HTTP/1.1 ${status} ${STATUS_CODES[status]}`, [...headers, 'connection', 'close']) + body;
}

export function sendError(response: ServerResponse, code: ErrorCode, ownHeaders: Record<string, string>): void {
  const { status, headers, body } = replyOf(code);
  response.writeHead(status, STATUS_CODES[status], nextHop(headers, ownHeaders)).write(body);
  // Ending can close the connection, and that would reset a client that sends its whole body before it reads.
  if (response.req.complete) response.end();
  else response.req.once('end', () => response.end());
}
