export type { ExportCounts } from './export/export-queue.ts';
export { isEventStream, type Observation } from './observation.ts';
export {
  type Counts,
  type Finished,
  now,
  type ProcessorOptions,
  type ReplicaOptions,
  TokenwaitSpanProcessor,
} from './processor.ts';
export type { Replica } from './replica.ts';
export type { Ending } from './reply/outcome.ts';
export { UsageHider } from './reply/usage-hider.ts';
export { askForUsage } from './request/ask-for-usage.ts';
export { indexBody } from './request/request-body.ts';
export { inferenceRoute, type Route } from './routes.ts';
