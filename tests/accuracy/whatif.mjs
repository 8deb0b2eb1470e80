// Holds `whatif` against real runs. docs/accuracy.md has the whole procedure.
//   node whatif.mjs plan [--full]            the grid's plays, for `rig play`
//   node whatif.mjs score FOLDER [PATTERN]   each cell whose two plays are in the folder, and whose name matches
//   node whatif.mjs options FOLDER [SEED]    the runbook's plays, and then those that apply each first option
//   node whatif.mjs halves FILE SETTINGS     fits on the first half of vLLM's own spans, and predicts the second
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Rolldown } from 'tsdown';
import { cellsOf, playsOf } from './whatif/grid.mjs';

// Node 20 cannot run TypeScript, so the source is bundled first.
const cache = new URL('../../node_modules/.cache/whatif/', import.meta.url);
const entry = (name) => new URL(`../../packages/${name}/src/index.ts`, import.meta.url).pathname;
await Rolldown.build({
  input: { core: entry('core'), analysis: entry('analysis') },
  platform: 'node',
  output: { dir: cache.pathname, entryFileNames: '[name].mjs', chunkFileNames: '[name].mjs' },
});
const { parseSettings, predict, searchOptions, simulatePresent, summarize } = await import(`${cache}core.mjs`);
const { readSources } = await import(`${cache}analysis.mjs`);

const RUNBOOK = ['long_prompts', 'full_slots', 'full_kv_cache', 'evicted_prefix', 'preempting', 'changed_prefix'];
const RIG_DEFAULTS = { 'max-num-seqs': 32, 'max-num-batched-tokens': 2048, routing: 'round-robin' };
const [command, path, ...rest] = process.argv.slice(2);

const read = async (files) => (await readSources(files.map((name) => ({ name, source: name })))).rows;
const played = (name) => existsSync(join(path, `${name}.done`));
const filesOf = (name) => readdirSync(path).filter((file) => file.startsWith(`${name}.`) && file.endsWith('.otlp'));
const rowsOf = (name) => read(filesOf(name).map((file) => join(path, file)));
const figures = ({ ttft, itl }) => [ttft.p50, ttft.p90, ttft.p99, itl.p50];
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const errorsOf = (values, truths) => values.map((value, index) => value / truths[index] - 1);

function report(title, errors) {
  const sorted = errors.map(Math.abs).sort((a, b) => a - b);
  const [median, worst] = [sorted[Math.floor(sorted.length / 2)], sorted.at(-1)].map(percent);
  const over = sorted.filter((error) => error > 0.3).length;
  console.log(`${title}: ${sorted.length} figures, median ${median}, worst ${worst}, ${over} over 30%`);
}

async function score([pattern = '']) {
  const [errors, repeats, held, presents] = [[], [], [], new Map()];
  for (const { before, after, set } of cellsOf(playsOf(true))) {
    if (!played(before.name) || !played(after.name) || !after.name.match(pattern)) continue;
    const [rows, truth] = [await rowsOf(before.name), figures(summarize(await rowsOf(after.name)))];
    const print = (found, note) => console.log(after.name.padEnd(40), found.map(percent).join(' '), note);
    if (Object.keys(set).length === 0) {
      repeats.push(...errorsOf(figures(summarize(rows)), truth));
      print(repeats.slice(-4), 'between two real runs');
      continue;
    }
    if (!presents.has(before.name)) presents.set(before.name, simulatePresent(rows));
    let answer = predict(presents.get(before.name), set);
    // Nothing is stated until it asks, and then only what it asks for.
    const current = {};
    while (answer.missing) {
      for (const name of answer.missing) current[name] = RIG_DEFAULTS[name] ?? 0;
      answer = predict(simulatePresent(rows, { current }), set);
    }
    if (answer.refusal) {
      print([], answer.refusal);
      continue;
    }
    const [low, high] = [figures(answer.range.low), figures(answer.range.high)];
    errors.push(...errorsOf(figures(answer.predicted), truth));
    held.push(...truth.map((value, index) => low[index] <= value && value <= high[index]));
    const width = low.map((value, index) => (high[index] / value).toFixed(2) + (held.at(index - 4) ? '' : '!'));
    print(errors.slice(-4), `high/low ${width.join(' ')} ${Object.keys(current).map((name) => `asked for ${name}`)}`);
  }
  report('Predictions', errors);
  console.log(`The range held ${held.filter(Boolean).length} of them`);
  report('Two real runs', repeats);
}

/** Prints a plan. What has been played so far goes to standard error. */
async function options([seed = 1]) {
  const plan = RUNBOOK.map((scenario) => ({ name: scenario, scenario, seed: Number(seed), set: {} }));
  for (const scenario of RUNBOOK.filter(played)) {
    const rows = await rowsOf(scenario);
    const present = simulatePresent(rows);
    const [option] = searchOptions(present);
    const name = [scenario, ...Object.entries(option?.set ?? {}).flat()].join('_');
    if (option) plan.push({ name, scenario, seed: Number(seed), set: option.set });
    const slow = [summarize(rows).counts.slow, option && Math.round(option.predicted.slow * rows.length)];
    const then = option && played(name) ? summarize(await rowsOf(name)).counts.slow : 'not played';
    console.error(
      `${name}: ${slow[0]} of ${rows.length} slow, predicted ${slow[1]}, then ${then}`,
      present.refusal ?? '',
    );
  }
  console.log(JSON.stringify(plan, undefined, 1));
}

/** The second half keeps only its arrivals and sizes. It shared the engine with the first, so it cannot be left out. */
async function halves(settings) {
  const rows = (await read([path])).sort((a, b) => a.startMs - b.startMs);
  const half = Math.floor(rows.length / 2);
  const untimed = rows.slice(half).map(({ traceId, spanId, startMs, outcome, replica, inputTokens, outputTokens }) => {
    return { traceId, spanId, startMs, outcome, replica, inputTokens, outputTokens, duration: 0, phases: {}, wait: {} };
  });
  const current = Object.assign({}, ...settings.map(parseSettings));
  const present = simulatePresent([...rows.slice(0, half), ...untimed], { current });
  const model = { ...present.model, counted: [...rows.keys()].slice(half), doubts: {} };
  const { predicted } = predict({ ...present, model, refusal: undefined }, {});
  const [p50, , p99] = errorsOf(figures(predicted), figures(summarize(rows.slice(half))));
  console.log(`${path}: P50 TTFT ${percent(p50)}, P99 ${percent(p99)}`, present.refusal ?? '');
}

const plan = () => console.log(JSON.stringify(playsOf(path === '--full'), undefined, 1));
await { plan, score, options, halves }[command](rest);
