import { write } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';

/** Past this much unwritten output, lines are dropped: a reader that is stuck must not fill our memory. */
const MAX_UNWRITTEN_BYTES = 1024 * 1024;
/** Node makes a pipe non-blocking, so a full one refuses a write, and holds no thread. */
const FULL_PIPE_RETRY_MS = 20;
const NEWLINE = 0x0a;

const writeSome = promisify(write);

/**
 * Writes lines to standard output or error without ever waiting. `process.stdout` will not do, since it writes to
 * terminals and files synchronously: https://nodejs.org/api/process.html#a-note-on-process-io. This has one write under
 * way at a time, so an output that hangs holds one of the four threads of libuv's pool, and no more.
 */
export class LineOutput {
  droppedLines = 0;
  /** Whether a thread is in a write, which `process.exit` would wait for. */
  isInSystemCall = false;
  /** Settles when all that was given has been written or dropped. */
  written: Promise<void> = Promise.resolve();
  readonly #fd: number;
  readonly #onResumed: (droppedLines: number) => void;
  #lines: string[] = [];
  #unwrittenBytes = 0;
  #reportedLines = 0;
  /** A disk that filled may have taken half a line, which must not spoil the next. */
  #endsMidLine = false;

  /** `onResumed` hears how many lines were dropped, once the output takes some again. */
  constructor(fd: number, onResumed: (droppedLines: number) => void) {
    this.#fd = fd;
    this.#onResumed = onResumed;
  }

  /** Takes one line, with its line end. */
  write(line: string): void {
    if (this.#unwrittenBytes > MAX_UNWRITTEN_BYTES) return void this.droppedLines++;
    const isIdle = this.#unwrittenBytes === 0;
    this.#lines.push(line);
    this.#unwrittenBytes += Buffer.byteLength(line);
    if (isIdle) this.written = this.#writeAll();
  }

  async #writeAll(): Promise<void> {
    let works = true;
    while (this.#lines.length > 0) {
      const bytes = Buffer.from(this.#lines.splice(0).join(''));
      if (this.#endsMidLine) this.#endsMidLine = (await this.#writeWhole(Buffer.of(NEWLINE))) === 0;
      const count = await this.#writeWhole(bytes);
      works = count === bytes.length;
      if (count > 0) this.#endsMidLine = bytes[count - 1] !== NEWLINE;
      for (let at = bytes.indexOf(NEWLINE, count); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) this.droppedLines++;
      this.#unwrittenBytes -= bytes.length;
    }
    const unreported = this.droppedLines - this.#reportedLines;
    if (!works || unreported === 0) return;
    this.#reportedLines = this.droppedLines;
    this.#onResumed(unreported);
  }

  /** Resolves to how many bytes were written before an error, such as a closed pipe or a full disk. */
  async #writeWhole(bytes: Buffer): Promise<number> {
    let count = 0;
    while (count < bytes.length) {
      this.isInSystemCall = true;
      const result = await writeSome(this.#fd, bytes.subarray(count)).catch((error: NodeJS.ErrnoException) => error);
      this.isInSystemCall = false;
      if ('bytesWritten' in result) count += result.bytesWritten;
      else if (result.code === 'EAGAIN') await delay(FULL_PIPE_RETRY_MS);
      else break;
    }
    return count;
  }
}
