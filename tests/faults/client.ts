import http from 'node:http';
import net from 'node:net';
import { type Fault, type Plan, traceparentOf } from './plan.ts';
import type { Flight } from './upstream.ts';

export interface Received {
  status?: number;
  bytes: Buffer;
  whole: boolean;
}

const NOTHING: Received = { bytes: Buffer.alloc(0), whole: false };

/** Sends one request, and misbehaves as its plan says. */
export function fly(url: string, agent: http.Agent, plan: Plan): Promise<Received> {
  const { fault, body, path, leavesAt } = plan;
  const traceparent = traceparentOf(plan.id);
  if (fault === 'client_leaves_sending') return leaveWhileSending(url, plan, traceparent);
  const replyBytes = plan.writes.reduce((sum, { length }) => sum + length, 0);
  return new Promise((resolve) => {
    let answered = false;
    const request = http.request(url + path, { method: 'POST', agent, headers: { traceparent } }, (response) => {
      const chunks: Buffer[] = [];
      let count = 0;
      answered = true;
      response.on('data', (chunk: Buffer) => {
        chunks.push(chunk);
        count += chunk.length;
        if (fault === 'client_leaves_reading' && count >= leavesAt * replyBytes) request.destroy();
      });
      response.on('close', () =>
        resolve({ status: response.statusCode, bytes: Buffer.concat(chunks), whole: response.complete }),
      );
      // An error is read whole, to be checked. Paused, it would never close once its connection had.
      if (response.statusCode !== 200) return;
      if (fault === 'client_pauses' || fault === 'client_stops_reading') {
        response.pause();
        setTimeout(() => (fault === 'client_pauses' ? response.resume() : request.destroy()), 300);
      }
    });
    request.on('error', () => answered || resolve(NOTHING)).end(body);
  });
}

function leaveWhileSending(url: string, { id, path, body, leavesAt }: Plan, traceparent: string): Promise<Received> {
  const head = `POST ${path} HTTP/1.1\r\nhost: proxy\r\ntraceparent: ${traceparent}\r\n`;
  const bytes = Buffer.from(`${head}content-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
  return new Promise((resolve) => {
    const socket = net.connect(Number(new URL(url).port), '127.0.0.1');
    socket.on('error', () => {}).on('close', () => resolve(NOTHING));
    socket.write(bytes.subarray(0, Math.ceil(leavesAt * bytes.length)), (error) => {
      if (id % 2 === 0 && !error) socket.resetAndDestroy();
      else socket.destroy();
    });
  });
}

const PROXY_STATUS: Partial<Record<Fault, number>> = {
  upstream_resets_at_once: 502,
  upstream_speaks_no_http: 502,
  upstream_hangs_at_once: 504,
};

/** What else was going on while the request was open. */
export interface Circumstances {
  upstreamRestarted: boolean;
  proxyStopping: boolean;
}

/** What is wrong with what the client got, if anything. */
export function complaintOf(flight: Flight, got: Received, around: Circumstances): string | undefined {
  const { plan, seen, body, sent, interrupted } = flight;
  const { fault } = plan;
  if (body !== undefined && body !== plan.forwarded) return 'the upstream got another body';
  if (fault === 'client_leaves_sending') return undefined;
  if (got.status === undefined) return around.proxyStopping && !seen ? undefined : 'no answer';
  if (got.status !== 200) {
    const due = got.status === PROXY_STATUS[fault] || (got.status === 502 && around.upstreamRestarted);
    if (!due || (sent !== undefined && !interrupted)) return `status ${got.status}: ${got.bytes}`;
    const explained = got.whole && JSON.parse(got.bytes.toString()).error.type === 'proxy_error';
    return explained ? undefined : "an error that is not in OpenAI's shape";
  }

  const reply = Buffer.concat(plan.writes);
  const leaves = fault === 'client_leaves_reading' || fault === 'client_stops_reading';
  const breaks = fault.startsWith('upstream_') && fault !== 'upstream_sends_junk';
  // A server that dies takes with it what its kernel had yet to send, so a bulky reply may be shorter.
  const mayBeShort = leaves || (interrupted && fault === 'client_pauses');
  const due = forClient(reply.subarray(0, interrupted && !mayBeShort ? sent : undefined), plan);
  // A write can reach the proxy in the moment before a restart, and not be counted as sent.
  const limit = interrupted ? forClient(reply, plan) : due;
  if (!isStartOf(limit, got.bytes) && !(interrupted && isStartOf(reply, got.bytes))) return 'bytes were changed';
  if (got.bytes.length < due.length && !mayBeShort) return `${got.bytes.length} of ${due.length} bytes arrived`;
  if (got.whole && !leaves && (breaks || !got.bytes.equals(forClient(reply, plan))))
    return 'a broken reply looked whole';
  return got.whole || leaves || breaks || interrupted ? undefined : 'a whole reply was broken off';
}

function forClient(reply: Buffer, { hidden }: Plan): Buffer {
  if (!hidden || reply.length < hidden.to) return reply;
  return Buffer.concat([reply.subarray(0, hidden.from), reply.subarray(hidden.to)]);
}

function isStartOf(whole: Buffer, start: Buffer): boolean {
  return whole.subarray(0, start.length).equals(start);
}
