// Replays a recording that tests/accuracy/cut-recording.mjs made, and pairs each span with the rig's truth.
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { describeRequest, Tracker } from '@tokenwait/core';
import { expect } from 'vitest';

/** `edit` may change each event, and `settings` are the tracker's. */
export function replay(name, { edit = (_event) => {}, settings = {} } = {}) {
  const { events, truths } = JSON.parse(
    gunzipSync(readFileSync(new URL(`../verdicts/recordings/${name}.json.gz`, import.meta.url))),
  );
  const spans = new Map();
  const onReport = (_key, report) => spans.set(report.record.traceId, describeRequest(report));
  const tracker = new Tracker(settings, { onReport, onNotice: () => {} });
  for (const event of events) {
    edit(event);
    tracker.apply(event);
  }
  tracker.apply({ type: 'flush' });
  return truths.map((truth) => ({ truth, span: spans.get(truth.id) }));
}

/** The part that is half as large again as any other, if there is one. */
export function clearLeader({ baseline: _, ...seconds }) {
  const [first, second] = Object.entries(seconds).sort((a, b) => b[1] - a[1]);
  return first && first[1] > 1.5 * (second?.[1] ?? 0) ? first[0] : undefined;
}

export function slowFor(name, cause, options) {
  const found = replay(name, options).filter(({ truth }) => truth.ttft > 0.55 && clearLeader(truth.seconds) === cause);
  expect(found.length).toBeGreaterThanOrEqual(2);
  return found;
}
