export type { FetchOptions } from './fetch.ts';
export type { Observation } from './observation.ts';
export type { Finished, ProcessorOptions } from './options.ts';
export { type Counts, TokenwaitSpanProcessor } from './processor.ts';
export type { Replica, ReplicaOptions } from './replica.ts';
export type { Ending } from './reply/outcome.ts';
export type { ObserveOptions } from './requests.ts';
export { inferenceRoute, type Route } from './routes.ts';
