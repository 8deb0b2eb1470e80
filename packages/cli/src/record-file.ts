import { type FileHandle, open } from 'node:fs/promises';
import { ExportResultCode } from '@opentelemetry/core';
import { JsonTraceSerializer } from '@opentelemetry/otlp-transformer';
import type { ReadableSpan, SpanExporter } from '@opentelemetry/sdk-trace-base';

const NEWLINE = Buffer.from('\n');

/** Appends each batch as one line of OTLP JSON, as the Collector's file exporter does. */
export async function openRecordFile(path: string): Promise<SpanExporter> {
  const file = await open(path, 'a+');
  // A crash or a full disk can leave half a line, which must not take the next one with it.
  let midLine = await endsMidLine(file);

  const append = async (spans: ReadableSpan[]): Promise<void> => {
    const json = JsonTraceSerializer.serializeRequest(spans) ?? Buffer.alloc(0);
    const line = Buffer.concat(midLine ? [NEWLINE, json, NEWLINE] : [json, NEWLINE]);
    midLine = true;
    await file.appendFile(line);
    midLine = false;
  };
  return {
    export: (spans, done) =>
      void append(spans).then(
        () => done({ code: ExportResultCode.SUCCESS }),
        (error: Error) => done({ code: ExportResultCode.FAILED, error }),
      ),
    shutdown: () => file.close(),
  };
}

async function endsMidLine(file: FileHandle): Promise<boolean> {
  const { size } = await file.stat();
  return size > 0 && !(await file.read(Buffer.alloc(1), 0, 1, size - 1)).buffer.equals(NEWLINE);
}
