// Joins the legs of disaggregated prefill as `explain` does, and prints each request's attributes for `rig rescore --spans`.
// Usage: node joined.mjs FOLDER/*.{prefill,decode}.otlp    (or *.inputs, to replay the recorded events first)
import { readFileSync } from 'node:fs';
import { Rolldown } from 'tsdown';

// Node 20 cannot run TypeScript, so the source is bundled first, where it can still find the installed packages.
const bundle = new URL(`../../node_modules/.cache/joined.mjs`, import.meta.url);
await Rolldown.build({
  input: new URL('../kit/legs.ts', import.meta.url).pathname,
  platform: 'node',
  external: /^@opentelemetry\/|^undici$/,
  output: { file: bundle.pathname, codeSplitting: false },
});
const { readSource, rowsOfRecordings } = await import(bundle.href);

const paths = process.argv.slice(2);
const rows = paths.every((path) => path.endsWith('.inputs'))
  ? await rowsOfRecordings(paths.map((path) => readFileSync(path, 'utf8')))
  : (await readSource(paths)).rows;
for (const row of rows) {
  const named = (prefix, parts) =>
    Object.entries(parts).map(([name, seconds]) => [`tokenwait.${prefix}.${name}`, seconds]);
  const attributes = {
    'tokenwait.ttft': row.ttft,
    'tokenwait.ttft_lower_bound': row.ttftLowerBound,
    'tokenwait.cause': row.cause,
    'tokenwait.cause_confidence': row.confidence,
    'tokenwait.evidence': row.evidence,
    'tokenwait.blocker.trace_id': row.blocker?.traceId,
    'tokenwait.prefix_cache.miss_reason': row.missReason,
    'tokenwait.decode.cause': row.decode?.cause,
    'tokenwait.decode.blocker.trace_id': row.decode?.blocker?.traceId,
    ...Object.fromEntries([...named('wait', row.wait), ...named('phase', row.phases)]),
  };
  console.log(JSON.stringify({ trace_id: row.traceId, attributes }));
}
