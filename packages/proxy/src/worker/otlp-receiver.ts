import { promisify } from 'node:util';
import { unzip } from 'node:zlib';
import { JsonScanner } from '@tokenwait/core';
import type { SpanData } from '@tokenwait/pipeline';
import { MAX_OTLP_BYTES, type OtlpAnswer } from '../link/protocol.ts';
import { decodeProtobuf, TooComplex } from './otlp-schema.ts';
import { readableSpans } from './otlp-spans.ts';

/** Two bytes can stand for an object of a hundred, so bytes alone do not bound memory. */
const MAX_PARTS = 200_000;
/** As protobuf's own parsers allow. */
const MAX_DEPTH = 100;
const inflate = promisify(unzip);

/** Reads the body of an OTLP export: https://opentelemetry.io/docs/specs/otlp/ */
export async function receiveOtlp(
  body: Uint8Array,
  isJson: boolean,
  compressed: boolean,
  onSpan: (span: SpanData) => void,
): Promise<OtlpAnswer> {
  try {
    const bytes = compressed ? await inflate(body, { maxOutputLength: MAX_OTLP_BYTES }) : Buffer.from(body);
    let rejectedSpans = 0;
    const spans = readableSpans(isJson ? decodeJson(bytes) : decodeProtobuf(bytes, MAX_PARTS), () => rejectedSpans++);
    for (const span of spans) onSpan(span);
    if (rejectedSpans === 0) return { status: 200, message: '' };
    return {
      status: spans.length > 0 ? 200 : 400,
      rejectedSpans,
      message: 'A span has a malformed id, time or value.',
    };
  } catch (error) {
    if (error instanceof TooComplex) return { status: 413, message: error.message };
    return (error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE'
      ? { status: 413, message: `The message is larger than ${MAX_OTLP_BYTES} bytes once inflated.` }
      : { status: 400, message: `The body is not an OTLP trace export in ${isJson ? 'JSON' : 'protobuf'}.` };
  }
}

function decodeJson(bytes: Buffer): unknown {
  const scanner = new JsonScanner(undefined, 0);
  scanner.push(bytes);
  if (scanner.deepest > MAX_DEPTH) throw new TooComplex(`The message nests deeper than ${MAX_DEPTH} levels.`);
  if (scanner.containers > MAX_PARTS) throw new TooComplex(`The message has over ${MAX_PARTS} parts.`);
  // In protobuf's JSON mapping, null is a field that is not set.
  return JSON.parse(new TextDecoder().decode(bytes), (key, value) => (key === '' ? value : (value ?? undefined)));
}
