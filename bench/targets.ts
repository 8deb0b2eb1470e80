import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Counts } from '@tokenwait/pipeline';
import { freePort } from '../tests/kit/ports.ts';
import { Engine } from './load/engine.ts';
import { options } from './options.ts';
import { type Program, startProgram } from './program.ts';

/** A way to reach an engine. Each has an engine of its own, so that no proxy sees another's traffic in the gauges. */
export interface Target extends Program {
  name: TargetName;
  url: string;
  engine: Engine;
}

type Start = (engine: Engine, port: number) => Promise<Program & { url?: string }>;
export type TargetName = keyof typeof STARTS;

const CHAT = '/v1/chat/completions';
const folder = mkdtempSync(join(tmpdir(), 'tokenwait-bench-'));
process.on('exit', () => rmSync(folder, { recursive: true }));

function installed(group: 'nginx' | 'bench', name: string): string {
  const tools = execFileSync('tests/real/tools/install.sh', [group], { stdio: ['ignore', 'pipe', 'inherit'] });
  return join(tools.toString().trim(), name);
}

function written(name: string, text: string): string {
  writeFileSync(join(folder, name), text);
  return join(folder, name);
}

function asFlags(flags: object): string[] {
  return Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
}

const direct: Start = async (engine) => ({
  url: engine.url + CHAT,
  cpuMs: () => ({ process: Number.NaN, mainThread: Number.NaN }),
  megabytes: () => Number.NaN,
  stop: async () => {},
});

/** Set up for streaming: no buffering of replies, upstream keep-alive, and no body written to disk. */
const nginx: Start = (engine, port) => {
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((use) => `${use}_temp_path ${use};`);
  const config = `daemon off; master_process off; pid nginx.pid;
    events { worker_connections 16384; }
    http {
      access_log off; ${temporary.join(' ')}
      client_max_body_size 64m; client_body_buffer_size 64m;
      upstream engine { server ${new URL(engine.url).host}; keepalive 1024; keepalive_timeout 3s; }
      server {
        listen 127.0.0.1:${port};
        location / { proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }
      }
    }`;
  const command = [installed('nginx', 'nginx'), '-p', folder, '-c', written('nginx.conf', config), '-e', 'stderr'];
  return startProgram(command, `http://127.0.0.1:${port}/v1/models`);
};

/** vLLM's own router, which is written in Rust, with a policy that does no work and no log of requests. */
const router: Start = async (engine, port) => {
  const flags = {
    host: '127.0.0.1',
    port,
    'worker-urls': engine.url,
    policy: 'round_robin',
    'prometheus-port': await freePort(),
    'log-level': 'error',
  };
  const command = [installed('bench', 'vllm-router/bin/vllm-router'), ...asFlags(flags)];
  const program = await startProgram(command, `http://127.0.0.1:${port}/v1/models`);
  // Its main thread is Python's, and only waits for those that forward.
  return { ...program, cpuMs: () => ({ ...program.cpuMs(), mainThread: Number.NaN }) };
};

/** The proxy does not observe a route that it does not know, which is how we measure forwarding alone. */
function tokenwait(observed: boolean, moreFlags: string[] = []): Start {
  return async (engine, port) => {
    const adminPort = await freePort();
    const flags = { upstream: engine.url, 'gpu-metrics': `${engine.url}/gpu`, port, 'admin-port': adminPort };
    const command = [...options.command, 'proxy', ...asFlags(flags), ...moreFlags];
    const program = await startProgram([process.execPath, ...command], `http://127.0.0.1:${port}/v1/models`, {
      OTEL_EXPORTER_OTLP_ENDPOINT: engine.url,
    });
    const check = observed ? checkCounts : checkNoneObserved;
    const stop = (): Promise<void> => check(`http://127.0.0.1:${adminPort}/status`).finally(program.stop);
    return { ...program, stop, url: `http://127.0.0.1:${port}${observed ? CHAT : '/unobserved/chat'}` };
  };
}

function gateway(observed: boolean): Start {
  return async (engine, port) => {
    const command = [process.execPath, join(import.meta.dirname, 'gateway.mjs'), engine.url, `${port}`, `${observed}`];
    const status = `http://127.0.0.1:${port}/status`;
    const program = await startProgram(command, status);
    return observed ? { ...program, stop: () => checkCounts(status).finally(program.stop) } : program;
  };
}

/** Figures count only if every request was observed and exported: a proxy that sheds work would look cheap. */
async function checkCounts(url: string): Promise<void> {
  const counts = (await (await fetch(url)).json()) as Counts & { unobservedRequests?: number };
  const { exportedRequests = 0, droppedRequests } = counts.exporters.otlp ?? {};
  if (exportedRequests === 0 || droppedRequests !== 0 || counts.internalErrors > 0 || counts.unobservedRequests) {
    throw new Error(`Telemetry was lost, so the figures above do not count: ${JSON.stringify(counts)}`);
  }
}

async function checkNoneObserved(url: string): Promise<void> {
  const { requestsStarted } = (await (await fetch(url)).json()) as Counts;
  if (requestsStarted > 0) throw new Error(`The proxy that was only to forward observed ${requestsStarted} requests.`);
}

const STARTS = {
  direct,
  nginx,
  'vllm-router': router,
  'tokenwait, not observing': tokenwait(false),
  tokenwait: tokenwait(true),
  'tokenwait, variant': tokenwait(true, options.variant),
  'gateway alone': gateway(false),
  'gateway with the library': gateway(true),
};

/** Runs `work` with the targets started, but for those that `--without` names. */
export async function withTargets(names: TargetName[], work: (targets: Target[]) => Promise<void>): Promise<void> {
  const targets: Target[] = [];
  for (const name of names.filter((each) => !options.without.includes(each))) {
    const [engine, port] = [await new Engine().start(), await freePort()];
    targets.push({ name, engine, url: `http://127.0.0.1:${port}${CHAT}`, ...(await STARTS[name](engine, port)) });
  }
  await work(targets);
  for (const target of targets) {
    await target.stop();
    target.engine.stop();
  }
}
