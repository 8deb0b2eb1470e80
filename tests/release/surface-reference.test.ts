import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { ATTRIBUTES, PHASES } from '@tokenwait/core';
import { expect, test } from 'vitest';
import { PROXY_SETTINGS } from '../../packages/cli/src/settings/proxy-settings.ts';
import { METRICS } from '../../packages/proxy/src/worker/metrics/table.ts';
import { run } from '../kit/command.ts';
import { setUp } from '../kit/proxy.ts';
import { jsonKeys, libraryNames, statusKeys } from './type-names.ts';

const LIST = fileURLToPath(new URL('surface.txt', import.meta.url));

async function helpOf(...command: string[]): Promise<string> {
  const help = run([...command, '--help']);
  expect(await help.exitCode).toBe(0);
  return help.stdout.items.join('\n');
}

/** Each command and flag that `--help` offers. Every flag is also an environment variable, which other tests hold to this rule. */
async function commandLine(): Promise<{ command: string[]; variable: string[] }> {
  const names = (await helpOf()).match(/(?<=^ {2})(?!help)[a-z]+/gm) ?? [];
  const command: string[] = [...names];
  for (const name of names) {
    command.push(...((await helpOf(name)).match(/(?<=^ {2})--[\w-]+/gm) ?? []).map((flag) => `${name} ${flag}`));
  }
  const own = command.flatMap((line) => / --(?!no-)(.*)/.exec(line)?.[1] ?? []);
  const standard = Object.values(PROXY_SETTINGS).flatMap((setting) => Object.keys(setting.variables ?? {}));
  return {
    command,
    variable: [...own.map((flag) => `TOKENWAIT_${flag.replaceAll('-', '_').toUpperCase()}`), ...standard],
  };
}

/** Its routes, and the keys of the replies that `explain` and the page read. Their rows are the library's. */
async function adminPort(): Promise<string[]> {
  const servers: string[][] = [];
  const onServer = ({ fastify }) => {
    const routes: string[] = [];
    servers.push(routes);
    fastify.addHook('onRoute', ({ method, url }) => method === 'HEAD' || routes.push(`${method} ${url}`));
  };
  subscribe('fastify.initialization', onServer);
  const { proxy } = await setUp(undefined, { pageHtml: '' });
  unsubscribe('fastify.initialization', onServer);
  const keysOf = async (path: string): Promise<string[]> =>
    Object.keys(await (await fetch(proxy.adminUrl + path)).json()).map((key) => `GET ${path} ${key}`);
  return [
    ...(servers.find((routes) => routes.includes('GET /healthz')) ?? []),
    ...(await keysOf('/api/requests')),
    ...(await keysOf('/api/now')),
  ];
}

test('every name that a release has offered is still there, and every name is listed', {
  timeout: 180_000,
}, async () => {
  const surface = {
    ...(await commandLine()),
    route: await adminPort(),
    span: PHASES,
    attribute: Object.values(ATTRIBUTES).flatMap(Object.keys),
    metric: Object.entries(METRICS).flatMap(([name, [, labels]]) => [name, ...labels.map((each) => `${name} ${each}`)]),
    json: [...['explain', 'diff', 'whatif', 'check'].flatMap(jsonKeys), ...statusKeys()],
    library: libraryNames(),
  };
  const offered = new Set(
    Object.entries(surface).flatMap(([kind, names]) => names.map((name) => `${kind} ${name}`).sort()),
  );
  const listed = readFileSync(LIST, 'utf8').split(/\r?\n/).filter(Boolean);

  // Before the snapshot, so that `npm run docs` can add a name to the list but never take one off.
  expect(
    listed.filter((name) => !offered.has(name)),
    'Users rely on these names, so they must keep working',
  ).toEqual([]);
  await expect(`${[...offered].join('\n')}\n`, 'To offer a new name, run npm run docs').toMatchFileSnapshot(LIST);
});
