import { joinLegs, rowOf } from '@tokenwait/core';
import { replay } from './replay.ts';

export { readSource } from '@tokenwait/analysis';

/** The requests of several proxies' recorded events, with their legs joined. */
export async function rowsOfRecordings(recordings: string[]) {
  const spans = (await Promise.all(recordings.map((recording) => replay(recording)))).flat();
  const seconds = ([whole, nanos]) => whole + nanos / 1e9;
  const rows = spans
    .filter(({ attributes }) => 'tokenwait.outcome' in attributes)
    .map((span) =>
      rowOf(
        { ...span.spanContext(), startMs: seconds(span.startTime) * 1000, duration: seconds(span.duration) },
        span.attributes,
      ),
    );
  return joinLegs(rows);
}
