import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { onTestFinished } from 'vitest';
import type { Child } from './child.ts';
import { inRepository, installed } from './paths.ts';

/** Any file that tools/install.sh has installed. */
export const tool = (path: string): string => join(dirname(installed('otelcol')), path);

/** A developer's own settings must not change what a test sees. */
const SETTINGS =
  /^(OTEL_|TOKENWAIT_|COMPOSE_|COLLECTOR_|npm_config_local_prefix$|(TEMPO|MODEL|GPU|HF_TOKEN|NODE_ENV)$)/;

/** Gives its standard output. Any exit but 0 rejects, with what it printed. */
export async function run(
  command: string,
  args: string[],
  { env = {}, cwd = inRepository('') }: { env?: Record<string, string>; cwd?: string } = {},
): Promise<string> {
  const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !SETTINGS.test(name)));
  const options = { cwd, env: { ...inherited, ...env }, maxBuffer: 64 << 20 };
  const { stdout } = await promisify(execFile)(command, args, options).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

/** Stops it when the test ends, the latest first. */
export function duringTest<T extends Child>(child: T): T {
  onTestFinished(child.stop);
  return child;
}

export async function scratchFolder(): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'tokenwait-'));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}
