import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, inject, test } from 'vitest';
import { freePort } from '../kit/ports.ts';
import { scratch } from '../kit/scratch.ts';
import { until } from '../kit/until.ts';
import { startChild } from './helpers/child.ts';
import { installed } from './helpers/paths.ts';
import { startProxy } from './helpers/proxy.ts';
import { MODEL } from './helpers/rig.ts';
import { duringTest } from './helpers/tool.ts';

test("over gRPC, a Collector takes a proxy's spans and metrics, and a second proxy takes the Collector's", async () => {
  const upstream = ['--upstream', inject('rig').url];
  const [spansFile, metricsFile] = ['spans.jsonl', 'metrics.jsonl'].map((name) => join(scratch(), name));
  const receiver = duringTest(await startProxy([...upstream, '--record', spansFile]));
  const endpoint = `127.0.0.1:${await freePort()}`;
  const config = {
    receivers: { otlp: { protocols: { grpc: { endpoint } } } },
    exporters: {
      otlp_grpc: { endpoint: new URL(receiver.adminUrl).host, tls: { insecure: true } },
      file: { path: metricsFile },
    },
    service: {
      telemetry: { metrics: { level: 'none' } },
      pipelines: {
        traces: { receivers: ['otlp'], exporters: ['otlp_grpc'] },
        metrics: { receivers: ['otlp'], exporters: ['file'] },
      },
    },
  };
  const collector = duringTest(startChild(installed('otelcol'), ['--config', `yaml:${JSON.stringify(config)}`]));
  await collector.waitForOutput(/Everything is ready/);
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://${endpoint}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc',
    OTEL_EXPORTER_OTLP_COMPRESSION: 'gzip',
    OTEL_METRICS_EXPORTER: 'otlp',
  };
  const sender = duringTest(await startProxy(upstream, env));
  const body = JSON.stringify({ model: MODEL, prompt: 'Hello', max_tokens: 2, stream: true });
  await (
    await fetch(`${sender.url}/v1/completions`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body,
    })
  ).text();
  await sender.stop();

  expect(sender.output()).not.toMatch(/WARNING|cannot export/);
  await until('the span', async () => readFileSync(spansFile, 'utf8').includes('"tokenwait.outcome"'));
  await until('the metrics', async () =>
    readFileSync(metricsFile, 'utf8').includes('"gen_ai.server.request.duration"'),
  );
});
