import { type Phase, phasesOf, waitEndOf } from './phases.ts';
import type { RequestRecord } from './record.ts';
import { type Samples, type State, stateDuring } from './state.ts';

/** All that we say about one request. */
export interface Report {
  record: RequestRecord;
  /** Absent where TTFT is unknown. */
  slow?: boolean;
  state: State;
  phases: (Phase & { state: State })[];
}

export function reportOf(record: RequestRecord, samples: Samples | undefined, ttftTarget: number): Report {
  const during = (from: number, to: number): State => (samples ? stateDuring(samples, from, to) : {});
  const waitEnd = waitEndOf(record);
  return {
    record,
    slow: waitEnd === undefined ? undefined : waitEnd - record.startedAt > ttftTarget,
    state: during(record.startedAt, record.endedAt),
    phases: phasesOf(record).map((phase) => ({ ...phase, state: during(phase.from, phase.to) })),
  };
}
