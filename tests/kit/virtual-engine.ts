// Drives the simulator in virtual time: minutes of traffic on any card become tracker events in milliseconds.
import { describeRequest, Scheduler, stepSeconds, Tracker, withEngineTiming } from '@tokenwait/core';

/** Each is a `CostModel`, without its cost of attention, and the scheduler's limits. */
export const CARDS = {
  'a fast card with large batches': {
    step: 0.006,
    perSequence: 0.00004,
    perContextToken: 2e-8,
    perToken: 0.00002,
    limits: { slots: 128, kvTokens: 400_000, tokenBudget: 8192 },
  },
  'a slow card with a small budget': {
    step: 0.04,
    perSequence: 0.0002,
    perContextToken: 1e-7,
    perToken: 0.0003,
    limits: { slots: 12, kvTokens: 30_000, tokenBudget: 512 },
  },
};

/** A prefill token costs twice as much after a context of this many tokens. */
const PREFILL_DOUBLES_AT_TOKENS = 50_000;
/** The API server sends a step's chunks one after another. */
const SECONDS_BETWEEN_CHUNKS = 0.00002;

export function seeded(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return state / 2 ** 32;
  };
}

/** Short chats at `rate` a second. */
export function chats(from, to, rate, extra = {}) {
  const random = seeded(Math.round(from * 1000 + rate * 7 + 1));
  const calls = [];
  for (let at = from; at < to; at += Math.log(1 / (1 - random())) / rate) {
    calls.push({ at, tokens: 60 + Math.round(random() * 340), output: 20 + Math.round(random() * 40), ...extra });
  }
  return calls;
}

/**
 * `calls` have `at`, `tokens` and `output`, and may have `name`, `streamed`, `streamInterval`, `giveUpAfter`, `unseen`
 * and more. `slowdown` multiplies a step's time, and `addedSeconds` adds to it. Both get the time and the number running.
 */
export function simulate(card, calls, options = {}) {
  const { replica = 'a', timings = true, gauges = true, slowdown = () => 1, addedSeconds = () => 0 } = options;
  const engine = new Scheduler({ blockTokens: 16, ...card.limits });
  const costs = { perAttentionPair: card.perToken / PREFILL_DOUBLES_AT_TOKENS, ...card };
  const random = seeded(7);
  const pending = calls.map((call, index) => ({ streamed: true, name: `${replica}${index}`, ...call }));
  pending.sort((a, b) => a.at - b.at);
  /** For each open call, its sequence. */
  const open = new Map();
  const timed = [];
  const emit = (call, at, event) => call?.unseen || timed.push([at, event]);
  let [now, scrapedAt, chunksOfStep] = [0, 0, 0];

  const startOf = ({ name, at, streamed, tokens, tenant, model, reuse }) => ({
    traceId: name,
    spanId: 's',
    startedAt: at,
    sentAt: at + 0.001,
    replica,
    generates: true,
    streamed,
    sequences: 1,
    tenant,
    model,
    prompt: { bytes: Math.round(tokens * (3.6 + (tokens % 9) / 10)), reuse },
  });
  const end = (call, endedAt, outcome) => {
    open.delete(call);
    let record = { ...startOf(call), endedAt, outcome };
    if (call.streamed) record = { ...record, headersAt: call.headersAt, firstTokenAt: call.firstAt };
    if (outcome === 'ok') {
      Object.assign(record, {
        inputTokens: call.tokens,
        outputTokens: call.output,
        cachedTokens: timings ? 0 : undefined,
      });
      const [queue, prefill] = [call.scheduledAt - call.queuedAt, call.firstAt - call.scheduledAt];
      if (timings)
        record = withEngineTiming(record, { source: 'response', queue, prefill, decode: now - call.firstAt });
    }
    emit(call, endedAt, { type: 'ended', key: `${call.name}-s`, record });
  };
  const scrapeUntil = (to, { running, waiting, kvCacheUsage, preemptions, generatedTokens }) => {
    for (; gauges && scrapedAt < to; scrapedAt += 0.25) {
      const counters = { preemptionsTotal: preemptions, generationTokensTotal: generatedTokens };
      const sample = {
        at: scrapedAt,
        running,
        waiting,
        kvCacheUsage,
        kvCacheTokens: card.limits.kvTokens,
        ...counters,
      };
      emit(undefined, scrapedAt, { type: 'scheduler', replica, sample });
    }
  };
  const onToken = (call, { generated, scheduledAt }) => {
    const at = now + SECONDS_BETWEEN_CHUNKS * chunksOfStep++;
    call.scheduledAt = scheduledAt;
    call.firstAt ??= at;
    call.unsentCharacters = (call.unsentCharacters ?? 0) + 1 + ((generated * 5 + call.tokens) % 7);
    if (call.streamed && ((generated - 1) % (call.streamInterval ?? 1) === 0 || generated === call.output)) {
      emit(call, at, { type: 'output', key: `${call.name}-s`, at, textLength: call.unsentCharacters });
      call.unsentCharacters = 0;
    }
    if (generated === call.output) end(call, at + 0.00001, 'ok');
  };

  for (let next = 0; next < pending.length || open.size > 0; ) {
    for (; next < pending.length && pending[next].at + 0.004 <= now; next++) {
      const call = Object.assign(pending[next], { queuedAt: now, headersAt: pending[next].at + 0.004 });
      const key = `${call.name}-s`;
      open.set(call, engine.add({ promptTokens: call.tokens, outputTokens: call.output, call }));
      emit(call, call.at + 0.001, { type: 'sent', key, at: call.at + 0.001, request: startOf(call) });
      if (call.streamed) emit(call, call.headersAt, { type: 'headers', key, at: call.headersAt });
    }
    for (const [call, sequence] of open) {
      if (call.firstAt !== undefined || !(now > call.at + call.giveUpAfter)) continue;
      engine.remove(sequence);
      end(call, call.at + call.giveUpAfter, 'client_closed');
    }
    if (open.size === 0) {
      now = Math.max(now, (pending[next]?.at ?? now) + 0.004);
      scrapeUntil(now, engine.stats);
      continue;
    }
    // The gauges show the last step's end for as long as this one runs.
    const before = engine.stats;
    const jitter = 0.97 + 0.06 * random();
    const seconds = stepSeconds(costs, engine.startStep(now));
    now += seconds * slowdown(now, before.running) * jitter + addedSeconds(now, before.running);
    scrapeUntil(now, before);
    chunksOfStep = 0;
    for (const sequence of engine.finishStep(now)) onToken(sequence.request.call, sequence);
  }
  for (let at = 0; at < now + 1; at += 0.1) timed.push([at, { type: 'tick', at }]);
  return { timed, calls: pending };
}

/** Gives each request's attributes by name, with `reportedAt` and `report`, and the notices with their times. */
export function track(runs, settings = {}) {
  const [spans, notices] = [new Map(), []];
  let now = 0;
  const tracker = new Tracker(settings, {
    onReport: (_key, report) =>
      spans.set(report.record.traceId, { ...describeRequest(report), report, reportedAt: now }),
    onNotice: (notice) => notices.push({ ...notice, at: now }),
  });
  for (const [at, event] of [runs]
    .flat()
    .flatMap(({ timed }) => timed)
    .sort((a, b) => a[0] - b[0])) {
    now = at;
    tracker.apply(event);
  }
  tracker.apply({ type: 'flush' });
  return { spans, notices, slow: [...spans.values()].filter((span) => span['tokenwait.slow']) };
}

export function shareWith(spans, name, value) {
  return spans.filter((span) => span[name] === value).length / spans.length;
}
