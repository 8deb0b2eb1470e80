import type { Stats } from 'node:fs';
import { type FileHandle, open, realpath, stat } from 'node:fs/promises';
import { ExportResultCode } from '@opentelemetry/core';
import { JsonTraceSerializer } from '@opentelemetry/otlp-transformer';
import type { SpanExporter } from '@opentelemetry/sdk-trace-base';
import { rotate } from './record-parts.ts';

export interface RecordOptions {
  maxBytes: number;
  /** With the one being written. */
  maxFiles: number;
  log(line: string): void;
}

const NEWLINE = Buffer.from('\n');

/** Appends each batch as one line of OTLP JSON, as the Collector's file exporter does. */
export async function openRecordFile(path: string, { maxBytes, maxFiles, log }: RecordOptions): Promise<SpanExporter> {
  let file = await open(path, 'a+');
  let opened = await file.stat();
  let endsWell = false;
  let writing: Promise<void> = Promise.resolve();

  const reopen = async (): Promise<Stats> => {
    const previous = file;
    file = await open(path, 'a+');
    opened = await file.stat();
    endsWell = false;
    await previous.close();
    return opened;
  };

  /** Returns the size of the file that the next line goes to. A pipe or a device is only ever written to. */
  const makeRoom = async (bytes: number): Promise<number> => {
    if (!opened.isFile()) return 0;
    // Whoever deletes or moves the file to free a disk gets the room only once we let go of it.
    const found = await stat(path).catch(() => undefined);
    const { size } = found?.ino === opened.ino ? found : await reopen();
    if (size === 0 || size + bytes <= maxBytes) return size;
    await rotate(await realpath(path), maxFiles - 1, log);
    return (await reopen()).size;
  };

  const append = async (json: Uint8Array): Promise<void> => {
    const size = await makeRoom(json.length + 2 * NEWLINE.length);
    // A crash or a full disk can leave half a line, which must not take the next one with it.
    const midLine = !endsWell && (await endsMidLine(file, size));
    endsWell = false;
    await file.appendFile(Buffer.concat(midLine ? [NEWLINE, json, NEWLINE] : [json, NEWLINE]));
    endsWell = true;
  };

  return {
    export(spans, done) {
      const json = JsonTraceSerializer.serializeRequest(spans) ?? Buffer.alloc(0);
      // In turn, because the queue tries again when a disk is slow to answer.
      writing = writing
        .then(() => append(json))
        .then(
          () => done({ code: ExportResultCode.SUCCESS }),
          (error: Error) => done({ code: ExportResultCode.FAILED, error }),
        );
    },
    shutdown: () => writing.then(() => file.close()),
  };
}

async function endsMidLine(file: FileHandle, size: number): Promise<boolean> {
  return size > 0 && !(await file.read(Buffer.alloc(1), 0, 1, size - 1)).buffer.equals(NEWLINE);
}
