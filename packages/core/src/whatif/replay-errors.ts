// Replays a part of the recording under a candidate engine, and says how far each request's times are from its own.
import { clamp, sum } from '../numbers.ts';
import { waitOf } from '../row.ts';
import type { Limits } from '../simulator/scheduler.ts';
import { type Call, type Deployment, type Simulated, simulate } from '../simulator/simulate.ts';
import type { CostModel } from '../simulator/step-cost.ts';
import { groupBy } from '../summary/weighted.ts';
import { aroundSlowest, type RecordedCall, workOf } from './traffic.ts';

/** The cost of a step, and what a request takes outside the engine. */
export interface Costs extends Required<CostModel> {
  /** From the API server to the engine and back. */
  handoff: number;
  /** Only for requests whose tokenize phase was not measured. */
  tokenizePerToken: number;
}

export function simulateWith(
  calls: readonly RecordedCall[],
  deployment: Deployment & { costs: Costs },
  arrivalOf: (call: Call) => number = ({ at }) => at,
): Simulated {
  const { handoff, tokenizePerToken } = deployment.costs;
  const timed = calls.map((call) => {
    const tokenize = call.row.phases.tokenize === undefined ? call.promptTokens * tokenizePerToken : 0;
    return { ...call, at: arrivalOf(call), frontendSeconds: call.frontendSeconds + handoff + tokenize };
  });
  return simulate(timed, deployment);
}

/**
 * The times that are compared, each with the relative error that it has even under the right model. A wait is a few
 * steps, of which the first is a matter of luck. A decode is the sum of many. The longest gap is a single step, and any
 * pause of the host adds to it, but nothing else shows as well how large a step can get.
 */
const USUAL_ERRORS = { ttft: 0.1, prefill: 0.1, decode: 0.04, longestGap: 0.25 };
/**
 * A wait for a slot or for KV blocks lasts until another request ends. A difference of fewer steps than this is no
 * evidence of one, or the peak of a calm run would pass for a limit wherever that evens out some other error.
 */
const MIN_QUEUED_STEPS = 3;
/** Enough for a few figures, and few enough to replay some hundred times in a second or two. */
const MAX_FITTED_REQUESTS = 400;
/** Long answers take longer to replay, so fewer are taken, down to a number that can still fix the costs. */
const MAX_FITTED_WORK = 300_000;
const MIN_FITTED_REQUESTS = 50;
/** It moves a time by nanoseconds, which is still far more than the rounding of a double. */
const TRACE_SHARE = 1e-9;

interface Observation {
  index: number;
  kind: keyof typeof USUAL_ERRORS;
  seconds: number;
}

export class Replay {
  readonly calls: RecordedCall[] = [];
  /** In order of arrival, on each replica. */
  readonly #observations: Observation[] = [];
  readonly #replicas: number;

  /** Takes the requests around the slowest, from the replicas that had the slowest. Ranks may hold each other up, so all are taken. */
  constructor(all: readonly RecordedCall[], areRanks: boolean) {
    const meanWork = sum(all.map(({ row }) => workOf(row))) / all.length;
    const size = Math.round(clamp(MAX_FITTED_WORK / meanWork, MIN_FITTED_REQUESTS, MAX_FITTED_REQUESTS));
    const bySlowest = all.toSorted((a, b) => (waitOf(b.row) ?? 0) - (waitOf(a.row) ?? 0));
    const serverOf = ({ replica }: RecordedCall): number => (areRanks ? 0 : replica);
    const byServer = groupBy(all, serverOf);
    const compared = new Set<RecordedCall>();
    const replayed: RecordedCall[] = [];
    for (const server of new Set(bySlowest.map(serverOf))) {
      const own = byServer.get(server) ?? [];
      const part = aroundSlowest(own, ({ row }) => row, size - compared.size);
      for (const call of part) compared.add(call);
      // Those that were open at its start, or came before its end, shared its steps.
      const [from, to] = [part[0]?.at ?? 0, Math.max(...part.map(endOf))];
      const near = own.filter((call) => endOf(call) >= from && call.at <= to);
      for (const call of near.slice(0, near.indexOf(part[0] as RecordedCall) + 2 * size)) replayed.push(call);
      if (compared.size > size / 2) break;
    }
    const replicas = [...new Set(replayed.map(({ replica }) => replica))];
    this.#replicas = replicas.length;
    for (const call of replayed.sort((a, b) => a.at - b.at)) {
      const index = this.calls.push({ ...call, replica: replicas.indexOf(call.replica), follows: undefined }) - 1;
      if (call.measured && compared.has(call)) this.#observations.push(...observationsOf(call, index));
    }
  }

  /**
   * For each time that was measured: the logarithm of simulated over measured, in units of its usual error. With
   * `waitsOnly`, those that say nothing of a queue are 0.
   */
  errors(limits: Limits, costs: Costs, waitsOnly = false): number[] {
    const simulated = this.#simulate(limits, costs);
    return this.#observations.map((observation) => {
      const { index, kind, seconds } = observation;
      if (waitsOnly && kind !== 'ttft' && !this.calls[index]?.row.ttftEstimated) return 0;
      const replayed = this.#timeOf(observation, simulated);
      if (waitsOnly && Math.abs(replayed - seconds) < MIN_QUEUED_STEPS * costs.step) return 0;
      const error = Math.log(replayed / seconds) / USUAL_ERRORS[kind];
      return Number.isFinite(error) ? error : 0;
    });
  }

  /**
   * How each error changes with each cost, for a change of the given size, if every step kept the requests that it has.
   *
   * Trying such a change would not tell. It moves some request into another step, or evicts another prefix, and every later
   * time jumps. So each cost is moved by a trace, which alters no choice of the scheduler. A TTFT is then taken in whole
   * steps, since the rest of the step that a request arrives during would follow every step since the engine was last idle.
   */
  slopes(limits: Limits, costs: Costs, changes: readonly [name: keyof Costs, size: number][]): number[][] {
    const timesAt = (moved: Costs): number[] => {
      const simulated = this.#simulate(limits, moved);
      const inWholeSteps = { ...simulated, ttft: simulated.ttftInWholeSteps };
      return this.#observations.map((observation) => this.#timeOf(observation, inWholeSteps));
    };
    const before = timesAt(costs);
    // No logarithm here: its last bit differs between JavaScript engines, and dividing by the trace would magnify that.
    return changes.map(([name, size]) =>
      timesAt({ ...costs, [name]: costs[name] + TRACE_SHARE * size }).map((seconds, index) => {
        const { kind } = this.#observations[index] as Observation;
        const slope = (seconds / (before[index] as number) - 1) / TRACE_SHARE / USUAL_ERRORS[kind];
        return Number.isFinite(slope) ? slope : 0;
      }),
    );
  }

  /** A TTFT that is an estimate says nothing, but the time to the end of the reply is measured all the same. */
  #timeOf({ index, kind }: Observation, simulated: Simulated): number {
    const estimated = this.calls[index]?.row.ttftEstimated ? (simulated.ttft[index] as number) : 0;
    return (simulated[kind][index] as number) + estimated;
  }

  #simulate(limits: Limits, costs: Costs): Simulated {
    return simulateWith(this.calls, { limits, costs, replicas: this.#replicas });
  }
}

/** Like the square for a small error, and like the absolute value for a large one, so that outliers do not rule the fit. */
export const lossOf = (error: number): number => Math.sqrt(1 + error * error);

const endOf = ({ at, row }: RecordedCall): number => at + row.duration;

function observationsOf({ row, outputTokens }: RecordedCall, index: number): Observation[] {
  const prefill = row.phaseSource === 'estimated' ? undefined : row.phases.prefill;
  const times = row.ttftEstimated
    ? { decode: row.duration }
    : { ttft: row.ttft, prefill, decode: (row.itl ?? 0) * (outputTokens - 1), longestGap: row.longestStep };
  return Object.entries(times).flatMap(([kind, seconds]) => (seconds ? ({ index, kind, seconds } as Observation) : []));
}
