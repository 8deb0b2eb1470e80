// Cuts the start of a recorded rig scenario down to a test fixture: its inputs, and the rig's truth for them.
// Usage: node cut-recording.mjs FOLDER/SCENARIO-SEED SECONDS OUT.json.gz
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';

const [run, seconds, out] = process.argv.slice(2);
const linesOf = (text) =>
  text
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

// Random ids and full-length times would be most of the file.
const ids = new Map();
const shorten = (text) =>
  text
    .replace(/\b[0-9a-f]{32}\b|(?<=["-])[0-9a-f]{16}(?=")/g, (id) => ids.get(id) ?? ids.set(id, `r${ids.size}`).get(id))
    .replace(/(\.\d{4})\d+(?![\de])/g, '$1')
    .replace(/"(replica)":"[^"]*?(\d+)"/g, '"$1":"rig:$2"');

function eventsOf(path) {
  const all = linesOf(shorten(readFileSync(path, 'utf8')));
  const end = all.find((event) => event.type === 'sent').at + Number(seconds);
  const cut = all.findIndex((event) => event.at > end);
  return cut < 0 ? all : all.slice(0, cut);
}

const events = eventsOf(`${run}.inputs`);
// Under disaggregated prefill, those are of the proxy before the router.
const legs = existsSync(`${run}.prefill.inputs`)
  ? [eventsOf(`${run}.prefill.inputs`), eventsOf(`${run}.decode.inputs`)]
  : undefined;
const ended = new Set(events.map((event) => event.record?.traceId));
const truths = linesOf(shorten(readFileSync(`${run}.jsonl`, 'utf8'))).filter((row) => ended.has(row.trace_id));
writeFileSync(
  out,
  gzipSync(JSON.stringify({ events, legs, truths: truths.map((row) => ({ id: row.trace_id, ...row.truth })) }), {
    level: 9,
  }),
);
