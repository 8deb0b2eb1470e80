import { spawnSync } from 'node:child_process';
import { copyFile, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { freePort } from '../../kit/ports.ts';
import { type Child, startChild } from './child.ts';
import { inRepository, installed } from './paths.ts';

export interface Sample {
  labels: Record<string, string>;
  value: number;
}

export interface Prometheus extends Child {
  /** The `data` of a reply from `/api/v1/PATH`. */
  api<Data>(path: string, parameters?: Record<string, string>): Promise<Data>;
  query(expr: string): Promise<Sample[]>;
}

const tool = (name: 'prometheus' | 'promtool'): string => join(dirname(installed('jaeger')), name);

export function promtool(args: string[], input?: string): { status: number | null; output: string } {
  const { status, stdout, stderr, error } = spawnSync(tool('promtool'), args, { input, encoding: 'utf8' });
  if (error) throw error;
  return { status, output: stdout + stderr };
}

/** Runs the example's configuration and rules, with another target. Every interval is 1 s, unless `shippedIntervals` is set. */
export async function startPrometheus(adminUrl: string, { shippedIntervals = false } = {}): Promise<Prometheus> {
  const folder = await mkdtemp(join(tmpdir(), 'tokenwait-prometheus-'));
  const example = await readFile(inRepository('examples/prometheus/prometheus.yml'), 'utf8');
  if (!example.includes('"proxy:8081"')) throw new Error('The example no longer scrapes proxy:8081.');
  const config = example.replace('proxy:8081', new URL(adminUrl).host);
  const quickened = config.replace(/_interval: \w+/g, '_interval: 1s');
  await writeFile(join(folder, 'prometheus.yml'), shippedIntervals ? config : quickened);
  await copyFile(inRepository('examples/prometheus/rules.yml'), join(folder, 'rules.yml'));
  const address = `127.0.0.1:${await freePort()}`;
  const child = startChild(tool('prometheus'), [
    `--config.file=${folder}/prometheus.yml`,
    `--storage.tsdb.path=${folder}/data`,
    `--web.listen-address=${address}`,
    '--enable-feature=exemplar-storage',
  ]);
  await child.waitForUrl(`http://${address}/-/ready`);

  const api = async <Data>(path: string, parameters = {}): Promise<Data> => {
    const response = await fetch(`http://${address}/api/v1/${path}?${new URLSearchParams(parameters)}`);
    const body = await response.text();
    if (!response.ok) throw new Error(`Prometheus answered ${JSON.stringify(parameters)} with ${body}`);
    return JSON.parse(body).data;
  };
  return {
    ...child,
    api,
    async query(query) {
      type Vector = { result: { metric: Sample['labels']; value: [number, string] }[] };
      const { result } = await api<Vector>('query', { query });
      return result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }));
    },
    stop: () => child.stop().then(() => rm(folder, { recursive: true, force: true })),
  };
}

/** The metrics that a query names: its words, less labels, ranges, functions and operators. */
export function metricsIn(expr: string): string[] {
  const bare = expr.replace(/\{[^}]*\}|\[[^\]]*\]|\b(by|on)\s*\([^)]*\)/g, ' ');
  const words = bare.match(/\b[a-z][\w:]*\b(?!\s*\()/g) ?? [];
  return words.filter((word) => !['and', 'or', 'unless', 'bool'].includes(word));
}
