// Compares the waste that `explain` finds with the rig's truth, for each run of `score.sh FOLDER --deployment sidecars`.
// Usage: node fleet-vs-truth.mjs FOLDER [JAEGER_URL JAEGER_OTLP_URL]
// With an empty Jaeger, the spans go there and are read back.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

const [folder, jaeger, otlp] = process.argv.slice(2);
const command = new URL('../../dist/tokenwait.js', import.meta.url).pathname;
const linesOf = (name) => readFileSync(join(folder, name), 'utf8').trim().split('\n');
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const explain = (...args) => JSON.parse(execFileSync(process.execPath, [command, 'explain', ...args, '--json']));
const steps = ['engine-0.jsonl', 'engine-1.jsonl']
  .flatMap(linesOf)
  .map((line) => JSON.parse(line))
  .filter(({ event }) => event === 'step');

async function explainFromJaeger(files, { fromMs, toMs }) {
  for (const body of files.flatMap(linesOf))
    await fetch(`${otlp}/v1/traces`, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
  return explain(
    jaeger,
    '--since',
    new Date(fromMs - 1000).toISOString(),
    '--until',
    new Date(toMs + 1000).toISOString(),
  );
}

const table = {};
for (const run of readdirSync(folder).flatMap((name) => /^(.*)\.0\.otlp$/.exec(name)?.[1] ?? [])) {
  const files = [`${run}.0.otlp`, `${run}.1.otlp`];
  const fromFiles = explain(...files.map((name) => join(folder, name)));
  const { waste, slowReplicas } = jaeger ? await explainFromJaeger(files, fromFiles) : fromFiles;
  const truth = { recomputed: 0, preempted: 0, abandoned: 0 };
  for (const { trace_id, usage, reusable_tokens, gave_up } of linesOf(`${run}.jsonl`).map((line) => JSON.parse(line))) {
    const isOwn = (id) => id.includes(trace_id);
    const sampled = steps.filter((step) => step.sampled.some(isOwn));
    const resumed = steps.filter((step) => step.start > sampled[0]?.start).flatMap((step) => step.prefills);
    truth.preempted += sum(resumed, ({ id, tokens }) => (isOwn(id) ? tokens : 0));
    if (gave_up) truth.abandoned += sampled.length;
    else truth.recomputed += Math.max(0, reusable_tokens - usage.prompt_tokens_details.cached_tokens);
  }
  table[run] = {
    computed: waste.computedTokens,
    recomputed: `${sum(Object.values(waste.recomputedTokens), Number)} of ${truth.recomputed}`,
    other_replica: waste.recomputedTokens.other_replica,
    preempted: `${waste.preemptedTokens} of ${truth.preempted}`,
    abandoned: `${waste.abandonedTokens} of ${truth.abandoned}`,
    slow: slowReplicas.map(({ prefill, decode }) => `${prefill?.toFixed(1)}, ${decode?.toFixed(1)}`).join('; '),
  };
}
console.table(table);
