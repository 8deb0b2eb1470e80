import { DEFAULTS, type TrackerSettings } from '@tokenwait/core';
import { isPlainPath } from '@tokenwait/proxy';
import { parseGpuSelector } from '@tokenwait/signals';
import { OTLP_SETTINGS } from './otlp-settings.ts';
import type { Table, Values } from './table.ts';
import { targetRule } from './target-rule.ts';
import * as value from './values.ts';

const LIST = /[\s,]+/;

function headerName(text: string, example: string): string {
  const name = text.toLowerCase().replace(/:$/, '');
  if (/^[\w.-]{1,256}$/.test(name)) return name;
  throw new Error(`is not a header's name. Try ${example}.`);
}

function traceIdHeader(text: string): string {
  const name = headerName(text, 'x-trace-id');
  if (!/^(content-|transfer-encoding$|connection$|keep-alive$|trailer$|upgrade$|location$|cache-control$)/.test(name))
    return name;
  throw new Error('has a meaning in HTTP, so replacing it would break replies. Try x-trace-id.');
}

function tenantHeader(text: string): string {
  const name = headerName(text, 'x-tenant');
  if (/authorization|cookie|api-?_?key|token|secret/.test(name)) {
    throw new Error('holds a credential, which must not reach a span. Choose a header that holds a name.');
  }
  return name;
}

function routePrefix(text: string): string {
  const path = text.replace(/^\/?/, '/').replace(/\/\*{0,2}$/, '');
  if (isPlainPath(`${path}/`)) return path;
  throw new Error('is not the start of a path. Try /v1, with no host, query, wildcard, dots or percent-encoding.');
}

function hostName(text: string): string {
  const { hostname, pathname } = value.httpUrl(text, 'tokenwait.example.com');
  if (pathname === '/' && !hostname.includes('*')) return hostname.replace(/\.$/, '');
  throw new Error('is not a host name. Try tokenwait.example.com, with no wildcard or path.');
}

function recordFiles(text: string): number {
  if (/^\d{1,6}$/.test(text) && Number(text) >= 2) return Number(text);
  throw new Error('is not a whole number from 2 to 999999.');
}

function sampleRate(text: string): number {
  const rate = text.endsWith('%') ? Number(text.slice(0, -1)) / 100 : Number(text);
  if (rate > 0 && rate <= 1) return rate;
  throw new Error('is not a share above 0 and up to 1. Try 0.1 or 10%.');
}

function traceUrl(text: string): string {
  const url = value.httpUrl(text, 'http://localhost:16686').href.replace(/(\{|%7B)trace_?id(\}|%7D)/gi, '{traceId}');
  return url.includes('{traceId}') ? url : `${url.replace(/(\/(search|trace))?\/*$/, '')}/trace/{traceId}`;
}

/** The one declaration of each setting. Flags, environment variables, `--help` and docs/settings.md come from it. */
export const PROXY_SETTINGS = {
  upstream: {
    takes: 'URL',
    parse: value.upstreamUrl,
    separator: LIST,
    doc: 'The vLLM server, or `unix:PATH` for its `--uds`. Required. Up to 32 are taken in turn.',
  },
  replica: {
    takes: 'NAME',
    parse: value.name,
    separator: /,/,
    doc: "A name for each upstream, in order. By default its host and port, with this machine's name for loopback.",
  },
  upstreamCa: { takes: 'FILE', parse: value.path, doc: 'PEM certificates to trust for HTTPS upstreams.' },
  upstreamCert: { takes: 'FILE', parse: value.path, doc: "A PEM client certificate, for vLLM's `--ssl-cert-reqs`." },
  upstreamKey: { takes: 'FILE', parse: value.path, doc: 'Its private key, unless that is in the same file.' },
  gpuMetrics: {
    takes: 'SOURCE',
    parse: value.gpuSource,
    separator: LIST,
    doc: "For each upstream, in order: the URL of dcgm-exporter or AMD's exporter, `nvidia-smi` or `none`.",
  },
  gpus: {
    takes: 'SELECTOR',
    parse: parseGpuSelector,
    separator: /;/,
    doc: 'For each upstream, in order: its GPUs, as in `0,1` or `pod=vllm-0`. In an environment variable, put `;` between upstreams.',
  },
  host: { takes: 'ADDRESS', parse: value.host, default: '127.0.0.1', doc: 'Where clients connect.' },
  port: { takes: 'PORT', parse: value.port, default: '8080', doc: 'The port for clients.' },
  allowRoute: {
    takes: 'PREFIX',
    parse: routePrefix,
    separator: LIST,
    doc: 'Forward only the paths under these, as in `/v1`. Others get 403. By default, all are forwarded.',
  },
  adminHost: { takes: 'ADDRESS', parse: value.host, default: '127.0.0.1', doc: 'Where the admin port listens.' },
  adminPort: {
    takes: 'PORT',
    parse: value.port,
    default: '8081',
    doc: "For the page, `explain`, metrics, health and vLLM's own spans.",
  },
  adminAllowHost: {
    takes: 'NAME',
    parse: hostName,
    separator: LIST,
    doc: 'Names by which the admin port may be reached, besides `localhost` and IP addresses. Others get 421.',
  },
  adminToken: {
    takes: 'TOKEN',
    // Any text will do, and a parser's error would show it.
    parse: (text: string) => text,
    doc: "Required on the admin port, but for its probes. Set it as an environment variable: other users can see a program's flags.",
  },
  ...OTLP_SETTINGS,
  logFormat: {
    takes: 'FORMAT',
    parse: value.oneOf('text', 'json'),
    default: 'text',
    doc: '`text`, or `json` for one object on each line, with `time`, `level` and `msg`.',
  },
  record: { takes: 'FILE', parse: value.path, doc: 'Append spans to this file, as OTLP JSON lines.' },
  maxRecordSize: {
    takes: 'SIZE',
    parse: value.byteSize,
    default: '256MiB',
    doc: 'At this size the record file is renamed to a numbered part, and begun anew.',
  },
  maxRecordFiles: {
    takes: 'COUNT',
    parse: recordFiles,
    default: '20',
    doc: 'The record file and its parts. Past this many, the oldest part is deleted.',
  },
  sampleRate: {
    takes: 'SHARE',
    parse: sampleRate,
    default: '1',
    doc: 'Export this share of ordinary requests. Slow, failed and abandoned ones, and their blockers, are all kept.',
  },
  ttftTarget: {
    takes: '[SELECTOR=]DURATION',
    parse: targetRule((text) => value.milliseconds(text) / 1000),
    separator: /,/,
    default: `${DEFAULTS.ttftTarget * 1000}ms`,
    doc: 'A request over this is slow. Repeat it by model, tenant or prompt tokens: `big-model=2s`, `tenant:batch=60s`, `"tenant:chat+prompt>8k=3s"`.',
  },
  decodeTarget: {
    takes: '[SELECTOR=]RATE',
    parse: targetRule(value.positiveNumber),
    // `2,5` may have a decimal comma, so it is refused, and not read as two targets.
    separator: /,(?!\d+(?:,|$))/,
    default: String(DEFAULTS.decodeTarget),
    doc: 'Decoding at fewer tokens a second is slow. It takes the same selectors, as in `tenant:batch=2`.',
  },
  stuckAfter: {
    takes: 'DURATION',
    parse: value.milliseconds,
    default: `${DEFAULTS.stuckAfter}s`,
    doc: 'An engine that has work and makes no step for this long is reported as stuck.',
  },
  tenantHeader: {
    takes: 'NAME',
    parse: tenantHeader,
    doc: 'A request header that names the tenant or application. Its value goes on the span.',
  },
  isolateTenants: {
    parse: value.onOff,
    default: 'false',
    fallback: 'true',
    doc: 'Name no blocker or holder that belongs to another tenant.',
  },
  fingerprints: {
    parse: value.onOff,
    default: 'true',
    doc: "Put keyed hashes of each prompt's prefixes on its span, by which `explain` finds prefixes that another replica had served.",
  },
  fleetKey: {
    takes: 'SECRET',
    parse: (text: string) => text,
    doc: 'The key of those hashes: long, random, and the same for all sidecars. By default each process makes its own. Set it as an environment variable.',
  },
  traceIdHeader: {
    takes: 'NAME',
    parse: traceIdHeader,
    doc: 'Return the trace id of each inference request in this response header, as in `x-trace-id`.',
  },
  traceUrl: {
    takes: 'URL',
    parse: traceUrl,
    doc: "For the page's links: Jaeger's address, or any URL with `{traceId}` in it.",
  },
  injectUsage: {
    parse: value.onOff,
    default: 'true',
    doc: 'Ask vLLM for the usage event of every stream, and hide it from clients that did not ask.',
  },
  pickRank: {
    parse: value.onOff,
    default: 'false',
    doc: 'With data parallelism, send each request to the rank with the fewest open, so that its rank is certain.',
  },
  fastPath: {
    parse: value.onOff,
    default: 'true',
    doc: "Pass a stream's whole chunks on without the HTTP client's parser, which saves CPU. A check at start-up can turn it off.",
  },
  scrapeInterval: {
    takes: 'DURATION',
    parse: value.milliseconds,
    default: '250ms',
    doc: "Between reads of vLLM's `/metrics`. It grows while they are slow.",
  },
  uploadTimeout: {
    takes: 'DURATION',
    parse: value.milliseconds,
    default: '10m',
    doc: "For a client's whole request to arrive. Its headers get 60 s at most.",
  },
  connectTimeout: { takes: 'DURATION', parse: value.milliseconds, default: '10s', doc: 'For a connection upstream.' },
  headersTimeout: {
    takes: 'DURATION',
    parse: value.milliseconds,
    default: '1h',
    doc: 'For response headers. Without a stream, they come only after the whole generation.',
  },
  idleTimeout: {
    takes: 'DURATION',
    parse: value.milliseconds,
    default: '30m',
    doc: 'For a reply that stands still. A queued stream is silent until its first token.',
  },
  drainTimeout: {
    takes: 'DURATION',
    parse: value.milliseconds,
    default: '10m',
    doc: 'For open requests to finish after SIGTERM. The process ends at most 15 s later.',
  },
  maxBodySize: { takes: 'SIZE', parse: value.byteSize, default: '64MiB', doc: 'Of one request. Larger ones get 413.' },
  maxHeldBodies: {
    takes: 'SIZE',
    parse: value.byteSize,
    default: '1GiB',
    doc: 'Of all inference requests that await response headers. Further ones get 503.',
  },
} satisfies Table;

export type ProxySettings = Values<typeof PROXY_SETTINGS>;

export function targetsOf(settings: Pick<ProxySettings, 'ttftTarget' | 'decodeTarget'>): TrackerSettings {
  return { ttftTargetRules: settings.ttftTarget, decodeTargetRules: settings.decodeTarget };
}
