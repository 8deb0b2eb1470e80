// Checks `tokenwait explain` against its limits of time and memory. Build first; it writes about 1.5 GB to the temp folder.
//   node bench/explain.mjs [REQUESTS]
// With REPLICAS, it checks a fleet's recordings instead, which have request spans only and take 4 GB for a million.
//   node bench/explain.mjs REQUESTS REPLICAS
import { execFileSync, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { appendFileSync, createReadStream, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const COMMAND = fileURLToPath(new URL('../dist/tokenwait.js', import.meta.url));
const REQUESTS = Number(process.argv[2] ?? 100_000);
const REPLICAS = Number(process.argv[3] ?? 0);
const FLEET_LIMITS = { megabytes: 1000, growth: 13 };
const LIMITS = { megabytes: 300, ratio: 3, growth: 13 };
const REPORT_USAGE = `data:text/javascript,process.on('exit',()=>console.error(JSON.stringify(process.resourceUsage())))`;

const folder = mkdtempSync(join(tmpdir(), 'explain-bench-'));
process.on('exit', () => rmSync(folder, { recursive: true }));

// The template is what the real proxy writes: request spans with their verdicts, and their phases.
execFileSync(process.execPath, [COMMAND, 'demo', '--once', '--admin-port', '0', '--record', join(folder, 'demo')]);
const recorded = readFileSync(join(folder, 'demo'), 'utf8');
const requestSpans = recorded
  .trim()
  .split('\n')
  .flatMap((line) =>
    JSON.parse(line).resourceSpans.flatMap(({ scopeSpans }) => scopeSpans.flatMap(({ spans }) => spans)),
  )
  .filter(({ attributes }) => attributes.some(({ key }) => key === 'tokenwait.outcome'));

/** The same traffic as vLLM's own spans, one span a line. */
const engineSpans = requestSpans.map(({ traceId, spanId, startTimeUnixNano, endTimeUnixNano, attributes }) => {
  const names = {
    'latency.time_to_first_token': 'tokenwait.ttft',
    'latency.time_in_queue': 'tokenwait.phase.queue_wait',
    'latency.time_in_model_prefill': 'tokenwait.phase.prefill',
    'latency.time_in_model_decode': 'tokenwait.phase.decode',
    'usage.prompt_tokens': 'gen_ai.usage.input_tokens',
    'usage.completion_tokens': 'gen_ai.usage.output_tokens',
    'request.id': 'gen_ai.response.id',
    'request.max_tokens': 'gen_ai.request.max_tokens',
  };
  const own = Object.entries(names).map(([name, ours]) => ({
    key: `gen_ai.${name}`,
    value: attributes.find(({ key }) => key === ours)?.value,
  }));
  const span = { traceId, spanId, name: 'llm_request', kind: 2, startTimeUnixNano, endTimeUnixNano, attributes: own };
  const resource = { attributes: [{ key: 'service.name', value: { stringValue: 'vllm' } }] };
  return `${JSON.stringify({ resourceSpans: [{ resource, scopeSpans: [{ spans: [span] }] }] })}\n`;
});

/** Each copy gets new ids, and starts a minute after the one before. */
function repeat(text, requests) {
  const path = join(folder, 'input');
  rmSync(path, { force: true });
  const copies = Math.ceil(requests / requestSpans.length);
  for (let copy = 0; copy < copies; copy++) {
    const mark = copy.toString(16).padStart(6, '0');
    const renamed = text.replace(/"[\da-f]{6}(?=[\da-f]{10}"|[\da-f]{26}")/g, `"${mark}`);
    appendFileSync(
      path,
      renamed.replace(/(?<=UnixNano":")\d{10}/g, (seconds) => Number(seconds) + 60 * copy),
    );
  }
  return { path, requests: copies * requestSpans.length };
}

/** A file for each replica. Each conversation has eight turns, which go round-robin and begin alike. */
function fleet(requests) {
  const path = join(folder, `fleet-${requests}`);
  mkdirSync(path);
  const own = ['tokenwait.replica', 'gen_ai.response.id', 'tokenwait.prompt.fingerprints'];
  const templates = requestSpans.map(({ attributes }) =>
    JSON.stringify(attributes.filter(({ key }) => !own.includes(key))).slice(1),
  );
  const batches = Array.from({ length: REPLICAS }, () => []);
  let history;
  for (let index = 0; index < requests; index++) {
    if (index % 8 === 0) history = randomBytes(60).toString('base64url');
    const [replica, template, id] = [index % REPLICAS, index % templates.length, randomBytes(24).toString('hex')];
    const { startTimeUnixNano, endTimeUnixNano } = requestSpans[template];
    const start = 1_750_000_000_000_000_000n + BigInt(index) * 1_000_000_001n;
    const values = [
      `vllm-${replica}`,
      `chatcmpl-${id.slice(0, 32)}`,
      `1.0000beef.20000.0.${history}${randomBytes(60).toString('base64url')}.${id.slice(0, 40)}`,
    ];
    const attributes = own.map((key, at) => JSON.stringify({ key, value: { stringValue: values[at] } }));
    const times = `"startTimeUnixNano":"${start}","endTimeUnixNano":"${start + BigInt(endTimeUnixNano) - BigInt(startTimeUnixNano)}"`;
    batches[replica].push(
      `{"traceId":"${id.slice(0, 32)}","spanId":"${id.slice(32)}","name":"chat",${times},"attributes":[${attributes},${templates[template]}}`,
    );
    if (batches[replica].length < 50 && index + REPLICAS < requests) continue;
    appendFileSync(
      join(path, `${replica}.jsonl`),
      `{"resourceSpans":[{"scopeSpans":[{"spans":[${batches[replica].splice(0)}]}]}]}\n`,
    );
  }
  return { path, requests };
}

function explainOn({ path, requests }) {
  const run = spawnSync(process.execPath, ['--import', REPORT_USAGE, COMMAND, 'explain', path, '--json']);
  if (run.status !== 0 || JSON.parse(run.stdout).requests !== requests) throw new Error(`It misread: ${run.stderr}`);
  const usage = JSON.parse(String(run.stderr).trim().split('\n').at(-1));
  return { requests, explain: (usage.userCPUTime + usage.systemCPUTime) / 1e6, megabytes: (usage.maxRSS * 1024) / 1e6 };
}

/** Both times are CPU seconds, which others' work on the machine disturbs least. */
async function measure({ path, requests }) {
  let parse = 0;
  let lines = [];
  const parseLines = () => {
    const before = process.cpuUsage();
    for (const line of lines) JSON.parse(line);
    const { user, system } = process.cpuUsage(before);
    parse += (user + system) / 1e6;
    lines = [];
  };
  for await (const line of createInterface({ input: createReadStream(path) }))
    if (lines.push(line) === 200) parseLines();
  parseLines();

  const figures = explainOn({ path, requests });
  return { ...figures, fileMegabytes: statSync(path).size / 1e6, parse, ratio: figures.explain / parse };
}

// vLLM's own spans need their verdicts computed as well, so the limit on the ratio does not apply to them.
const kinds = REPLICAS
  ? [['fleet', (requests) => explainOn(fleet(requests)), FLEET_LIMITS]]
  : [
      ['tokenwait', (requests) => measure(repeat(recorded, requests)), LIMITS],
      ['vLLM', (requests) => measure(repeat(engineSpans.join(''), requests)), { ...LIMITS, ratio: Infinity }],
    ];
const rounded = (figures) =>
  Object.fromEntries(Object.entries(figures).map(([name, value]) => [name, Number(value.toFixed(2))]));
const results = {};
for (const [kind, run, limits] of kinds) {
  const [tenth, all] = [await run(REQUESTS / 10), await run(REQUESTS)];
  results[`${kind}, a tenth`] = rounded(tenth);
  results[kind] = rounded({ ...all, growth: all.explain / tenth.explain });
  for (const name of Object.keys(limits).filter((name) => results[kind][name] > limits[name])) {
    console.error(`${kind}: ${name} is ${results[kind][name]}, over the limit of ${limits[name]}.`);
    process.exitCode = 1;
  }
}
console.log(`${cpus().length} × ${cpus()[0].model}, Node ${process.version}`);
console.table(results);
