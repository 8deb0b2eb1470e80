import { setTimeout as delay } from 'node:timers/promises';
import type { RequestRow } from '@tokenwait/core';
import type { Level, Log } from '@tokenwait/proxy';
import { LineOutput } from './line-output.ts';
import { slowLine } from './slow-line.ts';
import { plain } from './terminal.ts';

/** The log goes to standard error, and slow requests to standard output. */
export interface ProxyOutput {
  log: Log;
  onRow(row: RequestRow): void;
  droppedLogLines(): number;
  /** Waits briefly for the last lines. Resolves to false where a thread is still held in a write. */
  flush(): Promise<boolean>;
}

type Print = (level: Level, message: string, fields?: object) => void;

const LAST_LINES_MS = 1000;
/** Far more than a write takes that the kernel refuses at once. */
const BRIEF_WRITE_MS = 5;

export async function openProxyOutput(format: 'text' | 'json'): Promise<ProxyOutput> {
  const outputOf = (fd: number, name: string): LineOutput =>
    new LineOutput(fd, (lines) => log(`${lines} lines were dropped while ${name} did not take them.`, 'warn'));
  const [stdout, stderr] = [
    outputOf(process.stdout.fd, 'standard output'),
    outputOf(process.stderr.fd, 'standard error'),
  ];
  const printerOf = format === 'json' ? jsonPrinter : textPrinter;
  const [printSlow, printLog] = [await printerOf(stdout), await printerOf(stderr)];
  const log: Log = (line, level = 'info', repeats) =>
    printLog(level, repeats ? `${line} (${repeats} more ${repeats === 1 ? 'time' : 'times'})` : line, { repeats });
  const isHeld = (): boolean => stdout.isInSystemCall || stderr.isInSystemCall;
  return {
    log,
    onRow(row) {
      const { traceId, spanId, replica, model, tenant, ttft, cause } = row;
      // These two names are OpenTelemetry's for logs in other formats than OTLP, by which a backend links to the trace.
      printSlow('warn', slowLine(row), { trace_id: traceId, span_id: spanId, replica, model, tenant, ttft, cause });
    },
    droppedLogLines: () => stdout.droppedLines + stderr.droppedLines,
    async flush() {
      await Promise.race([stdout.written.then(() => stderr.written), delay(LAST_LINES_MS)]);
      if (isHeld()) await delay(BRIEF_WRITE_MS);
      return !isHeld();
    },
  };
}

function textPrinter(output: LineOutput): Print {
  return (_level, message) => output.write(`${plain(message)}\n`);
}

async function jsonPrinter(output: LineOutput): Promise<Print> {
  const { pino } = await import('pino');
  const formatters = { level: (level: string) => ({ level }) };
  const logger = pino({ timestamp: pino.stdTimeFunctions.isoTime, formatters }, output);
  return (level, message, fields = {}) => logger[level](fields, '%s', plain(message));
}
