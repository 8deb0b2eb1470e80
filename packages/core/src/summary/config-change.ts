// Compares what vLLM said of its settings in two runs. Replicas come and go, so each run's replicas are taken together.
import { legsOf } from '../legs/pair.ts';
import type { RequestRow } from '../row.ts';

/** Each side has the values that its replicas had, which are none where the setting was not set. */
export interface ConfigChange {
  setting: string;
  before: string[];
  after: string[];
}

const FINGERPRINT = 'system_fingerprint';
/** vLLM sizes its KV cache by the memory that it finds free, which differs by less than this from start to start. */
const MAX_KV_SIZE_NOISE_SHARE = 0.05;
/** A fleet has a few configurations. This bounds the work on a file that has more. */
const MAX_CONFIGS = 64;
/** As many as a sentence has room for. */
const MAX_SHOWN_VALUES = 3;

/** Absent where a run says nothing of its settings. */
export function configChanges(before: readonly RequestRow[], after: readonly RequestRow[]): ConfigChange[] | undefined {
  const [old, now] = [settingsOf(before), settingsOf(after)];
  if (old.size === 0 || now.size === 0) return undefined;
  // The fingerprint comes with replies and the rest with scrapes, so one can be missing where the other is known.
  const bothKnow = (setting: string): boolean =>
    [old, now].every((side) => [...side.keys()].some((known) => (known === FINGERPRINT) === (setting === FINGERPRINT)));
  return [...new Set([...old.keys(), ...now.keys()])]
    .filter(bothKnow)
    .map((setting) => ({ setting, before: [...(old.get(setting) ?? [])], after: [...(now.get(setting) ?? [])] }))
    .filter(({ setting, before, after }) => !(covers(setting, before, after) && covers(setting, after, before)));
}

export function configNote(changes: readonly ConfigChange[] | undefined): string | undefined {
  if (!changes?.length) return undefined;
  const show = (values: string[]): string => values.slice(0, MAX_SHOWN_VALUES).join(' and ') || 'unset';
  const clauses = changes.map(({ setting, before, after }) => `${setting} from ${show(before)} to ${show(after)}`);
  const meaning = changes.some(({ setting }) => setting === FINGERPRINT)
    ? " The fingerprint changes with vLLM's version, the model, and flags such as --max-num-seqs."
    : '';
  return `The engine's configuration changed: ${clauses.join('; ')}.${meaning}`;
}

function covers(setting: string, values: string[], others: string[]): boolean {
  const noise = setting === 'kv_cache_size_tokens' ? MAX_KV_SIZE_NOISE_SHARE : 0;
  const alike = (a: string, b: string): boolean => a === b || Math.abs(Number(a) / Number(b) - 1) < noise;
  return others.every((other) => values.some((value) => alike(value, other)));
}

function settingsOf(rows: readonly RequestRow[]): Map<string, Set<string>> {
  const configs = new Set<string>();
  for (const { replicaConfig } of rows.flatMap(legsOf))
    if (replicaConfig && configs.size < MAX_CONFIGS) configs.add(replicaConfig);
  const settings = new Map<string, Set<string>>();
  for (const [, setting = '', value = ''] of [...configs].join(' ').matchAll(/(?<!\S)(\w+)=(\S+)/g))
    settings.set(setting, (settings.get(setting) ?? new Set<string>()).add(value));
  return settings;
}
