import { DiagLogLevel, diag } from '@opentelemetry/api';
import { envDetector } from '@opentelemetry/resources';
import type { SpanExporter } from '@opentelemetry/sdk-trace-base';
import type { Log } from '../../log.ts';
import type { MetricExporter } from './metric-exporter.ts';
import type { OtlpTarget } from './sender.ts';
import { openSpanExporter } from './span-exporter.ts';

/** We have parsed the URL ourselves, and it may hold a secret. A CA with no client certificate is no fault. */
const IRRELEVANT_WARNINGS = /export URL|must both be provided/;

/** Never rejects. What cannot work is logged, and the spans that it costs are counted as lost. */
export async function openOtlp(
  targets: { traces?: OtlpTarget; metrics?: OtlpTarget },
  version: string,
  log: Log,
): Promise<{ spans?: SpanExporter; metrics?: MetricExporter }> {
  // The SDK tells only `diag` of a variable that it cannot use.
  const warnings = new Set<string>();
  const warn = (message: string): void => void (IRRELEVANT_WARNINGS.test(message) || warnings.add(message));
  diag.setLogger({ error: warn, warn, info: warn, debug: warn, verbose: warn }, DiagLogLevel.WARN);
  // Not so here, where one bad pair makes it drop them all.
  const [firstKey = ''] = (process.env.OTEL_RESOURCE_ATTRIBUTES ?? '').split('=').map((text) => text.trim());
  if (firstKey && !(firstKey in (envDetector.detect().attributes ?? {})))
    warn('OTEL_RESOURCE_ATTRIBUTES is ignored. Write key=value,key=value, with any other = , or % percent-encoded.');

  const spans =
    targets.traces &&
    (await openSpanExporter(targets.traces).catch((error: Error) => {
      warn(`No spans are exported: ${error.message}.`);
      return brokenExporter(error.message);
    }));
  const metrics =
    targets.metrics &&
    (await (
      await import('./metric-exporter.ts')
    )
      .openMetricExporter(targets.metrics, version)
      .catch((error: Error) => void warn(`No metrics are exported: ${error.message}.`)));
  diag.disable();
  for (const warning of warnings) log(`WARNING: ${warning}`, 'warn');
  return { spans, metrics };
}

/** Stands for an exporter that could not be opened, so that its losses are counted like any others. */
function brokenExporter(reason: string): SpanExporter {
  return {
    export() {
      throw new Error(reason);
    },
    shutdown: async () => {},
  };
}
