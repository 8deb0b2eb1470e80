// Replays recorded inputs through the tracker, and prints each request's attributes for `rig rescore --spans`.
import { readFileSync } from 'node:fs';
import { describeRequest, Tracker } from '@tokenwait/core';

for (const path of process.argv.slice(2)) {
  const tracker = new Tracker(
    { receivesEngineSpans: true },
    {
      onReport: (_key, report) =>
        console.log(JSON.stringify({ trace_id: report.record.traceId, attributes: describeRequest(report) })),
      onNotice: () => {},
    },
  );
  for (const line of readFileSync(path, 'utf8').split('\n')) if (line) tracker.apply(JSON.parse(line));
  tracker.flush();
}
