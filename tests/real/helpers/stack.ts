import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import type { Child } from './child.ts';
import { startCollector } from './collector.ts';
import { type Jaeger, startJaeger } from './jaeger.ts';
import { type RunningProxy, startProxy } from './proxy.ts';
import { MODEL, type Rig } from './rig.ts';
import { newCaller, readWaterfall } from './waterfall.ts';

export interface Stack {
  proxy: RunningProxy;
  jaeger: Jaeger;
  openai: OpenAI;
  anthropic: Anthropic;
  stop(): Promise<void>;
}

/** Clients, a proxy in front of the rig, a Collector and Jaeger. It takes the rig's span port, so one at a time. */
export async function startStack(rig: Rig, proxyFlags: string[] = []): Promise<Stack> {
  const started: Child[] = [];
  const keep = <T extends Child>(child: T): T => {
    started.unshift(child);
    return child;
  };
  const stop = async (): Promise<void> => {
    for (const child of started) await child.stop();
  };
  try {
    const jaeger = keep(await startJaeger());
    const collector = keep(await startCollector(jaeger.otlpUrl));
    const flags = ['--upstream', rig.url, '--gpu-metrics', rig.gpuMetricsUrl, '--admin-port', `${rig.spanPort}`];
    const proxy = keep(await startProxy([...flags, ...proxyFlags], { OTEL_EXPORTER_OTLP_ENDPOINT: collector.otlpUrl }));
    await proxy.waitForOutput(/scheduler: Reading/);
    await proxy.waitForOutput(/GPU: Reading/);
    const openai = new OpenAI({ baseURL: `${proxy.url}/v1`, apiKey: 'unused', maxRetries: 0 });
    const anthropic = new Anthropic({ baseURL: proxy.url, apiKey: 'unused', authToken: null, maxRetries: 0 });

    // vLLM's exporter backs off while nothing listens. One span that gets through shows that it has caught up.
    const caller = newCaller();
    await openai.completions.create({ model: MODEL, prompt: 'Ready?', max_tokens: 1 }, { headers: caller.headers });
    await readWaterfall(jaeger, caller);
    return { proxy, jaeger, openai, anthropic, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
