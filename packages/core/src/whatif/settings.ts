// The settings that `whatif` can change: how people write them, which values vLLM takes, and how to make each change.
import { formatCount } from '../numbers.ts';
import { ROUTINGS, type Routing } from '../simulator/routing.ts';
import type { Limits } from '../simulator/scheduler.ts';

export interface Settings {
  'max-num-seqs'?: number;
  'max-num-batched-tokens'?: number;
  'long-prefill-token-threshold'?: number;
  'kv-cache-tokens'?: number;
  replicas?: number;
  routing?: Routing;
  /** A factor. The same requests arrive in that much less time. */
  traffic?: number;
  /** `TENANT:REQUESTS`: the most that a gateway lets this tenant have open at once. */
  'tenant-concurrency'?: string;
  /** Only to state: vLLM checks other settings against it. */
  'max-model-len'?: number;
}

/** The settings that are a limit of the scheduler. */
export const LIMIT_OF = {
  'max-num-seqs': 'slots',
  'max-num-batched-tokens': 'tokenBudget',
  'long-prefill-token-threshold': 'prefillThreshold',
  'kv-cache-tokens': 'kvTokens',
} as const satisfies Partial<Record<keyof Settings, keyof Limits>>;
export type LimitName = keyof typeof LIMIT_OF;
export const LIMIT_NAMES = Object.keys(LIMIT_OF) as LimitName[];

/** A setting that is wrong as it was given. Its message is for the user. */
export class SettingError extends Error {
  override name = 'SettingError';
}

/** Each event of a simulation looks at every replica, so its time grows with their number. */
export const MAX_REPLICAS = 256;
/** A recording says little of a hundred times its traffic. */
const MAX_TRAFFIC_FACTOR = 100;
/** vLLM's `human_readable_int`: 8k is 8,000, and 8K is 8,192. */
const SUFFIXES: Record<string, number> = { '': 1, k: 1e3, m: 1e6, K: 2 ** 10, M: 2 ** 20 };

const count =
  (least: number, most = 1e9) =>
  (text: string): number => {
    const [, digits, suffix = ''] = /^(\d+(?:\.\d+(?=[km]))?)([kmKM]?)$/.exec(text.replace(/[,_](?=\d{3})/g, '')) ?? [];
    const value = Math.round(Number(digits) * (SUFFIXES[suffix] as number));
    if (value >= least && value <= most) return value;
    throw new SettingError(`needs a whole number from ${least} to ${formatCount(most)}, as in 128 or 8k.`);
  };

const PARSERS: { [Name in keyof Settings]-?: (text: string) => Required<Settings>[Name] } = {
  'max-num-seqs': count(1),
  'max-num-batched-tokens': count(1),
  'long-prefill-token-threshold': count(0),
  'kv-cache-tokens': count(1),
  'max-model-len': count(1),
  replicas: count(1, MAX_REPLICAS),
  routing(text) {
    const routing = ROUTINGS.find((name) => name === text.toLowerCase().replace('_', '-'));
    if (routing) return routing;
    throw new SettingError(`needs one of ${ROUTINGS.join(', ')}.`);
  },
  traffic(text) {
    const factor = Number(/^[x×]?(\d*\.?\d+)[x×]?$/.exec(text)?.[1]);
    if (factor >= 1 / MAX_TRAFFIC_FACTOR && factor <= MAX_TRAFFIC_FACTOR) return factor;
    throw new SettingError(`needs a factor from ${1 / MAX_TRAFFIC_FACTOR} to ${MAX_TRAFFIC_FACTOR}, as in 1.5.`);
  },
  'tenant-concurrency'(text) {
    if (/^.+:[1-9]\d{0,8}$/.test(text)) return text;
    throw new SettingError('needs a tenant and a number of requests, as in batch:8.');
  },
};
export const SETTING_NAMES = Object.keys(PARSERS) as (keyof Settings)[];

/** Reads settings as people paste them: `max-num-seqs=128`, `--max-num-seqs 128`, `max_num_seqs: 128`, or several. */
export function parseSettings(text: string): Settings {
  const pairs = text.replace(/\\\n/g, ' ').split(/\s+(?=--)|[\s,]+(?=[a-z][\w-]*=)/i);
  return Object.fromEntries(
    pairs.map((pair) => {
      const [, given = pair, value = ''] = /^\s*(?:--)?([\w-]+)\s*[=:]?\s*(.*?)\s*$/s.exec(pair) ?? [];
      const name = SETTING_NAMES.find((each) => each === given.toLowerCase().replaceAll('_', '-'));
      if (!name) throw new SettingError(`is not a setting that can be simulated. Try ${SETTING_NAMES.join(', ')}.`);
      return [name, PARSERS[name](value.replace(/^(["'])(.*)\1$/, '$2'))];
    }),
  );
}

export function tenantCapOf(settings: Settings): { tenant: string; requests: number } | undefined {
  const [, tenant, requests] = /^(.+):(\d+)$/s.exec(settings['tenant-concurrency'] ?? '') ?? [];
  return tenant === undefined ? undefined : { tenant, requests: Number(requests) };
}

export function withSettings(limits: Limits, settings: Settings): Limits {
  const given = LIMIT_NAMES.filter((name) => settings[name] !== undefined);
  const changed: Limits = { ...limits, ...Object.fromEntries(given.map((name) => [LIMIT_OF[name], settings[name]])) };
  // vLLM keeps one block of its cache as a placeholder.
  if (settings['kv-cache-tokens'] !== undefined) changed.kvTokens -= limits.blockTokens;
  return changed;
}

/**
 * Why vLLM would not start with these settings, of which any may be unknown. See `verify_max_model_len` in
 * vllm/config/scheduler.py, and `_check_enough_kv_cache_memory` in vllm/v1/core/kv_cache_planning.py.
 */
export function refusalOf(settings: Settings, leastKvTokens: number): string | undefined {
  const exceeds = (name: keyof Settings, bound: keyof Settings): string | undefined =>
    Number(settings[name]) > Number(settings[bound])
      ? `vLLM would not start: ${name} (${settings[name]}) must not be over ${bound} (${settings[bound]}).`
      : undefined;
  const tooSmall = `The longest request needs a KV cache of ${formatCount(leastKvTokens)} tokens, and vLLM would not start with less.`;
  const tooManySlots = exceeds('max-num-seqs', 'max-num-batched-tokens');
  return (
    (tooManySlots && `${tooManySlots} Where max-num-seqs is unset, vLLM silently cuts it to match, so set both.`) ??
    exceeds('long-prefill-token-threshold', 'max-model-len') ??
    exceeds('max-model-len', 'kv-cache-tokens') ??
    (Number(settings['kv-cache-tokens']) < leastKvTokens ? tooSmall : undefined)
  );
}

/** The part of a change that is flags of `vllm serve`. */
export function flagsOf(set: Settings): string {
  const names = LIMIT_NAMES.filter((name) => name !== 'kv-cache-tokens' && set[name] !== undefined);
  return names.map((name) => `--${name} ${set[name]}`).join(' ');
}

/** Such as `2 replicas and --max-num-seqs 64`. */
export function changeWords(set: Settings): string {
  const [cap, kvTokens] = [tenantCapOf(set), set['kv-cache-tokens']];
  return [
    set.traffic && `${set.traffic} times the traffic`,
    set.replicas && `${set.replicas} ${set.replicas === 1 ? 'replica' : 'replicas'}`,
    set.routing && `${set.routing} routing`,
    kvTokens && `a KV cache of ${formatCount(kvTokens)} tokens`,
    cap && `a cap of ${cap.requests} concurrent requests for the tenant ${cap.tenant}`,
    flagsOf(set),
  ]
    .filter(Boolean)
    .join(' and ');
}
