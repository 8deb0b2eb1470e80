import type { Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { decodeProtobuf } from '../../packages/proxy/src/worker/otlp-schema.ts';
import { encode } from '../kit/otlp.ts';
import { type Batch, Ledger } from './ledger.ts';
import { stoppable } from './stoppable.ts';

export const COLLECTOR_MOODS = ['sound', 'down', 'slow', 'busy'] as const;
/** The storm takes the first four at random, and the soak the others in turn. */
export type CollectorMood = (typeof COLLECTOR_MOODS)[number] | 'hangs' | 'throttles' | 'rejects';

export interface FaultyCollector {
  url: string;
  ledger: Ledger;
  /** The moods that an export has met. */
  met: Set<CollectorMood>;
  become(mood: CollectorMood): Promise<void>;
}

/** It keeps a batch only in the moment that it acknowledges it, so that the two counts can be equal. */
export async function faultyCollector(): Promise<FaultyCollector> {
  const [ledger, met] = [new Ledger(), new Set<CollectorMood>()];
  let mood: CollectorMood = 'sound';
  const hung = new Set<Socket>();
  const server = await stoppable(async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    met.add(mood);
    if (mood === 'busy') return void response.writeHead(429).end();
    if (mood === 'throttles') return void response.writeHead(429, { 'retry-after': '1' }).end();
    if (mood === 'hangs') return void hung.add(request.socket);
    if (mood === 'slow') await sleep(500);
    if (!body || request.socket.destroyed) return;
    const rejectedSpans = mood === 'rejects' ? 1 : 0;
    ledger.add(decodeProtobuf(body) as Batch, rejectedSpans);
    if (rejectedSpans === 0) return void response.end();
    response.setHeader('content-type', 'application/x-protobuf');
    response.end(encode('Response', { partialSuccess: { rejectedSpans, errorMessage: 'too large' } }));
  });
  const become = async (next: CollectorMood): Promise<void> => {
    mood = next;
    for (const socket of hung) socket.destroy();
    hung.clear();
    if (next === 'down') server.stop();
    else await server.start();
  };
  return { url: server.url, ledger, met, become };
}
