import { setTimeout as delay } from 'node:timers/promises';
import { Load, type Window } from './load/load.ts';
import { options } from './options.ts';
import type { Target, TargetName } from './targets.ts';

const [RAMP_MS, SETTLE_MS, WINDOW_MS] = [500, 200, 4000];

/** Lets V8 compile the hot path, which takes half a minute on a full core, and tokenwait learn the engine. */
export async function warmUp(targets: Target[]): Promise<void> {
  for (const target of targets) {
    if (target.name === 'direct' || target.name === 'nginx') continue;
    const load = await new Load(target, 2000).grow(target.name === 'LiteLLM' ? 10 : 200, RAMP_MS);
    await delay(target.name === 'LiteLLM' ? 2000 : 30_000);
    await finish(load, target);
  }
}

/** Measures each target once in each round, in a new order each time. */
export async function shuffledRounds(
  targets: Target[],
  streams: number,
  promptBytes: number,
): Promise<Map<TargetName, Window[]>> {
  const windows = new Map(targets.map(({ name }) => [name, [] as Window[]]));
  for (let round = 0; round < options.rounds; round++) {
    const order = targets.map((target) => ({ target, rank: Math.random() })).sort((a, b) => a.rank - b.rank);
    for (const { target } of order) {
      const load = await new Load(target, promptBytes).grow(streams, RAMP_MS);
      await delay(SETTLE_MS);
      windows.get(target.name)?.push(await load.measure(() => delay(WINDOW_MS)));
      await finish(load, target);
    }
  }
  return windows;
}

/** All proxies share a core, so the next one has to wait until this one has cleared up. */
export async function finish(load: Load, target: Target): Promise<void> {
  load.stop();
  for (let before = Number.NEGATIVE_INFINITY; target.cpuMs() - before > 10; await delay(100)) before = target.cpuMs();
}
