import { GROUPINGS, type Grouping, parseSettings } from '@tokenwait/core';
import { limit } from './limit.ts';
import { moment } from './moment.ts';
import { PROXY_SETTINGS } from './proxy-settings.ts';
import type { Table, Values } from './table.ts';
import * as value from './values.ts';

function grouping(text: string): Grouping {
  const found = GROUPINGS.find((name) => name === text.toLowerCase().replace(/[_ ]/, '-').replace(/s$/, ''));
  if (found) return found;
  throw new Error('is not model, replica or tenant, nor rank or prompt-length.');
}

/** `explain` is often run in the proxy's container, where TOKENWAIT_REPLICA names that replica and must not filter. */
const FILTER = { takes: 'NAME', parse: value.name, separator: /,/, flagOnly: true } as const;

const READING = {
  since: {
    takes: 'TIME',
    parse: moment,
    doc: 'Only requests from then on: `30m` ago, `14:05` or `2026-12-24T14:05Z`. For Jaeger and Tempo, an hour by default.',
  },
  until: { takes: 'TIME', parse: moment, doc: 'Only requests before then.' },
  header: {
    takes: 'NAME: VALUE',
    // It is checked later, because a parser's error would show the value.
    parse: (text: string) => text,
    separator: /\n/,
    doc: 'Sent to a source that is a URL. Repeat it, or in an environment variable put each on a line.',
  },
  service: {
    takes: 'NAME',
    parse: value.name,
    separator: /,/,
    doc: "The services to read from Jaeger or Tempo. By default, all that have our spans or vLLM's.",
  },
  tenant: { ...FILTER, doc: 'Only the requests of these tenants.' },
  model: { ...FILTER, doc: 'Only the requests for these models.' },
  replica: { ...FILTER, doc: 'Only the requests on these replicas.' },
  ttftTarget: {
    ...PROXY_SETTINGS.ttftTarget,
    default: undefined,
    doc: "Judge against this target, written as for `proxy`. Without it, our spans keep their verdicts, and other sources get the proxy's default.",
  },
  decodeTarget: { ...PROXY_SETTINGS.decodeTarget, default: undefined, doc: 'Likewise, in tokens a second.' },
  limit: {
    takes: 'MEASURE=BOUND',
    parse: limit,
    separator: /,/,
    doc: 'Exit with 1 past this: `ttft.p95=2s`, `itl.p50=40ms`, `e2e.max=1m`, `errors=1%`, `goodput=95%`. In `diff`, a sign makes it relative: `ttft.p99=+10%`.',
  },
  json: { parse: value.onOff, default: 'false', doc: 'Print JSON.' },
  html: { takes: 'FILE', parse: value.path, doc: 'Also write a report that opens in a browser, as one file.' },
  traceUrl: {
    ...PROXY_SETTINGS.traceUrl,
    doc: "For the report's links: Jaeger's address, or any URL with `{traceId}` in it.",
  },
} satisfies Table;

export const EXPLAIN_SETTINGS = {
  ...READING,
  cause: {
    ...FILTER,
    parse: (text: string) => value.name(text).toLowerCase().replace(/[- ]/g, '_'),
    doc: 'Only the requests whose wait or decoding has one of these causes, or that `failed`.',
  },
  by: {
    takes: 'KEY',
    parse: grouping,
    separator: /,/,
    doc: 'Also group by `model`, `replica`, `rank`, `tenant` or `prompt-length`, or by several.',
  },
  trace: {
    takes: 'ID',
    parse: value.name,
    doc: "Draw one request, by its trace id, the client's request id or vLLM's.",
  },
  serve: {
    takes: 'PORT',
    parse: value.port,
    flagOnly: true,
    doc: 'Also serve the report on this port, until Ctrl-C. Loading it again reads the sources again.',
  },
  // In the proxy's container, its environment variable must not open this port to the network as well.
  adminHost: { ...PROXY_SETTINGS.adminHost, flagOnly: true, doc: 'Where `--serve` listens.' },
  adminAllowHost: { ...PROXY_SETTINGS.adminAllowHost, doc: 'For `--serve`, as for the admin port.' },
  adminToken: { ...PROXY_SETTINGS.adminToken, doc: 'Likewise.' },
} satisfies Table;

export const DIFF_SETTINGS = {
  ...READING,
  split: { takes: 'TIME', parse: moment, doc: 'Compare one source before and after this time.' },
  failOnRegression: {
    parse: value.onOff,
    default: 'false',
    doc: 'Exit with 1 on a clear rise in P99 TTFT, failures or ITL, and with 3 where there is too little data to judge.',
  },
} satisfies Table;

const VLLM_SETTING = { takes: 'NAME=VALUE', parse: parseSettings, separator: /;/ } as const;
// One tenant's requests alone would be a lighter load than the engine had, so there is no such filter.
const { tenant: _tenant, limit: _limit, html: _html, traceUrl: _traceUrl, ...SOURCE } = READING;

export const WHATIF_SETTINGS = {
  ...SOURCE,
  set: {
    ...VLLM_SETTING,
    flagOnly: true,
    doc: 'The change: `max-num-seqs`, `max-num-batched-tokens`, `long-prefill-token-threshold`, `kv-cache-tokens`, `replicas`, `routing`, `traffic` or `tenant-concurrency`. Repeat it for several. Without it, the best changes are searched for.',
  },
  current: {
    ...VLLM_SETTING,
    doc: 'A setting as it is now, where the recording does not show it. Repeat it for several.',
  },
} satisfies Table;

export type ReadingSettings = Values<typeof SOURCE> & { tenant?: string[] };
