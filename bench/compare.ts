import { TOKENS, type Window } from './load/load.ts';
import { options } from './options.ts';
import { ranged, table } from './report.ts';
import { shuffledRounds, warmUp } from './rounds.ts';
import { type TargetName, withTargets } from './targets.ts';

type Windows = Map<TargetName, Window[]>;
type Figure = (window: Window) => number;

const LATENCIES: Record<string, Figure> = {
  'Added TTFT p50, ms': ({ ttft }) => ttft.p50,
  'Added TTFT p99, ms': ({ ttft }) => ttft.p99,
  'Added gap p50, ms': ({ gap }) => gap.p50,
  'Added gap p99, ms': ({ gap }) => gap.p99,
};
const cpu: Figure = ({ microsPerChunk }) => microsPerChunk;

function figures(windows: Windows, name: TargetName, figure: Figure): number[] {
  return (windows.get(name) ?? []).map(figure);
}

/** Round by round, so that a change in the machine's speed cancels out. */
function paired(ours: number[], theirs: number[], join: (a: number, b: number) => number): number[] {
  return ours.map((value, round) => join(value, theirs[round] ?? Number.NaN));
}

function added(windows: Windows, name: TargetName, figure: Figure, base: TargetName = 'direct'): number[] {
  return paired(figures(windows, name, figure), figures(windows, base, figure), (a, b) => a - b);
}

/** The proxies side by side. Loads go from light to heavy, since a process keeps the memory that it once needed. */
export function compare(): Promise<void> {
  return withTargets(['direct', 'nginx', 'LiteLLM', 'tokenwait, not observing', 'tokenwait'], async (targets) => {
    await warmUp(targets);
    for (const streams of options.streams) {
      for (const kilobytes of options.kilobytes) {
        print(`${streams} streams, ${kilobytes} KB prompts`, await shuffledRounds(targets, streams, 1000 * kilobytes));
      }
    }
  });
}

function print(title: string, windows: Windows): void {
  const row = table(title, ['', 'Chunks a second', ...Object.keys(LATENCIES), 'CPU for a chunk, µs', 'RSS, MB']);
  for (const name of windows.keys()) {
    row(
      name,
      figures(windows, name, ({ chunksPerSecond }) => chunksPerSecond),
      ...Object.values(LATENCIES).map((figure) => (name === 'direct' ? [] : added(windows, name, figure))),
      figures(windows, name, cpu),
      figures(windows, name, ({ megabytes }) => megabytes),
    );
  }
  const ratio = (of: (name: TargetName) => number[], other: TargetName, scale = 1): string =>
    ranged(paired(of('tokenwait'), of(other), (a, b) => (scale * a) / b)) || '?';
  const cpuOf = (name: TargetName): number[] => figures(windows, name, cpu);
  const ttftOf = (name: TargetName): number[] => added(windows, name, ({ ttft }) => ttft.p50);
  console.log(
    `\nCPU: ${ratio(cpuOf, 'nginx')} times nginx, ${ratio(cpuOf, 'tokenwait, not observing')} times not observing.`,
  );
  console.log(`Added TTFT: ${ratio(ttftOf, 'LiteLLM', 100)} % of LiteLLM's.`);
}

/** What `wrapFetch` and the span processor add to a gateway. */
export function library(): Promise<void> {
  return withTargets(['gateway alone', 'gateway with the library'], async (targets) => {
    await warmUp(targets);
    const windows = await shuffledRounds(targets, 100, 2000);
    const perRequest: Figure = ({ microsPerChunk }) => (microsPerChunk * TOKENS) / 1000;
    const row = table('The library: 100 streams, 2 KB prompts', ['', 'CPU for a request, ms', 'RSS, MB']);
    const memory: Figure = ({ megabytes }) => megabytes;
    for (const name of windows.keys()) row(name, figures(windows, name, perRequest), figures(windows, name, memory));
    row(
      'added',
      ...[perRequest, memory].map((figure) => added(windows, 'gateway with the library', figure, 'gateway alone')),
    );
  });
}
