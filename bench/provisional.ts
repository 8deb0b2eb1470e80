// What a provisional verdict costs, as the queue deepens. Every waiting request is judged, with no sampling.
import { CARDS, chats, simulate } from '../tests/kit/virtual-engine.ts';
import { watchRun } from '../tests/kit/watch-run.ts';
import { options } from './options.ts';
import { table } from './report.ts';

const card = {
  ...CARDS['a fast card with large batches'],
  limits: { slots: 32, kvTokens: 400_000, tokenBudget: 8192 },
};
const [SHALLOW, DEEP] = [200, 2000];
/** The queue forms from 6 s to 7 s. These are far enough apart that no verdict can be used again. */
const LOOKS_AT_SECONDS = [8, 11, 15];

function floodOf(depth) {
  const queue = Array.from({ length: depth }, (_, index) => ({ at: 6 + index / depth, tokens: 200, output: 1 }));
  return simulate(card, [...chats(0, 5, 20), ...chats(5, 5.1, 600, { output: 3000 }).slice(0, 32), ...queue]);
}

/** It includes taking in the events, and the verdicts that move the counter of slow requests. */
function millisecondsEach(run, depth) {
  const { playTo, rowsAt } = watchRun(run);
  playTo(6);
  const before = process.cpuUsage();
  const slow = LOOKS_AT_SECONDS.map((second) => rowsAt(second).filter((row) => row.cause === 'queue_saturation'));
  const { user, system } = process.cpuUsage(before);
  if (slow.at(-1).length < depth) throw new Error(`Only ${slow.at(-1).length} of ${depth} were found to be queued.`);
  return (user + system) / 1000 / depth / LOOKS_AT_SECONDS.length;
}

export async function provisional(): Promise<void> {
  const [shallow, deep] = [floodOf(SHALLOW), floodOf(DEEP)];
  millisecondsEach(deep, DEEP); // Warms the compiler up.
  const rounds = Array.from({ length: options.rounds }, () => [
    millisecondsEach(shallow, SHALLOW),
    millisecondsEach(deep, DEEP),
  ]);
  const row = table('Provisional verdicts: CPU for each waiting request, each time that it is looked at', [
    `ms with ${SHALLOW} waiting`,
    `ms with ${DEEP} waiting`,
    'ratio',
  ]);
  row(
    rounds.map(([few]) => few),
    rounds.map(([, many]) => many),
    rounds.map(([few, many]) => many / few),
  );
}
