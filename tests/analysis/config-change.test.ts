import { diffRows } from '@tokenwait/core';
import { expect, test } from 'vitest';
import { row } from '../kit/rows.ts';

const [OLD, NEW] = ['system_fingerprint=vllm-0.35.0-1a2b3c4d', 'system_fingerprint=vllm-0.35.0-tp2-5e6f7a8b'];
const diffOf = (before, after) =>
  diffRows(...[before, after].map((side) => side.map((replicaConfig, second) => row(second, { replicaConfig }))));

test('diff says first which of the settings changed, also on only some replicas', () => {
  const { config, notes } = diffOf(
    [`${OLD} block_size=64 kv_cache_size_tokens=49152`],
    [`${OLD} block_size=64 kv_cache_size_tokens=98304 max_loras=2`, `${NEW} block_size=64 kv_cache_size_tokens=98304`],
  );
  expect(config.map(({ setting }) => setting)).toEqual(['system_fingerprint', 'kv_cache_size_tokens', 'max_loras']);
  expect(notes[0]).toMatch(/^The engine's configuration changed: .* from 49152 to 98304; max_loras from unset to 2\./);
});

test.each([
  ['a restart that finds a little less memory', 'kv_cache_size_tokens=49152', 'kv_cache_size_tokens=48960', []],
  ['a run without scrapes', `${OLD} block_size=64`, OLD, []],
  ['a run whose replies have no fingerprint', `${OLD} block_size=64`, 'block_size=64', []],
  ['a run that knows no settings', OLD, undefined, undefined],
])('%s is no change of configuration', (_, before, after, expected) => {
  const { config, notes } = diffOf([before], [after]);
  expect(config).toEqual(expected);
  expect(notes.join()).not.toContain('configuration');
});
