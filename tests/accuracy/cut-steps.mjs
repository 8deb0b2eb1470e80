// Cuts one play of `rig play` down to a test fixture: its requests, and every step that vLLM's scheduler planned.
// Usage: node cut-steps.mjs ENGINE_LOG FOLDER/PLAY.0.otlp OUT.json.gz
import { readFileSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { gzipSync } from 'node:zlib';

const [log, recording, out] = process.argv.slice(2);
const linesOf = (path) => readFileSync(path, 'utf8').trim().split('\n').map(JSON.parse);
const all = linesOf(log);
const start = all.findIndex(({ play }) => play === basename(recording, '.0.otlp'));
const end = all.findIndex(({ event }, index) => event === 'limits' && index > start);
const events = all.slice(start, end < 0 ? undefined : end);

// The rig's prompts share either a whole system prompt or nothing, so the first fingerprint tells which.
const beginnings = linesOf(recording)
  .flatMap(({ resourceSpans }) => resourceSpans.flatMap(({ scopeSpans }) => scopeSpans.flatMap(({ spans }) => spans)))
  .map(({ attributes }) => Object.fromEntries(attributes.map(({ key, value }) => [key, value.stringValue])))
  .filter((span) => span['tokenwait.outcome'])
  .map((span) => [span['gen_ai.response.id'], span['tokenwait.prompt.fingerprints']?.split('.')[4].slice(0, 6)]);
const received = events.filter(
  ({ event, id }) => event === 'received' && beginnings.some(([own]) => id.startsWith(own)),
);
const ids = new Set(received.map(({ id }) => id));
const steps = events.filter(
  ({ sampled, prefills }) => sampled?.some((id) => ids.has(id)) || prefills?.some(({ id }) => ids.has(id)),
);
const keyOf = (id) => beginnings.find(([own]) => id.startsWith(own))[1] ?? id;
const hitOf = (id) => steps.flatMap(({ prefills }) => prefills).find((chunk) => chunk.id === id).computed;

const requests = received.map(({ id, at, prompt_tokens }) => ({
  promptTokens: prompt_tokens,
  outputTokens: steps.filter(({ sampled }) => sampled.includes(id)).length,
  prefixes: [
    {
      key: keyOf(id),
      endToken: Math.max(...received.map((other) => (keyOf(other.id) === keyOf(id) ? hitOf(other.id) : 0))),
    },
  ],
  // A request that comes while a step is being planned is not in it, which only the step's count of waiting ones shows.
  firstStep: steps.findIndex(
    (step) =>
      step.scheduled_at > at &&
      (step.scheduled_at > at + 0.02 || step.waiting > 0 || step.prefills.some((chunk) => chunk.id === id)),
  ),
}));
const limits = {
  slots: events[0]['max-num-seqs'],
  tokenBudget: events[0]['max-num-batched-tokens'],
  prefillThreshold: events[0]['long-prefill-token-threshold'],
  kvTokens: events[0]['kv-cache-tokens'] - events[0].block_size,
  blockTokens: events[0].block_size,
  asyncScheduling: true,
};
const total = (chunks, of) => chunks.reduce((sum, chunk) => sum + of(chunk), 0);
const planned = steps.map(({ decoding, prefills, preempted }) => ({
  sequences: decoding + prefills.length,
  prefillTokens: total(prefills, ({ tokens }) => tokens),
  attentionPairs: total(prefills, ({ tokens, computed }) => tokens * (computed + tokens / 2)),
  preemptions: preempted.length,
}));
writeFileSync(out, gzipSync(JSON.stringify({ limits, requests, steps: planned }), { level: 9 }));
