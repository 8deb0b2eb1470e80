import { type Child, startChild } from './child.ts';
import { inRepository } from './paths.ts';

export interface RunningProxy extends Child {
  url: string;
  adminUrl: string;
}

/** Runs the built command, on free ports unless `flags` name others. */
export async function startProxy(flags: string[], env?: Record<string, string>): Promise<RunningProxy> {
  const ports = ['--port', '--admin-port'].flatMap((flag) => (flags.includes(flag) ? [] : [flag, '0']));
  const child = startChild(process.execPath, [inRepository('dist/tokenwait.js'), 'proxy', ...ports, ...flags], env);
  const [, url = '', adminUrl = ''] = await child.waitForOutput(/Listening on (\S+), admin on (\S+:\d+)\D/);
  return { ...child, url, adminUrl };
}
