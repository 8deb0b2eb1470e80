import { EVENTS_VERSION } from '@tokenwait/core';
import { Pipeline } from '@tokenwait/pipeline';
import { serverSpans } from '../../packages/proxy/src/worker/server-spans.ts';

/** The spans of a run that tests/accuracy/record-inputs.mjs recorded. */
export async function replay(recording: string, version = '', changes: object = {}) {
  const [header, ...events] = recording
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  if (header.version !== EVENTS_VERSION) throw new Error(`The recording is not of version ${EVENTS_VERSION}.`);
  const { reportsPerTick, ttftTargetByModel, ...settings } = header.settings;
  const spans = [];
  const memory = {
    export(batch, done) {
      spans.push(...batch);
      done({ code: 0 });
    },
    shutdown: async () => {},
  };
  const pipeline = new Pipeline(
    {
      ...settings,
      ...changes,
      ttftTargetByModel: new Map(ttftTargetByModel),
      exporters: { memory },
      maxQueuedSpans: 2 ** 30,
    },
    { reportsPerTick, spanOf: serverSpans(version) },
  );
  for (const event of events) pipeline.apply(event);
  await pipeline.shutdown();
  if (pipeline.counts.internalErrors > 0) throw new Error('The pipeline threw an exception.');
  return spans;
}
