// Plays a result file of `vllm bench serve --save-detailed` as `explain` does, but with faults in its delivery.
import { replayOf } from '../../packages/analysis/src/benchmarks/events.ts';
import { vllmBenchRun } from '../../packages/analysis/src/benchmarks/vllm-bench.ts';
import { seeded } from './virtual-engine.ts';

/** After a pause, the chunks that piled up are read this far apart. */
const CATCH_UP_SECONDS_PER_CHUNK = 0.00005;

/**
 * Gives `{ timed }` for `track`.
 *
 * `jitter` delays each chunk by up to that many seconds. `pauses` holds all chunks up for up to `seconds`, about once in
 * `every` seconds, and then lets them catch up, as a busy API server or network does.
 */
export function replayBenchmark(file, { gauges = true, jitter = 0, pauses = undefined, seed = 1 } = {}) {
  const run = vllmBenchRun(file);
  const streams = run.requests.map(({ sentAt, chunksAfter }) => chunksAfter.map((after) => ({ at: sentAt + after })));
  delay(streams, jitter, pauses, seeded(seed));
  for (const [index, request] of run.requests.entries())
    request.chunksAfter = streams[index].map(({ at }) => at - request.sentAt);
  return { timed: [...replayOf(run).events].filter(([, { type }]) => gauges || type !== 'scheduler') };
}

function delay(streams, jitter, pauses, random) {
  const nextPauseAfter = (at) => (pauses ? at + 2 * pauses.every * random() : Infinity);
  let [pauseAt, freeAt] = [nextPauseAfter(0), 0];
  for (const chunk of pauses ? streams.flat().sort((a, b) => a.at - b.at) : []) {
    for (; pauseAt <= chunk.at; pauseAt = nextPauseAfter(pauseAt))
      freeAt = Math.max(freeAt, pauseAt + pauses.seconds * random());
    if (chunk.at < freeAt) chunk.at = freeAt += CATCH_UP_SECONDS_PER_CHUNK;
  }
  for (const chunks of streams) {
    let previous = 0;
    for (const chunk of chunks) previous = chunk.at = Math.max(previous, chunk.at + jitter * random());
  }
}
