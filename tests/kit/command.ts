import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import http from 'node:http';
import { createInterface } from 'node:readline';
import { buffer } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import type { ReadableSpan } from '@opentelemetry/sdk-trace-base';
import { onTestFinished } from 'vitest';
import { decodeProtobuf } from '../../packages/proxy/src/worker/otlp-schema.ts';
import { readableSpans } from '../../packages/proxy/src/worker/otlp-spans.ts';
import { Inbox } from './inbox.ts';
import { listen } from './servers.ts';

const ENTRY = fileURLToPath(new URL('../../dist/tokenwait.js', import.meta.url));

export interface Command {
  child: ChildProcess;
  stdout: Inbox<string>;
  stderr: Inbox<string>;
  exitCode: Promise<number | null>;
}

/** Runs the built command, with no variables but these. `limit` holds arguments for `ulimit`. */
export function run(args: string[], env: Record<string, string> = {}, limit?: string): Command {
  const child = limit
    ? spawn('/bin/sh', ['-c', `ulimit ${limit} && exec "$@"`, 'sh', process.execPath, ENTRY, ...args], { env })
    : spawn(process.execPath, [ENTRY, ...args], { env });
  const [stdout, stderr] = [new Inbox<string>(), new Inbox<string>()];
  createInterface(child.stdout).on('line', stdout.push);
  createInterface(child.stderr).on('line', stderr.push);
  onTestFinished(() => void child.kill('SIGKILL'));
  return { child, stdout, stderr, exitCode: once(child, 'close').then(([code]) => code) };
}

/** Runs the command to its end. */
export async function finished(args: string[], env: Record<string, string> = {}) {
  const { child, stdout, stderr, exitCode } = run(args, env);
  child.stdin?.end();
  return { code: await exitCode, out: stdout.items.join('\n'), error: stderr.items.join('\n') };
}

export async function runProxy(
  args: string[],
  env?: Record<string, string>,
  limit?: string,
): Promise<Command & { url: string; adminUrl: string; stop(): Promise<number | null> }> {
  const command = run(['proxy', '--port', '0', '--admin-port', '0', ...args], env, limit);
  const line = await Promise.race([
    command.stderr.find((each) => each.startsWith('Listening on')),
    command.exitCode.then(() => undefined),
  ]);
  if (line === undefined) throw new Error(command.stderr.items.join('\n'));
  const [url = '', adminUrl = ''] = line.match(/http:[^\s,]+/g) ?? [];
  const stop = (): Promise<number | null> => {
    command.child.kill('SIGTERM');
    return command.exitCode;
  };
  return { ...command, url, adminUrl, stop };
}

export interface Collector {
  url: string;
  spans: Inbox<ReadableSpan>;
  requests: Inbox<http.IncomingMessage>;
  /** While set, it neither takes spans nor answers. */
  hangs: boolean;
}

export async function mockCollector(): Promise<Collector> {
  const collector: Collector = { url: '', spans: new Inbox(), requests: new Inbox(), hangs: false };
  const server = http.createServer(async (request, response) => {
    const hangs = collector.hangs;
    const body = await buffer(request).catch(() => undefined);
    collector.requests.push(request);
    if (hangs || !body) return;
    const isJson = request.headers['content-type'] === 'application/json';
    readableSpans(isJson ? JSON.parse(body.toString()) : decodeProtobuf(body)).forEach(collector.spans.push);
    response.end(isJson ? '{}' : '');
  });
  collector.url = await listen(server);
  return collector;
}
