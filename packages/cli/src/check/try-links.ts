import { EventEmitter, once } from 'node:events';
import { type Finding, targetRulesOf } from '@tokenwait/core';
import { Replicas } from '@tokenwait/pipeline';
import { Findings, sendTestSpan } from '@tokenwait/proxy/worker';
import { Guard, now } from '@tokenwait/wire';
import manifest from '../../../../package.json' with { type: 'json' };
import { targetsOf } from '../settings/proxy-settings.ts';
import type { ProxySetup } from '../settings/read-proxy-settings.ts';
import { replicasOf } from '../settings/replicas.ts';
import { tryRecordFile } from './record.ts';
import { adminUrlOf } from './running-proxy.ts';
import { sendTestRequest } from './test-request.ts';

/** Long enough for a queue that moves, and short enough to wait for. */
const MAX_REQUEST_MS = 30_000;

/** Tries each link once, with the proxy's own scrapers and exporter. It opens no port, so a proxy can run meanwhile. */
export async function tryLinks(
  { settings, otlp, warnings }: ProxySetup,
  apiKey: string | undefined,
): Promise<Finding[]> {
  const headers = apiKey === undefined ? undefined : { authorization: `Bearer ${apiKey}` };
  const upstreams = replicasOf(settings).map((upstream) => ({ ...upstream, headers }));
  const record = settings.record === undefined ? undefined : tryRecordFile(settings.record);
  const findings = new Findings({
    log() {},
    injectUsage: settings.injectUsage,
    targets: targetRulesOf(targetsOf(settings)),
    otlp,
    record,
    warnings,
  });
  findings.adminUrl = adminUrlOf(settings);

  // Scrapes run on timers that do not keep a process alive.
  const keepAlive = setInterval(() => {}, MAX_REQUEST_MS);
  const statuses = new EventEmitter();
  const firstStatus = async (subject: string): Promise<void> =>
    findings.onStatus(subject, (await once(statuses, subject))[0]);
  const replicas = new Replicas(now, new Guard(console.error), (subject, status) => statuses.emit(subject, status));
  const servers = upstreams.map((upstream) => {
    const replica = replicas.add(upstream);
    findings.addReplica(replica, upstream.gpu !== undefined);
    return { replica, upstream };
  });
  const scraped = upstreams.flatMap(({ name, gpu }) => [`${name} scheduler`, ...(gpu ? [`${name} GPU`] : [])]);
  await Promise.all([findings.probe(), ...scraped.map(firstStatus)]);
  replicas.stop();
  clearInterval(keepAlive);

  const exportTestSpan = async (): Promise<void> => {
    if (!otlp.traces) return;
    const { ok, message, traceId } = await sendTestSpan(otlp.traces, manifest.version);
    findings.onStatus('otlp', { ok, message: ok ? `${message} (trace ${traceId})` : `cannot export: ${message}` });
  };
  const requests = servers
    .filter(({ replica }) => replica.server.identity)
    .map(async ({ replica, upstream }): Promise<Finding> => {
      const timeoutMs = Math.min(settings.headersTimeout, MAX_REQUEST_MS);
      const { reply, ...outcome } = await sendTestRequest(replica, upstream, timeoutMs);
      if (reply) findings.onReply(replica.name, reply);
      return { link: 'request', replica: replica.name, ...outcome };
    });
  const [ofRequests] = await Promise.all([Promise.all(requests), exportTestSpan(), record]);
  return [...findings.list(), ...ofRequests];
}
