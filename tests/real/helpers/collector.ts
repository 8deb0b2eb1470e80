import { type Child, startChild } from './child.ts';
import { inRepository, installed } from './paths.ts';
import { freePort } from './ports.ts';

export interface Collector extends Child {
  otlpUrl: string;
}

/** Runs the configuration that users get. */
export async function startCollector(jaegerOtlpUrl: string): Promise<Collector> {
  const [http, health] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
  const child = startChild(
    installed('otelcol'),
    // Its own metrics would take the fixed port 8888.
    ['--config', inRepository('otel-collector-config.yaml'), '--set', 'service.telemetry.metrics.level=none'],
    {
      COLLECTOR_HTTP_ADDRESS: http,
      COLLECTOR_GRPC_ADDRESS: '127.0.0.1:0',
      COLLECTOR_HEALTH_ADDRESS: health,
      JAEGER_OTLP_URL: jaegerOtlpUrl,
    },
  );
  await child.waitForUrl(`http://${health}`);
  return { ...child, otlpUrl: `http://${http}` };
}
