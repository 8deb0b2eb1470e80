import { isIPv6 } from 'node:net';
import { type Finding, LINKS } from '@tokenwait/core';
import { httpGet } from '@tokenwait/signals';
import type { ProxySettings } from '../settings/proxy-settings.ts';

const LIMITS = { timeoutMs: 5000, maxMebibytes: 1 };
const WILDCARDS: Record<string, string> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

/** Where this machine reaches the admin port of a proxy with these settings. */
export function adminUrlOf({ adminHost, adminPort }: ProxySettings): string {
  const host = WILDCARDS[adminHost] ?? adminHost;
  return `http://${isIPv6(host) ? `[${host}]` : host}:${adminPort}`;
}

/** Some things show only in traffic. A proxy that runs with these settings has seen it, and its findings are added. */
export async function askRunningProxy(settings: ProxySettings, own: readonly Finding[]): Promise<Finding[]> {
  if (settings.adminPort === 0) return [];
  const url = adminUrlOf(settings);
  const theirs = await findingsAt(url, settings.adminToken).catch(() => undefined);
  const replicasIn = (findings: readonly Finding[] = []): string =>
    findings
      .flatMap(({ link, replica }) => (link === 'vllm' ? [replica] : []))
      .sort()
      .join();
  if (!theirs || replicasIn(theirs) !== replicasIn(own)) {
    return [
      {
        link: 'proxy',
        state: 'gap',
        found: theirs ? `The proxy at ${url} has other upstreams.` : `No proxy gives its status at ${url}.`,
        remedy: 'Check again while it runs, with its --admin-port, --admin-token and --replica.',
        impact: "Only traffic shows whether vLLM's spans arrive, and whether requests bypass the proxy.",
      },
    ];
  }
  const added = theirs.flatMap((finding): Finding[] => {
    const tried = own.find(({ link, replica }) => link === finding.link && replica === finding.replica);
    if (!tried) return [finding];
    // Our trial is newer, so this may be over. It may also be a fault of that process alone.
    if (finding.state !== 'broken' || tried.state === 'broken') return [];
    return [{ ...finding, state: 'gap', found: `The running proxy last found: ${finding.found}` }];
  });
  return [{ link: 'proxy', state: 'ok', found: `It runs, with its admin port at ${url}.` }, ...added];
}

async function findingsAt(url: string, token: string | undefined): Promise<Finding[]> {
  // Basic, because a token can hold any character.
  const headers = token ? { authorization: `Basic ${Buffer.from(`:${token}`).toString('base64')}` } : undefined;
  const { text } = await httpGet(new URL('/status', url), { subject: 'The admin port', headers, ...LIMITS });
  // A newer proxy may know links that we do not.
  return (JSON.parse(text).findings as Finding[]).filter(({ link }) => Object.hasOwn(LINKS, link));
}
