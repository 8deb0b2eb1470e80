import { readSchedulerPage } from '@tokenwait/signals';
import { expect, test } from 'vitest';
import { kvPressure } from '../../packages/core/src/causes/kv-pressure.ts';
import { stalledByPrefill } from '../../packages/core/src/causes/stalled-by-prefill.ts';
import { obstacleIn } from '../../packages/core/src/whatif/caveats.ts';
import { refusalOf } from '../../packages/core/src/whatif/settings.ts';
import { costWords } from '../../packages/core/src/whatif/words.ts';

const FP8 = '--kv-cache-dtype';

test.each([
  ['gpu_memory_utilization="None",enable_extensible_kv_cache="True"', [FP8]],
  ['gpu_memory_utilization="None",enable_extensible_kv_cache="False"', ['--gpu-memory-utilization', FP8]],
  ['gpu_memory_utilization="0.8"', ['--gpu-memory-utilization', FP8]],
  ['gpu_memory_utilization="0.98"', [FP8]],
  ['gpu_memory_utilization="0.8",kv_cache_memory_bytes="1000"', ['--kv-cache-memory-bytes', FP8]],
  ['gpu_memory_utilization="1.0",cache_dtype="fp8_e4m3"', null],
  ['', [FP8]],
])('a full KV cache with %j gets only the flags that have room', (labels, flags) => {
  const scheduler = readSchedulerPage(`vllm:num_requests_running 1\nvllm:cache_config_info{${labels}} 1`);
  expect(kvPressure.wait.remedyFor({ evidence: { scheduler } }).match(/--[\w-]+/g)).toEqual(flags);
});

test("whatif does not take another engine's scheduler for vLLM's", () => {
  expect(obstacleIn([{ replicaConfig: 'server=SGLang' }])).toMatch(/^The server is SGLang/);
});

test('whatif says that a small token budget cuts the slots', () => {
  const set = { 'max-num-batched-tokens': 512 };
  expect(costWords({}, set, [], [])).toContain('cuts its slots to at most 512');
  expect(costWords({ 'max-num-seqs': 256 }, set, [], [])).not.toContain('slots');
  expect(refusalOf({ 'max-num-seqs': 1024, ...set }, 0)).toContain('silently cuts');
});

test('the advice to lower the token budget says that vLLM cuts its slots to match', () => {
  expect(stalledByPrefill.decode.remedy).toMatch(/--max-num-batched-tokens.*--max-num-seqs.*cuts its slots/);
});
