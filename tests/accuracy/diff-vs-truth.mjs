// Holds the first cause that `tokenwait diff` names against the rig's truth, for `calm` and each faulty scenario:
//   rig/rig score --seeds 1,2,3 --out DIR -- node dist/tokenwait.js proxy --record 'DIR/{scenario}.otlp'
//   node tests/accuracy/diff-vs-truth.mjs DIR
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

const COMMAND = fileURLToPath(new URL('../../dist/tokenwait.js', import.meta.url));
const [folder] = process.argv.slice(2);
const files = folder ? readdirSync(folder) : [];
const runs = new Map();
for (const file of files) {
  const [, run, scenario] = /^((.+)-\d+)\.otlp$/.exec(file) ?? [];
  if (files.includes(`${run}.jsonl`)) runs.set(scenario, [...(runs.get(scenario) ?? []), resolve(folder, run)]);
}
if (!runs.has('calm') || runs.size < 2) {
  console.error('Give the folder of a rig score with recordings, of calm and at least one other scenario.');
  process.exit(2);
}

/** The true mean seconds by cause, in the slowest `share` of a scenario's requests. */
function trueTail(scenario, share) {
  const truths = runs
    .get(scenario)
    .flatMap((run) => readFileSync(`${run}.jsonl`, 'utf8').trim().split('\n'))
    .map((line) => JSON.parse(line))
    .filter(({ truth, bypassed }) => truth && !bypassed)
    .map(({ truth }) => truth)
    .sort((a, b) => b.ttft - a.ttft);
  const tail = truths.slice(0, Math.ceil(share * truths.length - 1e-9));
  const seconds = {};
  for (const truth of tail) {
    for (const [cause, value] of Object.entries(truth.seconds))
      seconds[cause] = (seconds[cause] ?? 0) + value / tail.length;
  }
  return seconds;
}

const pools = mkdtempSync(join(tmpdir(), 'diff-vs-truth-'));
process.on('exit', () => rmSync(pools, { recursive: true }));
for (const [scenario, own] of runs) {
  mkdirSync(join(pools, scenario));
  for (const [index, run] of own.entries()) symlinkSync(`${run}.otlp`, join(pools, scenario, `${index}.otlp`));
}

const results = {};
for (const scenario of [...runs.keys()].filter((name) => name !== 'calm')) {
  const sides = [join(pools, 'calm'), join(pools, scenario)];
  const diff = JSON.parse(execFileSync(process.execPath, [COMMAND, 'diff', ...sides, '--json']));
  const [before, after] = [trueTail('calm', diff.tailShare), trueTail(scenario, diff.tailShare)];
  const [leader, second] = Object.keys({ ...before, ...after })
    .filter((cause) => cause !== 'baseline')
    .map((cause) => ({ cause, seconds: (after[cause] ?? 0) - (before[cause] ?? 0) }))
    .sort((a, b) => (b.seconds - a.seconds) * Math.sign(diff.change));
  const [ours] = Object.keys(diff.causes);
  results[scenario] = {
    requests: diff.after.requests,
    verdict: diff.verdict,
    change: diff.change.toFixed(2),
    tail: diff.tailShare,
    ours,
    truth: `${leader.cause} ${leader.seconds.toFixed(2)}`,
    'next in truth': second && `${second.cause} ${second.seconds.toFixed(2)}`,
    // The engine's log cannot tell the proxy from the API server.
    agrees: (ours === 'proxy' ? 'frontend' : ours) === leader.cause,
  };
}
console.table(results);
process.exitCode = Object.values(results).every(({ agrees }) => agrees) ? 0 : 1;
