import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DEMO_SETTINGS } from '../../packages/cli/src/demo-command.ts';
import { CHECK_SETTINGS } from '../../packages/cli/src/settings/check-settings.ts';
import { DIFF_SETTINGS, EXPLAIN_SETTINGS, WHATIF_SETTINGS } from '../../packages/cli/src/settings/explain-settings.ts';
import { PROXY_SETTINGS } from '../../packages/cli/src/settings/proxy-settings.ts';
import type { Table } from '../../packages/cli/src/settings/table.ts';
import { SIM_SETTINGS } from '../../packages/cli/src/sim-command.ts';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const PAGES = [
  'README.md',
  'rig/README.md',
  ...readdirSync(join(ROOT, 'docs')).flatMap((name) => (name.endsWith('.md') ? [`docs/${name}`] : [])),
];
export const COMMANDS: Record<string, Table> = {
  proxy: PROXY_SETTINGS,
  check: CHECK_SETTINGS,
  explain: EXPLAIN_SETTINGS,
  diff: DIFF_SETTINGS,
  whatif: WHATIF_SETTINGS,
  demo: DEMO_SETTINGS,
  sim: SIM_SETTINGS,
};

export const textOf = (page: string): string => readFileSync(join(ROOT, page), 'utf8');

/** Those of its `sh` blocks, one to a string, without comments. */
export function commandsOf(page: string): string[] {
  return [...textOf(page).matchAll(/^ *```sh\n(.*?)^ *```/gms)]
    .flatMap(([, block]) => block.replaceAll(/\\\n\s*/g, '').split('\n'))
    .map((line) => line.replace(/(^|\s)#\s.*/, '').trim())
    .filter(Boolean);
}
