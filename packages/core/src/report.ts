import type { DecodeCause } from './causes/index.ts';
import type { SavedEngineModel } from './engine/saved-model.ts';
import type { Phase } from './phases.ts';
import type { RequestRecord } from './record.ts';
import type { State } from './state.ts';
import type { RepeatedWork } from './verdict/preemption.ts';
import type { Targets, Verdict, WaitVerdict } from './verdict/verdict.ts';

/** All that we say about one request. */
export interface Report {
  record: RequestRecord;
  /** Absent where TTFT is unknown. */
  slow?: boolean;
  state: State;
  phases: (Phase & { state: State })[];
  targets?: Targets;
  /** On one report every few seconds. */
  engineModel?: SavedEngineModel;
  verdict?: WaitVerdict;
  decode?: Verdict<DecodeCause>;
  preempted?: RepeatedWork;
  /** The slow requests whose blocker it is, and what it cost them. */
  blocked?: { requests: number; seconds: number };
}
