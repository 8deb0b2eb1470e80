// Plays traffic on several replicas of one engine, in virtual time. The same input always gives the same result.
import { highest } from '../numbers.ts';
import { partitionPoint } from '../series.ts';
import { Router, type Routing } from './routing.ts';
import { type Job, type Limits, Scheduler, type Sequence } from './scheduler.ts';
import { type CostModel, stepSeconds } from './step-cost.ts';

/** Times are in seconds. */
export interface Call extends Job {
  at: number;
  /** From then until the engine has it: the upload, the chat template and the tokenizer. */
  frontendSeconds: number;
  /** Where it goes if there is no `routing`. */
  replica: number;
  tenant?: string;
  /** Its client leaves if there is no token by then. */
  giveUpAfter?: number;
  /** In place of `at`: its client sends it this long after the end of the call with that index. */
  follows?: { index: number; seconds: number };
}

export interface Deployment {
  limits: Limits;
  costs: CostModel;
  replicas: number;
  routing?: Routing;
  /** A gateway holds back this tenant's requests beyond so many at once. The time held counts in their TTFT. */
  tenantCap?: { tenant: string; requests: number };
}

/** Each list has a value for each call, in seconds. Only `ttft` is known of a call that gave up: the others are NaN. */
export interface Simulated {
  ttft: Float64Array;
  /** The same, less the wait for the end of the step that it arrived during. */
  ttftInWholeSteps: Float64Array;
  prefill: Float64Array;
  decode: Float64Array;
  longestGap: Float64Array;
  /** How large the steps were: the mean, over all tokens of each kind, of how many shared their step. */
  stepSize: { sequences: number; prefillTokens: number };
}

interface Sent extends Job {
  index: number;
  call: Call;
  sentAt: number;
  /** When it next moves on: to the router, and then to its engine. */
  dueAt: number;
}

interface Replica {
  index: number;
  scheduler: Scheduler<Sent>;
  inbox: Sent[];
  impatient: Sequence<Sent>[];
  stepping: boolean;
  /** The end of its step, or else its next arrival. */
  dueAt: number;
}

function insert(queue: Sent[], sent: Sent): void {
  queue.splice(
    partitionPoint(queue, ({ dueAt }) => dueAt <= sent.dueAt),
    0,
    sent,
  );
}

/** `calls` are in order of `at`. */
export function simulate(calls: readonly Call[], deployment: Deployment): Simulated {
  const { limits, costs, routing, tenantCap } = deployment;
  const unknown = (): Float64Array => new Float64Array(calls.length).fill(Number.NaN);
  const result = {
    ttft: unknown(),
    ttftInWholeSteps: unknown(),
    prefill: unknown(),
    decode: unknown(),
    longestGap: unknown(),
  };
  const router = new Router(routing ?? 'round-robin', deployment.replicas, limits.slots);
  const replicas = router.openRequests.map(
    (_, index): Replica => ({
      index,
      scheduler: new Scheduler(limits),
      inbox: [],
      impatient: [],
      stepping: false,
      dueAt: Infinity,
    }),
  );
  const successors = new Map(calls.flatMap(({ follows }, index) => (follows ? [[follows.index, index] as const] : [])));
  /** Calls that the end of another has set off. */
  const released: Sent[] = [];
  const capped = { held: [] as Sent[], let: 0, places: tenantCap?.requests ?? 0 };
  const sums = { sequences: 0, sequencesSquared: 0, prefill: 0, prefillSquared: 0 };

  const sentOf = (index: number, sentAt: number): Sent => {
    const call = calls[index] as Call;
    const { promptTokens, outputTokens, prefixes, warmTokens } = call;
    return { promptTokens, outputTokens, prefixes, warmTokens, index, call, sentAt, dueAt: sentAt };
  };
  const route = (sent: Sent, now: number): void => {
    const replica = replicas[routing ? router.choose(sent) : sent.call.replica] as Replica;
    router.sent(sent, replica.index);
    (router.openRequests[replica.index] as number)++;
    sent.dueAt = now + sent.call.frontendSeconds;
    insert(replica.inbox, sent);
    if (!replica.stepping) replica.dueAt = Math.min(replica.dueAt, sent.dueAt);
  };
  const send = (sent: Sent): void => {
    if (tenantCap && sent.call.tenant === tenantCap.tenant && capped.places-- <= 0) capped.held.push(sent);
    else route(sent, sent.sentAt);
  };
  const end = (replica: Replica, sequence: Sequence<Sent>, now: number): void => {
    const { index, call, sentAt } = sequence.request;
    result.ttft[index] = sequence.generated > 0 ? sequence.firstTokenAt - sentAt : (call.giveUpAfter as number);
    result.ttftInWholeSteps[index] = call.frontendSeconds + sequence.firstTokenAt - sequence.queuedAt;
    result.prefill[index] = sequence.firstTokenAt - sequence.scheduledAt;
    result.decode[index] = sequence.tokenAt - sequence.firstTokenAt;
    result.longestGap[index] = sequence.longestGap || Number.NaN;
    (router.openRequests[replica.index] as number)--;
    const next = successors.get(index);
    if (next !== undefined) insert(released, sentOf(next, now + (calls[next]?.follows?.seconds ?? 0)));
    if (tenantCap && call.tenant === tenantCap.tenant && capped.places++ < 0)
      route(capped.held[capped.let++] as Sent, now);
  };
  const stillWaits = (replica: Replica, sequence: Sequence<Sent>, now: number): boolean => {
    const { sentAt, call } = sequence.request;
    if (sequence.generated > 0) return false;
    if (now <= sentAt + (call.giveUpAfter as number)) return true;
    replica.scheduler.remove(sequence);
    end(replica, sequence, now);
    return false;
  };
  const advance = (replica: Replica, now: number): void => {
    const { scheduler, inbox } = replica;
    if (replica.impatient.length > 0)
      replica.impatient = replica.impatient.filter((sequence) => stillWaits(replica, sequence, now));
    if (replica.stepping)
      for (const sequence of scheduler.finishStep(now)) if (sequence.state === 'ended') end(replica, sequence, now);
    while (inbox.length > 0 && (inbox[0] as Sent).dueAt <= now) {
      const sequence = scheduler.add(inbox.shift() as Sent);
      if (sequence.request.call.giveUpAfter !== undefined) replica.impatient.push(sequence);
    }
    const work = scheduler.startStep(now);
    replica.stepping = work !== undefined;
    replica.dueAt = work ? now + stepSeconds(costs, work) : (inbox[0]?.dueAt ?? Infinity);
    if (!work) return;
    sums.sequences += work.sequences;
    sums.sequencesSquared += work.sequences * work.sequences;
    sums.prefill += work.prefillTokens;
    sums.prefillSquared += work.prefillTokens * work.prefillTokens;
  };

  const advanceFirst = (first: Replica): void => {
    const now = first.dueAt;
    if (!limits.ranksStepTogether) return void advance(first, now);
    // A rank with no work runs a dummy batch, and each waits for the slowest. See `DPEngineCoreProc` in vllm/v1/engine/core.py.
    for (const replica of replicas) advance(replica, now);
    const endAt = highest(replicas.map(({ stepping, dueAt }) => (stepping ? dueAt : undefined)));
    if (endAt !== undefined) for (const replica of replicas) Object.assign(replica, { stepping: true, dueAt: endAt });
  };

  for (let next = 0; ; ) {
    while (next < calls.length && (calls[next] as Call).follows) next++;
    let first = replicas[0] as Replica;
    for (const replica of replicas) if (replica.dueAt < first.dueAt) first = replica;
    const arrivalAt = next < calls.length ? (calls[next] as Call).at : Infinity;
    const releaseAt = released.length > 0 ? (released[0] as Sent).dueAt : Infinity;
    if (first.dueAt < Math.min(arrivalAt, releaseAt)) advanceFirst(first);
    else if (releaseAt < arrivalAt) send(released.shift() as Sent);
    else if (next < calls.length) send(sentOf(next++, arrivalAt));
    else break;
  }
  const stepSize = {
    sequences: sums.sequencesSquared / sums.sequences,
    prefillTokens: sums.prefillSquared / sums.prefill,
  };
  return { ...result, stepSize };
}
