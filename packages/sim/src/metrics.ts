import type { Limits, SchedulerStats } from '@tokenwait/core';
import { BLOCK_TOKENS } from './engine.ts';
import { MODEL } from './model.ts';

/** The few of vLLM's Prometheus series that describe the scheduler. */
export function metricsPage(stats: SchedulerStats, deferred: number, limits: Limits): string {
  const blocks = Math.floor(limits.kvTokens / BLOCK_TOKENS);
  const engine = `engine="0",model_name="${MODEL}"`;
  const config =
    `block_size="${BLOCK_TOKENS}",enable_prefix_caching="True",engine="0",` +
    `kv_cache_size_tokens="${blocks * BLOCK_TOKENS}",num_gpu_blocks="${blocks}"`;
  return [
    series('num_requests_running', 'gauge', engine, stats.running),
    series('num_requests_waiting', 'gauge', engine, stats.waiting + deferred),
    series('num_requests_waiting_by_reason', 'gauge', `${engine},reason="deferred"`, deferred),
    series('kv_cache_usage_perc', 'gauge', engine, stats.kvCacheUsage),
    series('num_preemptions_total', 'counter', engine, stats.preemptions),
    series('generation_tokens_total', 'counter', engine, stats.generatedTokens),
    series('cache_config_info', 'gauge', config, 1),
  ].join('');
}

function series(name: string, type: 'gauge' | 'counter', labels: string, value: number): string {
  return `# TYPE vllm:${name} ${type}\nvllm:${name}{${labels}} ${Number.isInteger(value) ? value.toFixed(1) : value}\n`;
}
