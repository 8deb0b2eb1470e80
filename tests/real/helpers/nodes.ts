import { realpathSync } from 'node:fs';
import { delimiter, dirname } from 'node:path';
import { installed } from './paths.ts';

export interface NodeRelease {
  name: string;
  /** The variables under which `node` and `npm` are this release's. */
  env: Record<string, string>;
}

function release(name: string, program: string): NodeRelease {
  // Under `npm run`, the checkout's own programs are on PATH, and a user has none of them.
  const others = (process.env.PATH ?? '').split(delimiter).filter((folder) => !folder.includes('node_modules/.bin'));
  return { name, env: { PATH: [dirname(realpathSync(program)), ...others].join(delimiter) } };
}

/** Node 20 in CI. */
export const OWN_NODE = release(`Node ${process.versions.node}`, process.execPath);
export const CURRENT_NODE = release('a current Node', installed('node-current'));
