// Builds a simulation of the deployment as it is, from its recorded requests, and checks it against them.
import { parseEngineModel, valueIn } from '../engine/saved-model.ts';
import { clamp, highest, sum } from '../numbers.ts';
import { type RequestRow, waitOf } from '../row.ts';
import { ROUTINGS, Router, type Routing } from '../simulator/routing.ts';
import type { Limits } from '../simulator/scheduler.ts';
import type { Simulated } from '../simulator/simulate.ts';
import { totalWeight } from '../summary/weighted.ts';
import type { TargetRules } from '../targets.ts';
import { caveatsOf, misfitOf, obstacleIn } from './caveats.ts';
import { type Figures, measuredFigures, middleOf, type Target, targetsOf } from './figures.ts';
import { type EngineFit, fitEngine } from './fit-engine.ts';
import type { Costs } from './replay-errors.ts';
import { figuresOf, RUNS_IN_ROUND, runsOf } from './runs.ts';
import { rowsToSimulate } from './select-rows.ts';
import { LIMIT_NAMES, LIMIT_OF, MAX_REPLICAS, refusalOf, SettingError, type Settings } from './settings.ts';
import { callsOf, engineOf, type RecordedCall, workOf } from './traffic.ts';

export interface PresentOptions {
  /** What cannot be learned. It overrides what can. */
  current?: Settings;
  /** In place of the targets that the spans were judged by. */
  targets?: TargetRules;
  /** In the unit of `workOf`. Of a recording with more, a part around the slowest request is taken. */
  maxWork?: number;
}

/** All that a simulation needs. */
export interface Model {
  calls: RecordedCall[];
  targets: Target[];
  /** The indexes of the calls whose wait was measured, over which figures are taken. */
  counted: number[];
  limits: Limits;
  /** The best fit first, and then others that the recording supports. */
  costs: Costs[];
  /** The settings that were stated or learned. */
  current: Settings;
  /** Other values that the settings which were not could have. */
  doubts: EngineFit['doubts'] & { routing?: Routing[] };
  /** Whether the recording says where each request went. */
  placed: boolean;
  leastKvTokens: number;
}

/** Plain data. With a `refusal`, nothing can be predicted from it. */
export interface Present {
  requests: number;
  measured: Figures;
  baseline?: Figures;
  refusal?: string;
  /** The settings that would lift the refusal if they were stated. */
  missing?: (keyof Settings)[];
  notes: string[];
  model?: Model & { runs: Simulated[] };
}

/** Some 25,000 chats. A search makes about a hundred simulations, and this keeps it to a minute or two. */
const MAX_WORK = 10_000_000;
/** Of a prediction's runs. Together they never take longer than one round of the largest recording. */
const MAX_ROUNDS = 16;
/** vLLM's default before 0.35, and a divisor of the later one. */
const DEFAULT_BLOCK_TOKENS = 16;
/** A router is taken to follow a policy if this share of its choices do. Our count of open requests is not quite its own. */
const MIN_ROUTING_AGREEMENT = 0.8;
/** So many tell the share to within a percent or two. */
const MAX_ROUTED_CALLS = 2000;

/** Throws a `SettingError` where `current` cannot be true. */
export function simulatePresent(recorded: readonly RequestRow[], options: PresentOptions = {}): Present {
  if ((options.current?.traffic ?? 1) !== 1 || options.current?.['tenant-concurrency'])
    throw new SettingError('The recording is the current traffic, so traffic and tenant-concurrency go with --set.');
  const { maxWork = MAX_WORK } = options;
  const { rows, notes } = rowsToSimulate(recorded, maxWork);
  const present = { requests: Math.round(totalWeight(rows)), measured: measuredFigures(rows), notes };
  const engines = [...new Set(rows.map(engineOf))];
  const refusal = engines.length > MAX_REPLICAS ? `At most ${MAX_REPLICAS} replicas are simulated.` : obstacleIn(rows);
  if (refusal) return { ...present, refusal };

  const config = rows.findLast((row) => row.replicaConfig)?.replicaConfig;
  // Several ranks that pass for one engine can fit well, with limits that none of them has.
  const ranks = Number(/-dp(\d+)/.exec(valueIn(config, 'system_fingerprint') ?? '')?.[1]);
  if (ranks > 1 && engines.length === 1 && !options.current?.replicas) {
    const refusal = `vLLM has ${ranks} data-parallel ranks, and the spans do not tell them apart. State how many served these requests, as in --current replicas=${ranks} --current routing=least-requests.`;
    return { ...present, refusal, missing: ['replicas'] };
  }
  const blockTokens = Math.ceil(Math.abs(Number(valueIn(config, 'block_size')))) || blockTokensOf(rows);
  const calls = callsOf(rows, engines, blockTokens);
  if (valueIn(config, 'enable_prefix_caching') === 'False') for (const call of calls) call.prefixes = undefined;
  const longest = highest(calls.map((call) => call.promptTokens + call.outputTokens)) ?? 0;
  const leastKvTokens = (Math.ceil(longest / blockTokens) + 1) * blockTokens;
  const reportedKvTokens = Number(valueIn(config, 'kv_cache_size_tokens'));
  const known: Settings = {
    'kv-cache-tokens': reportedKvTokens >= leastKvTokens ? reportedKvTokens : undefined,
    replicas: engines.length,
    ...options.current,
  };
  const placed = known.replicas === engines.length;
  const problem =
    placed || engines.length === 1 ? refusalOf(known, leastKvTokens) : `The spans are from ${engines.length} replicas.`;
  if (problem) throw new SettingError(`--current cannot be right. ${problem}`);

  const learned = parseEngineModel(rows.findLast((row) => row.engineModel)?.engineModel);
  const routing =
    known.routing ??
    (engines.length === 1 ? 'round-robin' : routingOf(calls.slice(0, MAX_ROUTED_CALLS), engines.length));
  const fitted = placed ? calls : calls.map((call, index) => ({ ...call, replica: index % (known.replicas ?? 1) }));
  const cache = { blockTokens, leastKvTokens: Math.max(leastKvTokens, known['max-model-len'] ?? 0) };
  const areRanks = (known.replicas ?? 1) > 1 && rows.every(({ replica }) => replica === rows[0]?.replica);
  const { limits, doubts, costs, resample } = fitEngine(fitted, { known, learned, cache }, areRanks);
  const current: Settings = { ...known, routing };
  for (const name of LIMIT_NAMES) if (!doubts[name]?.length) current[name] ??= limits[LIMIT_OF[name]];
  const rounds = clamp(Math.floor(maxWork / sum(calls.map(({ row }) => workOf(row)))), 1, MAX_ROUNDS);
  const model: Model = {
    calls,
    targets: targetsOf(calls, options.targets),
    counted: [...calls.keys()].filter((index) => waitOf((calls[index] as RecordedCall).row) !== undefined),
    limits,
    costs: [costs, ...resample(rounds * RUNS_IN_ROUND)],
    current,
    doubts: { ...doubts, routing: routing ? [] : ['least-requests', 'prefix'] },
    placed,
    leastKvTokens,
  };
  const runs = runsOf(model, {});
  const baseline = middleOf(runs.map((run) => figuresOf(model, run)));
  const misfit = misfitOf(present.measured, baseline, model, runs[0] as Simulated);
  notes.push(...caveatsOf(rows, model));
  return { ...present, baseline, refusal: misfit, model: { ...model, runs } };
}

/** Cache hits are whole blocks. */
function blockTokensOf(rows: readonly RequestRow[]): number {
  const hits = rows.flatMap((row) => row.cachedTokens || []);
  return (hits.length > 0 && [64, 32].find((size) => hits.every((hit) => hit % size === 0))) || DEFAULT_BLOCK_TOKENS;
}

/** The policy that would have made most of the recorded choices, if one would. */
function routingOf(calls: readonly RecordedCall[], replicas: number): Routing | undefined {
  const agreement = (routing: Routing): number => {
    const router = new Router(routing, replicas, Infinity);
    let open: RecordedCall[] = [];
    const agreeing = calls.filter((call) => {
      open = open.filter(({ at, row }) => at + row.duration > call.at);
      router.openRequests.fill(0);
      for (const { replica } of open) (router.openRequests[replica] as number)++;
      const chosen = router.choose(call);
      router.sent(call, call.replica);
      open.push(call);
      return chosen === call.replica;
    });
    return agreeing.length / calls.length;
  };
  const [best] = ROUTINGS.map((routing) => ({ routing, share: agreement(routing) })).sort((a, b) => b.share - a.share);
  return best && best.share >= MIN_ROUTING_AGREEMENT ? best.routing : undefined;
}
