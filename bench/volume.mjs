// The OTLP bytes for each request of a recorded run, with each value of --phase-spans. See "Volume" in docs/proxy.md.
// Usage: node bench/volume.mjs FOLDER/*.inputs
import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { ProtobufTraceSerializer } from '@opentelemetry/otlp-transformer';
import { Rolldown } from 'tsdown';

// Node 20 cannot run TypeScript, so the source is bundled first, where it can still find the installed packages.
const bundle = new URL('../node_modules/.cache/volume.mjs', import.meta.url);
await Rolldown.build({
  input: new URL('../tests/kit/replay.ts', import.meta.url).pathname,
  platform: 'node',
  external: /^@opentelemetry\/|^undici$/,
  output: { file: bundle.pathname },
});
const { replay } = await import(bundle.href);

const isRequest = (span) => 'tokenwait.outcome' in span.attributes;

/** As the export queue makes them at 100 requests a second: 64 spans, or what has come in 200 ms. */
function batchesOf(spans) {
  const batches = [[]];
  for (const span of spans) {
    const batch = batches.at(-1);
    if (isRequest(span) && (batch.length >= 64 || batch.filter(isRequest).length >= 20)) batches.push([span]);
    else batch.push(span);
  }
  return batches;
}

for (const path of process.argv.slice(2)) {
  for (const phaseSpans of ['all', 'notable']) {
    const spans = await replay(readFileSync(path, 'utf8'), '0.1.0', { phaseSpans });
    const requests = spans.filter(isRequest);
    const bodies = batchesOf(spans).map((batch) => ProtobufTraceSerializer.serializeRequest(batch));
    const bytesEach = (parts) => Math.round(parts.reduce((sum, { length }) => sum + length, 0) / requests.length);
    const slow = requests.filter(({ attributes }) => attributes['tokenwait.slow']).length;
    console.log(
      `${path}, ${phaseSpans}: ${requests.length} requests, ${slow} slow. For each, ${(spans.length / requests.length).toFixed(1)} spans,`,
      `${bytesEach(bodies)} bytes, ${bytesEach(bodies.map((body) => gzipSync(body)))} with gzip`,
    );
  }
}
