import { expect, test } from 'vitest';
import { readSchedulerPage } from './index.ts';

const PAGE = `vllm:num_requests_running{engine="0",model_name="a \\"}, b"} 3.0
vllm:num_requests_running{engine="1",model_name="a \\"}, b"} 4.0
# HELP vllm:num_requests_waiting 99
vllm:num_requests_waiting{engine="0",model_name="a \\"}, b"} 0.0
vllm:num_requests_waiting{engine="1",model_name="a \\"}, b"} 5.0
vllm:num_requests_waiting_by_reason{engine="1",model_name="a \\"}, b",reason="capacity"} 5.0
vllm:kv_cache_usage_perc{engine="0",model_name="a \\"}, b"} 0.25
vllm:kv_cache_usage_perc{engine="1",model_name="a \\"}, b"} 9e-01
vllm:cache_config_info{block_size="16",enable_prefix_caching="True",engine="0",num_gpu_blocks="200"} 1.0
`;

test.each([
  ['as served', PAGE],
  ['with a BOM and CRLF', `\uFEFF${PAGE.replaceAll('\n', '\r\n')}`],
])('several engines each give their own reading, with their share of the KV blocks: %s', (_, page) => {
  const shared = { engines: 2, kvCacheTokens: 1600, prefixCaching: true };
  expect(readSchedulerPage(page)).toStrictEqual([
    { rank: 0, running: 3, waiting: 0, kvCacheUsage: 0.25, ...shared },
    { rank: 1, running: 4, waiting: 5, kvCacheUsage: 0.9, ...shared },
  ]);
});

test.each([
  ['vllm:gpu_cache_usage_perc 0.4', 0.4],
  ['vllm:kv_cache_usage_perc 0.3', 0.3],
  ['vllm:gpu_cache_usage_perc 0.4\nvllm:kv_cache_usage_perc 0.3', 0.3],
])('old and new names are both read, and never added: %j', (page, kvCacheUsage) => {
  expect(readSchedulerPage(page)).toStrictEqual([{ kvCacheUsage, engines: 1 }]);
});

test('OpenMetrics is read, with its timestamps and exemplars', () => {
  const page = `# TYPE vllm:num_preemptions counter
vllm:num_preemptions_total{engine="0"} 2 1700000000.5 # {trace_id="ab"} 1
vllm:num_preemptions_created{engine="0"} 1700000000
vllm:generation_tokens_total{engine="0",} 1.5e+06
# EOF`;
  expect(readSchedulerPage(page)).toStrictEqual([
    { preemptionsTotal: 2, generationTokensTotal: 1_500_000, engines: 1 },
  ]);
});

test.each(['NaN', '+Inf', '1e999', '-1', '', '0x10', '3 apples'])('the value %j is unknown, not zero', (value) => {
  const page = `vllm:num_requests_running ${value}\nvllm:num_requests_waiting 2`;
  expect(readSchedulerPage(page)).toStrictEqual([{ waiting: 2, engines: 1 }]);
});

test.each([
  ['kv_cache_size_tokens="900",block_size="16",num_gpu_blocks="100"', 900],
  ['kv_cache_size_tokens="None",block_size="16",num_gpu_blocks="100"', 1600],
  ['block_size="16",num_gpu_blocks="None"', undefined],
  ['block_size="784",num_gpu_blocks="100",mamba_page_size_padded="4096"', undefined],
])('the KV size of %s is %s', (labels, tokens) => {
  const page = `vllm:num_requests_running 1\nvllm:cache_config_info{${labels}} 1`;
  expect(readSchedulerPage(page)[0]?.kvCacheTokens).toBe(tokens);
});

test.each(['', '<html>Sign in</html>', 'process_open_fds 9'])('%j gives no sample', (page) => {
  expect(readSchedulerPage(page)).toEqual([]);
});

test('a series of draft tokens shows speculative decoding, and is no engine of its own', () => {
  const page = 'vllm:num_requests_running{engine="0"} 2\nvllm:spec_decode_num_drafts_total 0';
  expect(readSchedulerPage(page)).toStrictEqual([{ running: 2, engines: 1, speculative: true }]);
});
