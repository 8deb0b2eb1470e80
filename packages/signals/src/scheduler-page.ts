import { lowest, type SchedulerSample } from '@tokenwait/core';
import { parseNumber, upTo, withoutUnknowns } from './numbers.ts';
import { groupRows, type Labels, type Row, rowPicker } from './prometheus.ts';

export type SchedulerValues = Omit<SchedulerSample, 'at'>;

/** Current name first. Some releases export a value under both, so only the first that is present counts. */
export const ALIASES = {
  running: ['num_requests_running'],
  waiting: ['num_requests_waiting'],
  kvCacheUsage: ['kv_cache_usage_perc', 'gpu_cache_usage_perc'],
  preemptionsTotal: ['num_preemptions_total'],
  generationTokensTotal: ['generation_tokens_total'],
} as const;

/** Read only where there are several engines, to find which of them ran a request. */
const RANK_COUNTERS = {
  prefilledTokensTotal: 'prompt_tokens_total',
  finishedPromptTokensTotal: 'request_prompt_tokens_sum',
};
const CACHE_CONFIG = 'cache_config_info';
/** A cache that is sized from an estimate must leave the rest for what the estimate misses. */
const MAX_SAFE_MEMORY_SHARE = 0.95;
const WAITING_BY_REASON = 'num_requests_waiting_by_reason';
const SLEEP_STATE = 'engine_sleep_state';
/** vLLM has these three series only with speculative decoding. */
const DRAFTS = 'spec_decode_num_drafts_total';
const DRAFT_TOKENS = 'spec_decode_num_draft_tokens_total';
const ACCEPTED_TOKENS = 'spec_decode_num_accepted_tokens_total';
/** Only an engine that can load KV blocks through a connector has the first, and the second stays 0 on any other. */
const KV_LOADS = 'num_requests_kv_fetch_by_stage';
const LOADED_TOKENS = 'external_prefix_cache_hits_total';
export const SCHEDULER_SERIES: readonly string[] = [
  ...Object.values(ALIASES).flat(),
  ...Object.values(RANK_COUNTERS),
  CACHE_CONFIG,
  WAITING_BY_REASON,
  SLEEP_STATE,
  DRAFTS,
  DRAFT_TOKENS,
  ACCEPTED_TOKENS,
  KV_LOADS,
  LOADED_TOKENS,
];

// Some relays replace the colon, which Prometheus reserves for recording rules.
const pickRows = rowPicker('vllm[:_]', SCHEDULER_SERIES);

/** Reads vLLM's `/metrics`. Gives one reading for each engine, and none where the page lacks the scheduler's series. */
export function readSchedulerPage(text: string): SchedulerValues[] {
  const rows = pickRows(text);
  const configs = rows.filter((row) => row.name === CACHE_CONFIG).map((row) => row.labels);
  const readings = rows.filter((row) => row.name !== CACHE_CONFIG);
  const groups = groupRows(readings, (labels) => `${labels.get('engine')} ${labels.get('model_name')}`);
  // Counters of drafts that lack their engine's labels must not pass for a second engine.
  const engines = [...groups.values()].filter((group) => group.some(({ name }) => !name.startsWith('spec_decode_')));
  const values = engines.map((engine) => {
    const count = (names: readonly string[]): number | undefined =>
      upTo(Number.MAX_SAFE_INTEGER, firstOf(engine, names));
    const labelled = (label: string, value: string): number | undefined =>
      upTo(Number.MAX_SAFE_INTEGER, engine.find((row) => row.labels.get(label) === value)?.value);
    return withoutUnknowns({
      running: count(ALIASES.running),
      waiting: count(ALIASES.waiting),
      kvCacheUsage: upTo(1, firstOf(engine, ALIASES.kvCacheUsage)),
      preemptionsTotal: count(ALIASES.preemptionsTotal),
      generationTokensTotal: count(ALIASES.generationTokensTotal),
      prefilledTokensTotal: engines.length > 1 ? count([RANK_COUNTERS.prefilledTokensTotal]) : undefined,
      finishedPromptTokensTotal: engines.length > 1 ? count([RANK_COUNTERS.finishedPromptTokensTotal]) : undefined,
      kvLoading: labelled('stage', 'in_progress'),
      kvLoaded: labelled('stage', 'completed_waiting'),
      loadedTokensTotal: count([LOADED_TOKENS]),
      deferred: labelled('reason', 'deferred'),
      asleep: labelled('sleep_state', 'awake') === 0 || undefined,
      draftsTotal: count([DRAFTS]),
      draftTokensTotal: count([DRAFT_TOKENS]),
      acceptedTokensTotal: count([ACCEPTED_TOKENS]),
    });
  });
  if (values.every((each) => Object.keys(each).length === 0)) return [];
  const shared = {
    engines: engines.length,
    kvCacheTokens: lowest(configs.map((config) => kvCacheTokens(config, engines.length))),
    kvCacheLimitedBy: configs[0] && kvCacheLimitOf(configs[0]),
    kvCacheQuantized: /fp[48]|int[48]|quant/.test(configs[0]?.get('cache_dtype') ?? '') || undefined,
    prefixCaching: parseBoolean(configs[0]?.get('enable_prefix_caching')),
    speculative: rows.some((row) => row.name === DRAFTS) || undefined,
  };
  // The `engine` label is the data-parallel rank. A server without data parallelism has the label 0 as well.
  const rankOf = (index: number): number | undefined => {
    const rank = upTo(Number.MAX_SAFE_INTEGER, parseNumber(engines[index]?.[0]?.labels.get('engine')));
    return engines.length > 1 ? rank : rank || undefined;
  };
  return values.map((each, index) => withoutUnknowns({ ...each, ...shared, rank: rankOf(index) }));
}

function firstOf(rows: Row[], names: readonly string[]): number | undefined {
  return names.map((name) => rows.find((row) => row.name === name)?.value).find((value) => value !== undefined);
}

function kvCacheTokens(config: Labels, engines: number): number | undefined {
  const size = (label: string): number => upTo(2 ** 40, parseNumber(config.get(label))) ?? 0;
  if (size('kv_cache_size_tokens') > 0) return size('kv_cache_size_tokens');
  // A hybrid model shares its blocks between groups of layers, so their number overstates the capacity.
  if (size('mamba_page_size_padded') > 0) return undefined;
  // With data parallelism, every engine's row carries the blocks of all engines together.
  return Math.floor(size('num_gpu_blocks') / engines) * size('block_size') || undefined;
}

/** See `resolved_gpu_memory_utilization` in vllm/config/cache.py. Each of the first two flags overrides those after it. */
function kvCacheLimitOf(config: Labels): string | undefined {
  if (parseNumber(config.get('num_gpu_blocks_override'))) return '--num-gpu-blocks-override';
  if (parseNumber(config.get('kv_cache_memory_bytes'))) return '--kv-cache-memory-bytes';
  const isExtensible = parseBoolean(config.get('enable_extensible_kv_cache'));
  // Unset, it is 1.0 for an extensible cache, and 0.92 for any other.
  const share = parseNumber(config.get('gpu_memory_utilization')) ?? (isExtensible === false ? 0.92 : 1);
  return share < (isExtensible ? 1 : MAX_SAFE_MEMORY_SHARE) ? '--gpu-memory-utilization' : undefined;
}

function parseBoolean(text: string | undefined): boolean | undefined {
  const word = text?.toLowerCase();
  return word === 'true' || word === 'false' ? word === 'true' : undefined;
}
