import { type Child, startChild } from './child.ts';
import { inRepository } from './paths.ts';

export const MODEL = 'rig';
export const SLOTS = 32;

interface Ports {
  port: number;
  gpuPort: number;
  spanPort: number;
}

export interface Rig {
  url: string;
  gpuMetricsUrl: string;
  /** vLLM sends its own spans here. A proxy gets them by taking it as its admin port. */
  spanPort: number;
}

export function rigAt({ port, gpuPort, spanPort }: Ports): Rig {
  return { url: `http://127.0.0.1:${port}`, gpuMetricsUrl: `http://127.0.0.1:${gpuPort}/metrics`, spanPort };
}

export async function startRig(ports: Ports): Promise<Child> {
  const child = startChild(
    inRepository('rig/rig'),
    [
      ...['serve', '--port', `${ports.port}`, '--gpu-port', `${ports.gpuPort}`, '--'],
      ...['--enable-auto-tool-choice', '--tool-call-parser', 'hermes', '--reasoning-parser', 'qwen3'],
      ...['--otlp-traces-endpoint', `http://127.0.0.1:${ports.spanPort}/v1/traces`],
    ],
    { OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: 'http/protobuf', OTEL_BSP_SCHEDULE_DELAY: '100', OTEL_SERVICE_NAME: 'vllm' },
  );
  // The first start compiles vLLM's Python files and downloads a tokenizer.
  await child.waitForUrl(`${rigAt(ports).url}/health`, 20 * 60_000);
  return child;
}

/** Request fields that make the rig recite `reply`. Its reasoning parser takes all text for reasoning unless told. */
export function reciting(reply: string): object {
  return { vllm_xargs: { reply }, chat_template_kwargs: { enable_thinking: reply.startsWith('<think>') } };
}

/** One of vLLM's own series, such as `num_requests_running`. */
export async function gauge({ url }: Rig, name: string): Promise<number> {
  const page = await (await fetch(`${url}/metrics`)).text();
  const value = new RegExp(`^vllm:${name}\\{.*\\} (\\S+)$`, 'm').exec(page)?.[1];
  if (value === undefined) throw new Error(`vLLM has no series ${name}.`);
  return Number(value);
}
