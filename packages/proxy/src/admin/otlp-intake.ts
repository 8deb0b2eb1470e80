import type { EventEmitter } from 'node:events';
import protobuf from 'protobufjs/minimal.js';
import type { OtlpAnswer } from '../link/protocol.ts';
import type { WorkerLink } from '../link/worker-link.ts';

/** Each API server of vLLM sends one at a time. */
const MAX_AT_ONCE = 32;

export const BUSY: OtlpAnswer = { status: 503, message: `${MAX_AT_ONCE} messages are arriving already. Try again.` };
const RESTARTING: OtlpAnswer = { status: 503, message: "The proxy's worker thread is restarting. Try again." };

/** Hands OTLP messages to the worker, under one bound for HTTP and gRPC together. */
export class OtlpIntake {
  readonly #worker: WorkerLink;
  #receiving = 0;
  /** A message that the worker has yet to read still holds its memory, even if its sender has left. */
  #queued = 0;

  constructor(worker: WorkerLink) {
    this.#worker = worker;
  }

  /** Whether there is room for another message. It holds its place until `exchange` closes. */
  admits(exchange: EventEmitter): boolean {
    if (Math.max(this.#receiving, this.#queued) >= MAX_AT_ONCE) return false;
    this.#receiving++;
    exchange.once('close', () => this.#receiving--);
    return true;
  }

  async take(body: Buffer, isJson: boolean, compressed: boolean): Promise<OtlpAnswer> {
    this.#queued++;
    const answer = await this.#worker.ask('spans', body, isJson, compressed).catch(() => RESTARTING);
    this.#queued--;
    return answer;
  }
}

/** An `ExportTraceServiceResponse` for status 200, and else a `google.rpc.Status`. */
export function encodeAnswer({ status, message, rejectedSpans }: OtlpAnswer, isJson: boolean): Buffer {
  if (isJson) {
    const partialSuccess = rejectedSpans && { rejectedSpans: String(rejectedSpans), errorMessage: message };
    return Buffer.from(JSON.stringify(status === 200 ? { partialSuccess: partialSuccess || undefined } : { message }));
  }
  // A tag is the field's number times 8, plus 0 for a number or 2 for text and messages.
  const writer = protobuf.Writer.create();
  if (status !== 200) writer.uint32(2 * 8 + 2).string(message);
  else if (rejectedSpans)
    writer
      .uint32(1 * 8 + 2)
      .fork()
      .uint32(1 * 8)
      .uint32(rejectedSpans)
      .uint32(2 * 8 + 2)
      .string(message)
      .ldelim();
  return Buffer.from(writer.finish());
}
