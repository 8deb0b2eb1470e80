import { setTimeout as delay } from 'node:timers/promises';
import type { RequestRow } from '@tokenwait/core';
import { ListenError, type RunningProxy } from '@tokenwait/proxy';
import {
  BACKGROUND_TENANT,
  FAULTS,
  type Fault,
  playBackground,
  playTraffic,
  type SimulatedEngine,
  startEngine,
} from '@tokenwait/sim';
import { describeAct, wrap } from './demo/describe-act.ts';
import { computeFix, recoveryWords } from './demo/fix.ts';
import { launchProxy, type Output } from './proxy-command.ts';
import { PROXY_SETTINGS } from './settings/proxy-settings.ts';
import { type Flags, readSettings } from './settings/table.ts';
import * as value from './settings/values.ts';
import { lineWriter } from './terminal.ts';

/** Not the proxy's own default, so that a real one can start beside the demo. */
const ADMIN_PORT = '8089';
/** Calm after each act, which sets the faults apart on the page. */
const LULL_MS = 3000;
/** The fault that gets a fix. The engine keeps it, so later rounds leave this fault out. */
const INCIDENT: Fault = 'full_slots';

const { otlpEndpoint, otlpProtocol, record, traceUrl } = PROXY_SETTINGS;
const once = { parse: value.onOff, doc: 'Stop after one round of faults. The default when output is not a terminal.' };
export const DEMO_SETTINGS = {
  otlpEndpoint: { ...otlpEndpoint, doc: 'Also send the spans to this OTLP receiver.' },
  otlpProtocol,
  record,
  traceUrl,
  adminPort: { takes: 'PORT', parse: value.port, doc: `Of the page. Without it, ${ADMIN_PORT} or else any free one.` },
  once,
};

/** Plays the faults in turn through the real proxy to a simulated engine, and draws a request of each. The first is also fixed. */
export async function runDemo(flags: Flags): Promise<void> {
  const stopsAfterOne = readSettings({ once }, flags, process.env).once ?? !process.stdout.isTTY;
  const width = (): number => process.stdout.columns || Number.POSITIVE_INFINITY;
  const print = lineWriter(process.stdout);
  const say = (...texts: string[]): void => texts.flatMap((text) => wrap(text, width())).forEach(print);

  let [rows, finished, onRow] = [[] as RequestRow[], 0, (): void => {}];
  const engine = await startEngine();
  const proxy = await launchBefore(engine, flags, {
    log: (line) => void (/^(otlp|record|WARNING):/.test(line) && say(line)),
    rows: 'all',
    onRow(row) {
      rows.push(row);
      finished++;
      onRow();
    },
  });
  const stop = new AbortController();
  const { signal } = stop;
  const onStop = (): void => {
    stop.abort();
    onRow();
  };
  process.on('SIGINT', onStop).on('SIGTERM', onStop);
  process.stdout.on('error', onStop);

  /** Returns the act's own requests, without those that go on behind it. */
  const play = async (fault: Fault, title: string): Promise<RequestRow[]> => {
    say('', `── ${title}`);
    const from = rows.length;
    const act = new AbortController();
    const played = playTraffic({ url: proxy.url, fault, setSlowdown: engine.setSlowdown, signal });
    const background = stopsAfterOne ? undefined : playBackground(proxy.url, act.signal);
    await played;
    if (background) await delay(LULL_MS, undefined, { signal }).catch(() => {});
    act.abort();
    await background;
    while (!signal.aborted && finished < proxy.status().requestsStarted) {
      await new Promise<void>((resolve) => (onRow = resolve));
    }
    const own = rows.slice(from).filter((row) => row.tenant !== BACKGROUND_TENANT);
    if (!signal.aborted) describeAct(own, width()).forEach(print);
    return own;
  };

  let isFixed = false;
  const fix = async (incident: RequestRow[]): Promise<void> => {
    const { option, words } = computeFix(rows);
    say('', `── The fix, as whatif computes it from the ${rows.length} requests so far.`, words);
    if (!option) return;
    engine.setFlags(option.set);
    isFixed = true;
    const after = await play(INCIDENT, `The engine now runs with ${option.flags}, and another such job comes.`);
    if (!signal.aborted) say(recoveryWords(incident, after));
  };

  const ending = stopsAfterOne ? 'It stops after one round; --no-once keeps it running.' : 'Ctrl-C ends it.';
  say('The engine and its GPU are simulated. The proxy and its measurements are real.');
  say(`The page is at ${proxy.adminUrl}/`, `The faults take turns. ${ending}`);
  do {
    rows = [];
    for (const { name, description } of FAULTS) {
      if (signal.aborted) break;
      if (name === INCIDENT && isFixed) continue;
      const played = await play(name, description);
      if (name === INCIDENT && !signal.aborted) await fix(played);
    }
    if (!stopsAfterOne && !signal.aborted) say('', `The page is at ${proxy.adminUrl}/`);
  } while (!stopsAfterOne && !signal.aborted);
  await proxy.close();
  await engine.close();
  say('', 'In front of your own vLLM: tokenwait proxy --upstream localhost:8000');
}

async function launchBefore(engine: SimulatedEngine, flags: Flags, output: Output): Promise<RunningProxy> {
  // The demo takes the standard environment variables and its own, but not those that set up a real proxy.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => /^(OTEL_|TOKENWAIT_(OTLP_|RECORD|TRACE_URL|ADMIN_PORT))/.test(name)),
  );
  const own = { upstream: engine.url, gpuMetrics: engine.gpuMetricsUrl, replica: 'simulated', port: '0' };
  const launch = (adminPort?: string): Promise<RunningProxy> =>
    launchProxy({ ...flags, ...own, tenantHeader: 'x-tenant', ...(adminPort && { adminPort }) }, env, output);
  if (flags.adminPort !== undefined || env.TOKENWAIT_ADMIN_PORT?.trim()) return launch();
  return launch(ADMIN_PORT).catch((error: unknown) => {
    if (error instanceof ListenError) return launch('0');
    throw error;
  });
}
