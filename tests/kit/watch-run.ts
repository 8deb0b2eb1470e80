import { Tracker } from '@tokenwait/core';

/** Plays a run of the virtual engine up to each moment that is asked for, as a live proxy would see it. */
export function watchRun({ timed }, settings = {}) {
  const events = timed.toSorted((a, b) => a[0] - b[0]);
  const [countedSlow, reports] = [[], new Map()];
  let [next, now] = [0, 0];
  const tracker = new Tracker(settings, {
    onReport: (key, report) => reports.set(key, report),
    onNotice: () => {},
    onSlow: (key, _replica, cause) => countedSlow.push({ key, cause, at: now }),
  });
  const playTo = (time) => {
    for (; next < events.length && events[next][0] <= time; next++) {
      now = events[next][0];
      tracker.apply(events[next][1]);
    }
  };
  const rowsAt = (time, limit = Infinity) => {
    playTo(time);
    return tracker.provisionalRows({ now: time, epochMs: 1000 * time, limit });
  };
  return { tracker, countedSlow, reports, playTo, rowsAt };
}
