export { ATTRIBUTES, known, type SpanAttributes } from './attributes.ts';
export { CAUSES, type Cause, PART_NAMES, PARTS, WAIT_CAUSES } from './causes/index.ts';
export { describePhase, describeRequest } from './describe.ts';
export { isDuration, readEngineSpan, timingOfEngineSpan } from './engine-spans.ts';
export type { WaitingRequest } from './engine-tracker.ts';
export { EVENTS_VERSION, type TrackerEvent } from './events.ts';
export { childId, expandEngineSpan } from './expand.ts';
export {
  FINGERPRINT_BYTES,
  type Fingerprints,
  fingerprintOffsets,
  formatFingerprints,
  MAX_HASHED_BYTES,
  MESSAGE_ENDS,
  parseFingerprints,
} from './fingerprints.ts';
export { type ByteRange, type JsonKind, JsonScanner } from './json-scanner.ts';
export { joinLegs, legsOf } from './legs/pair.ts';
export { placedPhases, placeWords } from './legs/placed-phases.ts';
export { type Finding, inLinkOrder, LINKS, linkCountWords } from './links.ts';
export { merged } from './merged.ts';
export { formatCount, formatSeconds, highest, lowest, sum } from './numbers.ts';
export { CLOCK_TOLERANCE_SECONDS, PHASES, type PhaseName, secondsPerToken, withEngineTiming } from './phases.ts';
export type { OnSlow, RowQuery } from './provisional.ts';
export type { EngineTiming, Outcome, PromptReuse, RequestId, RequestRecord, RequestStart } from './record.ts';
export { isOneLeg, keyOf, recordOf } from './record.ts';
export type { Report } from './report.ts';
export { endMsOf, type RequestRow, rowOf, waitOf } from './row.ts';
export { type GpuSample, type SchedulerSample, sumOverEngines } from './samples.ts';
export { partitionPoint } from './series.ts';
export { ROUTINGS } from './simulator/routing.ts';
export { type Job, type Limits, Scheduler, type SchedulerStats, type Sequence } from './simulator/scheduler.ts';
export { type CostModel, memorySeconds, stepSeconds } from './simulator/step-cost.ts';
export { type Analysis, analyze } from './summary/analyze.ts';
export type { TopBlocker } from './summary/blockers.ts';
export { type Diff, diffRows } from './summary/diff.ts';
export { FILTERS, type FilterName, filtered, valuesOf } from './summary/filters.ts';
export {
  formatItl,
  formatTime,
  MIN_SHOWN_SECONDS,
  orDash,
  percent as formatPercent,
  plural,
  precisePercent,
} from './summary/format.ts';
export { hasFailed, TARGET_RESULTS, targetResultOf } from './summary/goodput.ts';
export { engineNameOf, GROUPINGS, type Group, type Grouping, summarizeBy } from './summary/groups.ts';
export { holderWords } from './summary/holders.ts';
export { checkLimit, type Limit, type LimitResult } from './summary/limits.ts';
export { openRequestsOf, overdueWords } from './summary/open.ts';
export { type Outage, outagesOf } from './summary/outages.ts';
export { changesUnder } from './summary/retarget.ts';
export { type SlowReplica, slowReplicasOf, slowReplicaWords } from './summary/slow-replicas.ts';
export { type Example, type Summary, summarize } from './summary/summarize.ts';
export type { TimeRange } from './summary/traffic.ts';
export { causeWords, isEstimated } from './summary/verdict-words.ts';
export type { Breakdown } from './summary/waits.ts';
export { type Waste, wasteOf, wasteWords } from './summary/waste.ts';
export { groupBy } from './summary/weighted.ts';
export {
  blockerWords,
  blockingTenantWords,
  countWords,
  GROUP_COLUMNS,
  goodputWords,
  harmWords,
  leadingCauseWords,
  outageWords,
  percentileWords,
  tenantHarmWords,
  topHolderWords,
} from './summary/words.ts';
export { type TargetRule, type TargetRules, targetRulesOf, unknownInTargets } from './targets.ts';
export { DEFAULTS, type Notice, Tracker, type TrackerSettings } from './tracker.ts';
export { type OtherReplicaMiss, revisionFor } from './verdict/other-replica.ts';
export { type Advice, advise } from './whatif/advise.ts';
export type { Figures } from './whatif/figures.ts';
export { type Prediction, predict, type Refusal } from './whatif/predict.ts';
export { type Present, simulatePresent } from './whatif/present.ts';
export { headroomOf, type Option, searchOptions } from './whatif/search.ts';
export {
  changeWords,
  flagsOf,
  parseSettings,
  SETTING_NAMES,
  SettingError,
  type Settings,
  withSettings,
} from './whatif/settings.ts';
export { FIGURE_WORDS, fewerSlotsWords, gainWords, headroomWords, noOptionWords, remedyWords } from './whatif/words.ts';
