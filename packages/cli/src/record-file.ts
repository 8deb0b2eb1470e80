import type { Stats } from 'node:fs';
import { type FileHandle, open, realpath, stat } from 'node:fs/promises';
import { ExportResultCode } from '@opentelemetry/core';
import { JsonTraceSerializer } from '@opentelemetry/otlp-transformer';
import type { SpanExporter } from '@opentelemetry/sdk-trace-base';
import type { Log } from '@tokenwait/proxy';
import type { SourceStatus } from '@tokenwait/signals';
import { fileProblem } from './file-problem.ts';
import { rotate } from './record-parts.ts';

export interface RecordOptions {
  maxBytes: number;
  /** With the one being written. */
  maxFiles: number;
  log: Log;
  after: Promise<unknown>;
}

interface OpenFile {
  file: FileHandle;
  found: Stats;
  /** Our last line was written whole. */
  endsWell?: boolean;
}

const NEWLINE = Buffer.from('\n');

/**
 * Appends each batch as one line of OTLP JSON, as the Collector's file exporter does. It makes one system call at a
 * time, and none before `after` has settled, so a disk that hangs holds one thread of libuv's pool. A file that cannot
 * be opened is tried again with each batch.
 */
export function openRecordFile(
  path: string,
  { maxBytes, maxFiles, log, after }: RecordOptions,
): SpanExporter & { opened: Promise<SourceStatus> } {
  let current: OpenFile | undefined;
  let isAppending = false;

  const reopen = async (): Promise<OpenFile> => {
    await current?.file.close().catch(() => {});
    current = undefined;
    const file = await open(path, 'a+');
    current = { file, found: await file.stat() };
    return current;
  };

  /** Returns the file that the next line goes to, with its size now. A pipe or a device is only ever written to. */
  const makeRoom = async (bytes: number): Promise<OpenFile> => {
    let target = current ?? (await reopen());
    if (!target.found.isFile()) return target;
    // Whoever deletes or moves the file to free a disk gets the room only once we let go of it.
    const found = await stat(path).catch(() => undefined);
    if (found?.ino === target.found.ino) target.found = found;
    else target = await reopen();
    if (target.found.size === 0 || target.found.size + bytes <= maxBytes) return target;
    await rotate(await realpath(path), maxFiles - 1, log);
    return reopen();
  };

  const append = async (json: Uint8Array): Promise<void> => {
    const target = await makeRoom(json.length + 2 * NEWLINE.length);
    // A crash or a full disk can leave half a line, which must not take the next one with it.
    const midLine = !target.endsWell && (await endsMidLine(target));
    target.endsWell = false;
    // In one write, unlike `appendFile`, since a proxy that is draining may be appending to the same file.
    const line = Buffer.concat(midLine ? [NEWLINE, json, NEWLINE] : [json, NEWLINE]);
    const { bytesWritten } = await target.file.write(line);
    if (bytesWritten < line.length) throw new Error('the disk took only a part of a batch');
    target.endsWell = true;
  };

  const opened = after.then(reopen).then(
    () => ({ ok: true, message: `${JSON.stringify(path)} is open.` }),
    (error: unknown) => {
      log(`WARNING: --record: ${fileProblem(path, error)} Nothing is recorded until that is mended.`, 'warn');
      return { ok: false, message: fileProblem(path, error) };
    },
  );
  let writing: Promise<unknown> = opened;
  return {
    opened,
    export(spans, done) {
      // The queue tries again when a disk is slow to answer. Each try would wait here, and be written in the end.
      if (isAppending) return done({ code: ExportResultCode.FAILED, error: new Error('the disk does not answer') });
      const json = JsonTraceSerializer.serializeRequest(spans) ?? Buffer.alloc(0);
      isAppending = true;
      writing = writing
        .then(() => append(json))
        .finally(() => (isAppending = false))
        .then(
          () => done({ code: ExportResultCode.SUCCESS }),
          (error: Error) => done({ code: ExportResultCode.FAILED, error }),
        );
    },
    shutdown: () => writing.then(() => current?.file.close()),
  };
}

async function endsMidLine({ file, found }: OpenFile): Promise<boolean> {
  if (!found.isFile() || found.size === 0) return false;
  return !(await file.read(Buffer.alloc(1), 0, 1, found.size - 1)).buffer.equals(NEWLINE);
}
