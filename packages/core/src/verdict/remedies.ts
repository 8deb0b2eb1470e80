import type { CacheMiss } from './cache-miss.ts';
import type { Cause, DecodeCause } from './causes.ts';

const MORE_KV = 'Give the KV cache more room with --gpu-memory-utilization or --kv-cache-dtype fp8, or add a replica.';

const REMEDIES: Record<Cause | Exclude<DecodeCause, 'none'>, string> = {
  blocked_by_prefill:
    'Let short prompts pass long ones with --long-prefill-token-threshold, set below --max-num-batched-tokens, which slows the long ones; or send those to a replica of their own.',
  queue_saturation: 'Raise --max-num-seqs while the KV cache has room, or add a replica.',
  kv_pressure: MORE_KV,
  cache_miss: 'Check that --enable-prefix-caching is on, and send requests that share a prefix to the same engine.',
  long_prompt: 'Shorten the prompt, or spread each prefill over more GPUs with --tensor-parallel-size.',
  slow_engine:
    "Take the replica out of rotation, and check its GPU's clocks, cooling and power with nvidia-smi -q -d PERFORMANCE.",
  frontend:
    "Send smaller inputs, cutting them before they are sent, and check that vLLM's API server has CPU to spare.",
  proxy: "Check the client's upload speed, then the CPU that the proxy gets and its connections to vLLM.",
  unexplained:
    "Run one proxy for each engine with all of its traffic, and start vLLM with --enable-per-request-metrics; then read vLLM's log for this moment.",
  long_output: 'Ask for shorter answers, or cap them with max_tokens.',
  stalled_by_prefill:
    'Lower --max-num-batched-tokens, so that each step holds less prefill. First tokens then come later.',
  preempted: `${MORE_KV} A lower --max-num-seqs also prevents preemption, but lengthens the queue.`,
  slow_client: 'Make the client read the stream as it comes, and check any buffering hop before it.',
};

const MISS_REMEDIES: Record<NonNullable<CacheMiss['reason']>, string> = {
  changed: 'Move what changes, such as a time or an id, to the end of the prompt.',
  evicted: MORE_KV,
  other_replica: 'Route requests that share a prefix to the same replica, by session or by prefix.',
};

export function remedyFor(cause: keyof typeof REMEDIES, missReason?: CacheMiss['reason']): string {
  return cause === 'cache_miss' && missReason ? MISS_REMEDIES[missReason] : REMEDIES[cause];
}
