import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { createSecureContext } from 'node:tls';
import type { ReplicaOptions } from '@tokenwait/pipeline';
import type { Transport } from '@tokenwait/signals';
import { fileProblem } from '../file-problem.ts';
import type { ProxySettings } from './proxy-settings.ts';
import { UsageError } from './table.ts';

/** The prefix index keeps one bit for each. */
const MAX_UPSTREAMS = 32;

const LOOPBACK = /^(localhost|127\.0\.0\.1|0\.0\.0\.0|::1?)$/;

const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, '');
const isLoopback = (url: URL): boolean => LOOPBACK.test(hostOf(url));

/** Whether `url` leads to a listener of ours. One on the pod's address can share a port with vLLM on loopback. */
export function leadsTo(url: URL, host: string, port: number): boolean {
  if (Number(url.port || (url.protocol === 'https:' ? 443 : 80)) !== port) return false;
  return hostOf(url) === host.toLowerCase() || (isLoopback(url) && LOOPBACK.test(host));
}

/** Pairs each upstream with the settings that are given once for each. */
export function replicasOf(settings: ProxySettings): (ReplicaOptions & { name: string; url: URL })[] {
  const problems = problemsOf(settings);
  if (problems.length > 0) throw new UsageError(...problems);
  const tls = tlsOf(settings);
  const replicas = settings.upstream.map((given, index) => {
    const socketPath = given.protocol === 'unix:' ? decodeURIComponent(given.pathname) : undefined;
    const url = socketPath ? new URL('http://localhost') : given;
    const source = settings.gpuMetrics[index] ?? 'none';
    // Every sidecar's upstream is localhost, which would give a whole fleet one name.
    const host = isLoopback(url) ? url.host.replace(url.hostname, hostname()) : url.host;
    return {
      name: settings.replica[index] ?? host + (socketPath ?? url.pathname.replace(/\/$/, '')),
      url,
      socketPath,
      ...tls,
      scrapeIntervalMs: settings.scrapeInterval,
      gpu: source === 'none' ? undefined : { source, select: settings.gpus[index] },
    };
  });
  if (new Set(replicas.map(({ name }) => name)).size < replicas.length) {
    throw new UsageError('Two upstreams have the same name. Give each --upstream once, and each its own --replica.');
  }
  return replicas;
}

function problemsOf(settings: ProxySettings): string[] {
  const { length } = settings.upstream;
  if (length === 0) return ['--upstream is missing. Try --upstream http://localhost:8000, or run "tokenwait demo".'];
  const problems =
    length > MAX_UPSTREAMS ? [`--upstream: at most ${MAX_UPSTREAMS}. Run a proxy beside each replica.`] : [];
  const { host, port, adminHost, adminPort } = settings;
  if (port !== 0 && port === adminPort && host === adminHost) {
    problems.push(`--port and --admin-port are both ${port}. Give one of them another.`);
  }
  if (settings.upstream.some((url) => leadsTo(url, host, port))) {
    problems.push(`--upstream: port ${port} is the proxy's own. Give the proxy another with --port.`);
  }
  return problems;
}

function tlsOf({ upstreamCa, upstreamCert, upstreamKey }: ProxySettings): Transport {
  const ca = upstreamCa === undefined ? undefined : readPem('--upstream-ca', upstreamCa, 'certificate');
  if (upstreamCert === undefined) {
    if (upstreamKey !== undefined) throw new UsageError('--upstream-key needs its certificate, in --upstream-cert.');
    return { ca };
  }
  const cert = readPem('--upstream-cert', upstreamCert, 'certificate');
  const key = readPem('--upstream-key', upstreamKey ?? upstreamCert, 'private key');
  try {
    createSecureContext({ cert, key });
  } catch {
    throw new UsageError('--upstream-key is not the key of --upstream-cert, or is damaged, or has a passphrase.');
  }
  return { ca, cert, key };
}

function readPem(flag: string, path: string, holds: 'certificate' | 'private key'): string {
  let pem: string;
  try {
    pem = readFileSync(path, 'utf8');
  } catch (error) {
    throw new UsageError(`${flag}: ${fileProblem(path, error)}`);
  }
  if (!pem.includes(`${holds.toUpperCase()}-----`)) throw new UsageError(`${flag}: ${path} holds no PEM ${holds}.`);
  return pem.replace(/^\uFEFF/, '');
}
