import { formatSeconds, type RequestRow } from '@tokenwait/core';
import { FAULTS, playTraffic, startEngine } from '@tokenwait/sim';
import { launchProxy } from './proxy-command.ts';
import { PROXY_SETTINGS } from './settings/proxy-settings.ts';
import type { Flags } from './settings/table.ts';
import { lineWriter } from './terminal.ts';
import { waterfall } from './waterfall.ts';

const { otlpEndpoint, otlpProtocol, record } = PROXY_SETTINGS;
export const DEMO_SETTINGS = {
  otlpEndpoint: { ...otlpEndpoint, doc: 'Also send the spans to this OTLP/HTTP receiver.' },
  otlpProtocol,
  record,
};

/** Plays each fault through the real proxy to a simulated engine, and draws the request that waited longest. */
export async function runDemo(flags: Flags): Promise<void> {
  const print = lineWriter(process.stdout);
  const engine = await startEngine();
  const rows: RequestRow[] = [];
  let onRow = (): void => {};
  const proxy = await launchProxy(
    {
      ...flags,
      upstream: engine.url,
      gpuMetrics: engine.gpuMetricsUrl,
      replica: 'simulated',
      tenantHeader: 'x-tenant',
      port: '0',
      adminPort: '0',
    },
    // The demo takes the standard variables, but not those that set up a real proxy.
    Object.fromEntries(Object.entries(process.env).filter(([name]) => /^(OTEL_|TOKENWAIT_(OTLP_|RECORD))/.test(name))),
    {
      log: (line) => void (/^(otlp|record):/.test(line) && print(line)),
      onRequest(row) {
        rows.push(row);
        onRow();
      },
    },
  );
  print('The engine and its GPU are simulated. The proxy and its measurements are real.');
  for (const fault of FAULTS) {
    const first = rows.length;
    print('');
    print(`── ${fault.description}`);
    await playTraffic({ url: proxy.url, fault: fault.name, setSlowdown: engine.setSlowdown });
    while (rows.length < proxy.status().requestsStarted) await new Promise<void>((resolve) => (onRow = resolve));
    for (const line of describeAct(rows.slice(first))) print(line);
  }
  await proxy.close();
  await engine.close();
  print('');
  print('In front of your own vLLM: tokenwait proxy --upstream localhost:8000');
}

function describeAct(rows: RequestRow[]): string[] {
  const slow = rows.filter((row) => row.slow);
  // A victim shows more than the request that held it up.
  const victims = slow.filter((row) => row.cause === 'blocked_by_prefill' && row.blocker);
  const [shown] = (victims.length > slow.length / 2 ? victims : rows).toSorted((a, b) => (b.ttft ?? 0) - (a.ttft ?? 0));
  if (!shown) return [];
  const blocker = shown.blocker && `  blocker    trace ${shown.blocker.traceId}, from ${shown.blocker.tenant}`;
  return [
    `${slow.length} of ${rows.length} requests were slow. This one, of ${shown.inputTokens} tokens, had a TTFT of ${formatSeconds(shown.ttft ?? 0)}:`,
    ...waterfall(Object.entries(shown.phases).map(([name, seconds]) => ({ name, seconds }))),
    ...(shown.slow
      ? [
          `  cause      ${shown.cause}`,
          `  evidence   ${shown.evidence}`,
          blocker ?? [],
          `  remedy     ${shown.remedy}`,
        ].flat()
      : []),
  ];
}
