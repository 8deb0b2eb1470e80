import { parseNumber, upTo } from './numbers.ts';
import { rowPicker } from './prometheus.ts';

/** What vLLM's `/metrics` says about how the server was started. */
export interface EngineConfig {
  /** The first of its `--served-model-name`s. */
  baseModel?: string;
  /** `--max-loras`. */
  adapterSlots?: number;
  /** Such as `block_size=64 cache_dtype=auto`. */
  cacheSettings?: string;
}

export const ADAPTER_SERIES = 'lora_requests_info';
/** The labels of `cache_config_info` that bear on latency. `system_fingerprint` changes with few of them. */
const CACHE_SETTINGS = [
  'block_size',
  'cache_dtype',
  'enable_prefix_caching',
  'kv_cache_size_tokens',
  'kv_offloading_size',
];
/** vLLM prints numbers and names, and Python's `None` for what is not set. */
const SETTING_VALUE = /^(?!None$)[\w.-]{1,32}$/;
/** No GPU holds more adapters. */
const MAX_ADAPTER_SLOTS = 65_536;
/** The adapter series has a row for each list of adapters that has ever run, and any one of them will do. */
const MAX_LORA = /^vllm[:_]lora_requests_info\{.*?\bmax_lora="(\d+)"/m;

const pickRows = rowPicker('vllm[:_]', ['cache_config_info', 'num_requests_running']);

export function readEngineConfig(page: string): EngineConfig {
  const rows = pickRows(page);
  const labelsOf = (name: string) => rows.find((row) => row.name === name)?.labels;
  const settings = CACHE_SETTINGS.flatMap((name) => {
    const value = labelsOf('cache_config_info')?.get(name) ?? '';
    return SETTING_VALUE.test(value) ? `${name}=${value}` : [];
  });
  return {
    baseModel: labelsOf('num_requests_running')?.get('model_name'),
    adapterSlots: upTo(MAX_ADAPTER_SLOTS, parseNumber(MAX_LORA.exec(page)?.[1])) || undefined,
    cacheSettings: settings.join(' ') || undefined,
  };
}
