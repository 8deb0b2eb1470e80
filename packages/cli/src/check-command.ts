import { type Finding, inLinkOrder, LINKS, linkCountWords } from '@tokenwait/core';
import { askRunningProxy } from './check/running-proxy.ts';
import { tryLinks } from './check/try-links.ts';
import { EXIT_CODES } from './explain/gate.ts';
import { printJson } from './explain/output.ts';
import { CHECK_SETTINGS } from './settings/check-settings.ts';
import { PROXY_SETTINGS } from './settings/proxy-settings.ts';
import { readProxySettings } from './settings/read-proxy-settings.ts';
import { type Flags, readSettings } from './settings/table.ts';
import { plain } from './terminal.ts';

export async function runCheck(flags: Flags): Promise<void> {
  // `proxy` only warns of a value that it cannot read, so that traffic flows. Here it is a usage error.
  const { json, apiKey } = readSettings({ ...PROXY_SETTINGS, ...CHECK_SETTINGS }, flags, process.env);
  const setup = readProxySettings(flags, process.env);
  const own = await tryLinks(setup, apiKey);
  const findings = inLinkOrder([...own, ...(await askRunningProxy(setup.settings, own))]);
  const ok = findings.every(({ state }) => state !== 'broken');
  if (json) printJson({ ok, findings });
  else console.log([...findings.flatMap(linesOf), '', `Links: ${linkCountWords(findings)}.`].map(plain).join('\n'));
  if (!ok) process.exitCode = EXIT_CODES.failed;
}

function linesOf({ link, replica, state, found, impact, remedy }: Finding): string[] {
  return [
    `${(state === 'broken' ? 'BROKEN' : state).padEnd(8)}${LINKS[link]}${replica ? ` (${replica})` : ''}: ${found}`,
    ...Object.entries({ impact, remedy }).flatMap(([name, text]) => (text ? `          ${name}: ${text}` : [])),
  ];
}
