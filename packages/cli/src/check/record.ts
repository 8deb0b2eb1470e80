import { randomUUID } from 'node:crypto';
import { constants, writeSync } from 'node:fs';
import { access, open, realpath, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { SourceStatus } from '@tokenwait/signals';
import { fileProblem } from '../file-problem.ts';

/** About the spans of one request. */
const TEST_BYTES = 8192;

const DISK_TIMEOUT_MS = 10_000;

export function tryRecordFile(path: string): Promise<SourceStatus> {
  const hung = { ok: false, message: `the disk did not answer within ${DISK_TIMEOUT_MS / 1000} s.` };
  return Promise.race([tryWriting(path), delay(DISK_TIMEOUT_MS, hung, { ref: false })]);
}

/** A proxy may be appending to the file, so it is neither made nor changed. A scratch file beside it tries the disk. */
async function tryWriting(path: string): Promise<SourceStatus> {
  const broken = (message: string): SourceStatus => ({ ok: false, message });
  const works = { ok: true, message: `${JSON.stringify(path)} can be written.` };
  const found = await stat(path).catch(() => undefined);
  try {
    // Closing a named pipe could show its reader the end of the file.
    if (found?.isFIFO()) await access(path, constants.W_OK);
    else await writeNothing(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') return broken(fileProblem(path, error));
  }
  if (found && !found.isFile()) return works;

  const folder = dirname(found ? await realpath(path) : path);
  const scratch = join(folder, `.tokenwait-check-${randomUUID()}`);
  try {
    await writeFile(scratch, Buffer.alloc(TEST_BYTES), { flag: 'wx' });
    return works;
  } catch (error) {
    // Even where the file itself can be written, the proxy has to begin another at --max-record-size.
    return broken(fileProblem(folder, error).replace('open', 'write a file in'));
  } finally {
    await rm(scratch, { force: true }).catch(() => {});
  }
}

/** POSIX lets a write of no bytes report errors, and gives it no other effect on a regular file. */
async function writeNothing(path: string): Promise<void> {
  const file = await open(path, constants.O_RDWR | constants.O_APPEND);
  try {
    writeSync(file.fd, '');
  } finally {
    await file.close();
  }
}
