import { type Report, waitEndOf } from '@tokenwait/core';
import { FAULTS, playTraffic, startEngine } from '@tokenwait/sim';
import { launchProxy } from './proxy-command.ts';
import { PROXY_SETTINGS } from './settings/proxy-settings.ts';
import type { Flags } from './settings/table.ts';
import { formatSeconds, lineWriter } from './terminal.ts';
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
  const reports: Report[] = [];
  let onReport = (): void => {};
  const proxy = await launchProxy(
    {
      ...flags,
      upstream: engine.url,
      gpuMetrics: engine.gpuMetricsUrl,
      replica: 'simulated',
      port: '0',
      adminPort: '0',
    },
    // The demo takes the standard variables, but not those that set up a real proxy.
    Object.fromEntries(Object.entries(process.env).filter(([name]) => /^(OTEL_|TOKENWAIT_(OTLP_|RECORD))/.test(name))),
    {
      log: (line) => void (/^(otlp|record):/.test(line) && print(line)),
      onReport(report) {
        reports.push(report);
        onReport();
      },
    },
  );
  print('The engine and its GPU are simulated. The proxy and its measurements are real.');
  for (const fault of FAULTS) {
    const first = reports.length;
    print('');
    print(`── ${fault.description}`);
    await playTraffic({ url: proxy.url, fault: fault.name, setSlowdown: engine.setSlowdown });
    while (reports.length < proxy.status().requestsStarted) await new Promise<void>((resolve) => (onReport = resolve));
    for (const line of describeAct(reports.slice(first))) print(line);
  }
  await proxy.close();
  await engine.close();
  print('');
  print('In front of your own vLLM: tokenwait proxy --upstream localhost:8000');
}

function describeAct(reports: Report[]): string[] {
  const waitOf = ({ record }: Report): number => (waitEndOf(record) ?? record.endedAt) - record.startedAt;
  const [slowest] = reports.toSorted((a, b) => waitOf(b) - waitOf(a));
  if (!slowest) return [];
  const bars = slowest.phases.map(({ name, from, to, state: { scheduler } }) => ({
    name,
    seconds: to - from,
    note:
      scheduler && to - from > 0.01
        ? `running ${scheduler.running}, waiting ${scheduler.waiting}, KV ${Math.round((scheduler.kvCacheUsage ?? 0) * 100)}%`
        : undefined,
  }));
  const slow = reports.filter((report) => report.slow).length;
  return [
    `${slow} of ${reports.length} requests were slow. This one, of ${slowest.record.inputTokens} tokens, had a TTFT of ${formatSeconds(waitOf(slowest))}:`,
    ...waterfall(bars),
  ];
}
