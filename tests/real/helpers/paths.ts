import { homedir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export function inRepository(path: string): string {
  return fileURLToPath(new URL(`../../../${path}`, import.meta.url));
}

/** A program that tools/install.sh has installed. */
export function installed(name: 'jaeger' | 'otelcol' | 'nginx' | 'node-current'): string {
  const cache = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  return join(process.env.REAL_TEST_TOOLS || join(cache, 'tokenwait-tools'), name);
}
